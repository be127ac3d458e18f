"""Odd and bad image content, EXIF orientation, and the processes that run Pillow."""

import csv
import hashlib
import io
import os
import select
import signal
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import PIL
import pytest
from batches import augment, flat, one_pass, shuffled
from messy import bad_files, claiming, encoded, every_form, write_files
from PIL import Image, ImageOps, features

import stoker
from stoker import _core
from stoker import transforms as T
from stoker._base import pillow as _pillow

FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", *(["AVIF"] if features.check("avif") else [])]


def pillow(file, turn=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about transparent palettes
        image = Image.open(io.BytesIO(file))
        return (ImageOps.exif_transpose(image) if turn else image).convert("RGB")


def listed(root, files, **options):
    paths = write_files(root, files)
    return stoker.ImageList(paths, range(len(paths)), **options)


def images(dataset):
    loader = stoker.DataLoader(dataset, output="numpy", threads=3)
    return [batch[0].transpose(1, 2, 0) for batch, _ in loader]


def test_content_decides_and_gives_pillows_pixels(tmp_path, make_pack):
    jpeg = encoded()
    files = {
        "stray bytes before the end": jpeg[:-2] + b"stray" + jpeg[-2:],
        "stray bytes after the end": jpeg + b"<html>and more",
        "transparent palette": encoded("PNG", "P", transparency=3),
        "several pieces": encoded("BMP", size=(400, 300)),
        "compressed": encoded("TIFF", compression="tiff_lzw"),
        "animated": encoded("GIF", save_all=True, append_images=[pillow(encoded(seed=1))]),
    }
    modes = {
        "JPEG": "CMYK L",
        "PNG": "RGB L P LA RGBA 1",
        "WEBP": "RGB RGBA",
        "BMP": "RGB L P RGBA 1",
        "TIFF": "RGB CMYK L P LA RGBA 1 F I",
        "GIF": "P L",
        "PPM": "RGB L 1",
        "AVIF": "RGB RGBA" if "AVIF" in FORMATS else "",
    }
    files |= {f"{k} {m}": encoded(k, m) for k, names in modes.items() for m in names.split()}
    write_files(tmp_path / "a", {f"{name}.jpg": file for name, file in files.items()})

    folder = stoker.ImageFolder(tmp_path)
    for dataset in (folder, stoker.Shards(make_pack(tmp_path))):
        for (path, _), image in zip(folder.samples, images(dataset), strict=True):
            assert np.array_equal(image, pillow(Path(path).read_bytes())), path


def test_16_bit_grey_is_scaled_only_in_a_png(tmp_path):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    paths = [tmp_path / "ramp.png", tmp_path / "ramp.tiff"]
    for path in paths:
        Image.fromarray(ramp * 257).save(path)
    png, tiff = images(stoker.ImageList(paths, [0, 0]))
    assert np.array_equal(png, np.dstack([ramp] * 3))
    assert np.array_equal(tiff, pillow(paths[1].read_bytes()))


def test_public_samples_of_pillows_formats_and_of_orientations(shared_data):
    with open(shared_data / "formats" / "expected.tsv", encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if not row["file"].startswith(("png", "jpeg/monkey12"))]
    rows = [row for row in rows if "AVIF" in FORMATS or "AVIF" not in row["special"]]
    assert len(rows) > 100
    paths = [shared_data / "formats" / row["file"] for row in rows]
    for turn, column in [(False, "sha256_rgb"), (True, "sha256_rgb_exif_transposed")]:
        dataset = stoker.ImageList(paths, [0] * len(paths), exif_transpose=turn)
        for row, path, image in zip(rows, paths, images(dataset), strict=True):
            assert np.array_equal(image, pillow(path.read_bytes(), turn)), path
            # The table is Pillow 12's, which misreads odd runs in a 4-bit RLE bitmap.
            if row[column] != "NA" and row["file"] != "bmp/pal4rle.bmp":
                assert hashlib.sha256(image.tobytes()).hexdigest() == row[column], path


@pytest.mark.parametrize("name", bad_files())
def test_a_bad_file_gives_its_path_the_reason_and_the_next_step(tmp_path, name):
    content, words = bad_files()[name]
    root = tmp_path / "my set"
    path, _ = write_files(root, {"a/1.jpg": content, "b/1.jpg": encoded()})
    dataset = stoker.ImageFolder(root)
    for read in (lambda: dataset[0], lambda: images(dataset)):
        with pytest.raises(stoker.DataError) as caught:
            read()
        problem, step = str(caught.value).split("\n")
        assert problem.startswith(f"{path} ") and words in problem
        assert f"`stoker verify '{root}'`" in step and 'on_error="replace"' in step


@pytest.mark.parametrize(
    ("kind", "width", "height", "limit"),
    [(kind, 60_000, 60_000, 2**29) for kind in ("JPEG", "PNG", "BMP", "GIF", "PPM")]
    + [(kind, 1, 2**28, 2**20) for kind in ("PNG", "BMP")]
    + [("PPM", 2**28, 1, 2**20)],
)
def test_too_many_pixels_are_refused_by_the_header(tmp_path, kind, width, height, limit):
    dataset = listed(tmp_path, {"huge": claiming(kind, width, height), "next": encoded(kind)})
    with pytest.raises(stoker.DataError, match=f"huge .* limit of {limit} "):
        dataset[0]
    assert np.array_equal(dataset[1][0], pillow(encoded(kind)))


def test_too_large_a_file_is_refused_by_its_size(tmp_path):
    dataset = listed(tmp_path, {"huge.bmp": encoded("BMP")})
    os.truncate(tmp_path / "huge.bmp", 2**30 + 1)
    with pytest.raises(stoker.DataError, match=r"huge\.bmp is too large"):
        dataset[0]


# EXIF


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    """A folder with each orientation in each format, and its files in order."""
    root, files = tmp_path_factory.mktemp("turned"), {}
    for kind in sorted(FORMATS):
        for turn in range(1, 9):
            exif = Image.Exif()
            exif[0x112] = turn
            options = {"speed": 10} if kind == "AVIF" else {}
            file = encoded(kind, seed=turn, size=(83, 50), exif=exif, **options)
            files[f"a/{kind}-{turn}.jpg"] = file
    write_files(root, files)
    return root, list(files.values())


def test_images_are_turned_only_on_request(turned):
    root, files = turned
    dataset = stoker.ImageFolder(root)
    for turn in (False, True):
        dataset.exif_transpose = turn
        for index, image in enumerate(images(dataset)):
            assert np.array_equal(image, pillow(files[index], turn)), (turn, index)
            assert np.array_equal(image, dataset[index][0])
    assert pillow(files[5], True).size == (50, 83)


def test_images_are_turned_before_the_crop_in_every_form(turned, tmp_path, make_pack):
    root, files = turned
    upright = [tmp_path / f"{number}.png" for number in range(len(files))]
    for path, file in zip(upright, files, strict=True):
        pillow(file, turn=True).save(path, compress_level=0)
    forms = every_form(root, tmp_path, make_pack, exif_transpose=True)
    for transform in (augment(), T.Compose([T.Resize(40), T.RandomCrop(44, padding=3)])):
        wanted = one_pass(shuffled(stoker.ImageList(upright, [0] * len(files), transform)))
        for name, dataset in forms.items():
            dataset.transform = transform
            assert one_pass(shuffled(dataset)) == wanted, name
    assert forms["cached folder"].cache_info().hits > 0


def test_the_installed_pillow_decides_between_two_orientation_tags(tmp_path, make_pack):
    files = {}
    for first, last in [(6, 3), (1, 8), (5, 1), (2, 2), (0, 7)]:
        entries = b"".join(struct.pack(">HHIH2x", 0x112, 3, 1, turn) for turn in (first, last))
        exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)
        for kind in ("JPEG", "PNG", "WEBP"):
            files[f"a/{len(files):02}.jpg"] = encoded(kind, exif=exif)
    write_files(tmp_path / "set", files)
    forms = every_form(tmp_path / "set", tmp_path, make_pack, exif_transpose=True)
    for name, dataset in [*forms.items()] * 2:  # the second time from the caches
        for image, (path, file) in zip(images(dataset), files.items(), strict=True):
            assert np.array_equal(image, pillow(file, turn=True)), (name, path)
    for rule, size in [(12, (45, 38)), (13, (38, 45))]:
        with _pillow.following(rule):
            assert {dataset[0][0].size for dataset in forms.values()} == {size}


