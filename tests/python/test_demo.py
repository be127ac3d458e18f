"""scripts/demo, after its set-up."""

import re
import subprocess
from pathlib import Path

import demo
import demo_images
import numpy as np
import pytest
from PIL import Image

import stoker

SCRIPT = Path(__file__).parents[2] / "scripts" / "demo"
RUN_SCRIPT = demo.run_script
QUICKLY = ["--images", "8", "--seconds", "0.01"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(demo, "BATCH_SIZE", 4)
    # Each run of the script imports torch anew, so only one test has them.
    monkeypatch.setattr(demo, "run_script", lambda *_: (1, "equal"))


def save_noise(path, size=(60, 40)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)).save(path)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_without_a_folder_it_draws_images(capsys, monkeypatch):
    monkeypatch.setattr(demo, "run_script", RUN_SCRIPT)
    demo.main(QUICKLY)
    output = capsys.readouterr().out
    rates = re.findall(r"^  (torch|Stoker).* ([\d,]+) images/s", output, re.MULTILINE)
    assert [name for name, _ in rates] == ["torch", "Stoker", "Stoker"]
    assert "equal, bit for bit, in all 8 images" in output
    stock, fed = re.findall(r"images/s.* weights ([0-9a-f]{16})$", output, re.MULTILINE)
    assert stock == fed


def test_weights_that_differ_fail_it(monkeypatch):
    monkeypatch.setattr(demo, "run_script", lambda folder, workers, before: (1, str(before)))
    with pytest.raises(SystemExit, match="WEIGHTS DIFFER"):
        demo.main(QUICKLY)


def test_drawings_have_imagenets_bytes_a_pixel(tmp_path):
    paths = demo_images.draw_photos(tmp_path / "drawn", 40)
    size = sum(path.stat().st_size for path in paths)
    assert size / sum(map(demo_images.decoded_pixels, paths)) == pytest.approx(0.58, abs=0.08)


def test_a_messy_folder_is_read_and_left_as_it_was(tmp_path, capsys):
    for name in ("flat.JPG", "a class/1.png", "b/deeper/2.webp"):
        save_noise(tmp_path / name)
    (tmp_path / "b" / "download.jpg").write_text("<!DOCTYPE html>")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    before = snapshot(tmp_path)
    demo.main([str(tmp_path), *QUICKLY])
    output = capsys.readouterr().out
    assert "download.jpg" in output
    assert "equal, bit for bit, in all 3 images" in output
    assert snapshot(tmp_path) == before


def test_the_sample_is_bounded_and_spread_over_the_classes(tmp_path):
    for number in range(40):
        save_noise(tmp_path / str(number % 4) / f"{number}.png")
    areas, _ = demo_images.sample_images(tmp_path, limit=8, pixel_limit=10**9)
    assert sorted(path.parent.name for path in areas) == list("00112233")
    areas, _ = demo_images.sample_images(tmp_path, limit=8, pixel_limit=3 * 60 * 40)
    assert len(areas) == 3


def test_pixels_that_differ_in_the_last_bit_fail_it(tmp_path, monkeypatch):
    def validation_transform(t):
        mean = np.float32(0.5)
        if t is stoker.transforms:
            mean = np.nextafter(mean, np.float32(1))
        return t.Compose([t.CenterCrop(32), t.ToTensor(), t.Normalize([float(mean)] * 3, [1] * 3)])

    monkeypatch.setattr(demo, "validation_transform", validation_transform)
    save_noise(tmp_path / "only.jpg")
    with pytest.raises(SystemExit, match=r"PIXELS DIFFER.*only\.jpg"):
        demo.main([str(tmp_path), *QUICKLY])


def test_a_folder_without_images_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        demo.main([str(tmp_path)])
    assert f"{tmp_path} holds no JPEG" in capsys.readouterr().err


def test_a_wrong_path_is_refused_before_the_set_up(tmp_path):
    result = subprocess.run([SCRIPT, "no such"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "no such is not a folder" in result.stderr


def test_files_that_only_pillow_takes_are_left_out_by_name(tmp_path, capsys):
    for name in ("good.jpg", "cut.jpg"):
        save_noise(tmp_path / name)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-500] + b"\xff\xd9")
    Image.fromarray(np.full((9, 9), 1000, np.uint16)).save(tmp_path / "depth.png")
    demo.main([str(tmp_path), *QUICKLY])
    output = capsys.readouterr().out
    assert re.search(r"Left out 2 .*cut\.jpg", output)
    assert "equal, bit for bit, in all 1 images" in output