def test_shrunk_images_keep_their_orientation(turned, make_pack):
    root, files = turned
    shrunk = stoker.Shards(make_pack(root, "--short-side", "25"), exif_transpose=True)
    for index, image in enumerate(images(shrunk)):
        wanted = pillow(files[index], turn=True).resize(image.shape[1::-1])
        assert min(image.shape[:2]) == 25
        assert np.abs(image - np.asarray(wanted, int)).mean() < 25, index


# The helper processes

# Takes Pillow's place, and runs the rest of a file that starts with "BM!" as Python.
FAKE_PILLOW = f"""
import os, signal
__path__ = {list(PIL.__path__)!r}
exec(open({PIL.__file__!r}).read())
from PIL import Image

def open(file, real=Image.open, **options):
    if file.getvalue().startswith(b"BM!"):
        exec(file.getvalue()[3:])
        file = __import__("io").BytesIO({encoded("BMP")!r})
    return real(file, **options)

Image.open = open
"""


@pytest.fixture
def use_packages(tmp_path):
    """A function that gives the helpers these files in place of the installed packages."""

    def use(files):
        write_files(tmp_path / "packages", files)
        _core.configure_pillow(os.fsencode(sys.executable), os.fsencode(tmp_path / "packages"))

    yield use
    _pillow.use_this_pillow()


def doing(code):
    return b"BM!" + code.encode()


def test_a_missing_pillow_is_no_bad_content(tmp_path, use_packages):
    dataset = listed(tmp_path, {"1.jpg": encoded(), "2.jpg": encoded("BMP")})
    use_packages({})
    assert np.array_equal(dataset[0][0], pillow(encoded()))
    for on_error in ("raise", "replace"):
        with pytest.raises(stoker.UsageError, match=r"(?s)2\.jpg: .* BMP .*'PIL'.*pip install"):
            list(shuffled(dataset, on_error=on_error))


def test_helpers_use_the_trainers_pillow_and_no_other(tmp_path, monkeypatch, use_packages):
    write_files(tmp_path, {"other/PIL/__init__.py": b"raise ImportError('another Pillow')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "other"))
    use_packages({"PIL/__init__.py": FAKE_PILLOW.encode()})
    dataset = listed(tmp_path, {"1.bmp": encoded("BMP")})
    assert np.array_equal(dataset[0][0], pillow(encoded("BMP")))


def test_a_crash_costs_one_file_and_an_idle_helper_may_be_killed(tmp_path, use_packages):
    files = {
        "crash.bmp": doing("os.kill(os.getpid(), signal.SIGSEGV)"),
        "sound.bmp": doing(f"os.symlink(str(os.getpid()), {str(tmp_path / 'id')!r})"),
        "next.bmp": encoded("BMP"),
        "greedy.bmp": doing("raise MemoryError"),
    }
    dataset = listed(tmp_path, files)
    use_packages({"PIL/__init__.py": FAKE_PILLOW.encode()})
    with pytest.raises(stoker.DataError, match=r"crash\.bmp is a BMP that crashes Pillow"):
        dataset[0]
    dataset[1]
    os.kill(int(os.readlink(tmp_path / "id")), signal.SIGKILL)
    assert np.array_equal(dataset[2][0], pillow(encoded("BMP")))
    with pytest.raises(stoker.UsageError, match=r"greedy\.bmp: .* may be sound: .* out of memory"):
        dataset[3]


def test_threads_use_helpers_at_once(tmp_path, use_packages):
    os.mkfifo(tmp_path / "meeting")  # Opening one end waits for the other.
    files = {
        f"{flag}.bmp": doing(f"os.close(os.open({str(tmp_path / 'meeting')!r}, os.{flag}))")
        for flag in ("O_RDONLY", "O_WRONLY")
    }
    use_packages({"PIL/__init__.py": FAKE_PILLOW.encode()})
    assert len(flat(one_pass(shuffled(listed(tmp_path, files), threads=2)))) == 2


def test_forked_workers_have_helpers_of_their_own(tmp_path):
    files = {f"{seed}.bmp": encoded("BMP", seed=seed) for seed in range(24)}
    native = listed(tmp_path, files, transform=T.RandomCrop(20))
    wanted = one_pass(shuffled(native, 4))
    steps = T.Compose([T.RandomCrop(20), lambda image: np.asarray(image).transpose(2, 0, 1)])
    forked = shuffled(
        listed(tmp_path, files, transform=steps), 4, num_workers=2, multiprocessing_context="fork"
    )
    for number, (_, info) in enumerate(forked.with_info()):
        assert info.indices.tolist() == [index for index, _, _ in wanted[number]]
        assert one_pass(shuffled(native, 4)) == wanted
    forked.set_epoch(0)
    assert one_pass(forked) == wanted


OWNER = """
import os, sys, stoker
stoker._core.configure_pillow(os.fsencode(sys.executable), os.fsencode("packages"))
if sys.argv[1] == "fork":
    stoker.ImageList(["sound.bmp"], [0])[0]
    if os.fork() == 0:
        os._exit(len(sys.stdin.read()))
dataset = stoker.ImageList(["stuck.bmp"], [0])
dataset[0] if sys.argv[1] == "index" else list(stoker.DataLoader(dataset, output="numpy"))
"""


@pytest.mark.parametrize(
    ("ending", "stuck", "mode"),
    [
        (signal.SIGINT, "signal.pause()", "alone"),
        (signal.SIGINT, "signal.pause()", "index"),
        (signal.SIGKILL, "signal.pause()", "fork"),
        pytest.param(
            *(signal.SIGKILL, "sum(range(10**10))", "alone"),  # which keeps the GIL
            marks=pytest.mark.skipif(sys.platform != "linux", reason="SIGIO is ignored"),
        ),
    ],
)
def test_a_stuck_helper_ends_with_its_owner(tmp_path, ending, stuck, mode):
    os.mkfifo(tmp_path / "alive")
    files = {
        "packages/PIL/__init__.py": FAKE_PILLOW.encode(),
        "sound.bmp": encoded("BMP"),
        "stuck.bmp": doing(f"os.write(os.open('alive', os.O_WRONLY), b'!'); {stuck}"),
        "owner.py": OWNER.encode(),
    }
    write_files(tmp_path, files)
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    command = [sys.executable, "owner.py", mode]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as owner:
        try:
            assert select.select([alive], [], [], 120)[0] and os.read(alive, 1) == b"!"
            owner.send_signal(ending)
            assert owner.wait(60) != 0
            assert select.select([alive], [], [], 30)[0] and os.read(alive, 1) == b""
        finally:
            owner.kill()
            os.close(alive)


def test_the_bare_command_looks_for_a_python_with_pillow(tmp_path):
    scripts = {"python3": f'"{sys.executable}" -S', "python": f'"{sys.executable}"'}
    for name, command in scripts.items():
        [path] = write_files(tmp_path / "bin", {name: f'#!/bin/sh\nexec {command} "$@"'.encode()})
        path.chmod(0o755)
    # Nothing in the working folder may be imported.
    write_files(tmp_path, {"set/a/1.bmp": encoded("BMP"), "resource.py": b"raise SystemExit"})

    def pack(name, **variables):
        command = [Path(_core.__file__).parent / "bin" / "stoker", "pack", "set", name]
        variables["PATH"] = str(tmp_path / "bin")
        return subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120
        )

    assert pack("found").returncode == 0
    result = pack("missing", STOKER_PILLOW_PYTHON="python3")
    assert result.returncode == 2 and "set STOKER_PILLOW_PYTHON" in result.stderr
