"""What can be packed, and packing that is interrupted, shared among ranks, or lossy."""

import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import torch
import torchvision
from batches import augment, flat, one_pass, shuffled
from pictures import draw_folder, draw_image
from PIL import Image
from tars import COMMAND, content_of, picture, stoker_pack, tars_of

import stoker
from stoker import transforms as T

SMALL_SHARDS = "--shard-samples=4"


def assert_same_batches(path, dataset, transform, **arguments):
    packed = shuffled(stoker.Shards(path, transform), **arguments)
    assert one_pass(packed) == one_pass(shuffled(dataset, **arguments))


def receipts(path):
    try:
        return sum(
            name.endswith(".receipt") for name in os.listdir(path / "stoker-pack.unfinished")
        )
    except FileNotFoundError:
        return 0


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture(scope="module")
def whole(folder, tmp_path_factory):
    """The files of the folder's pack in 13 shards, as one undisturbed process writes them."""
    path = tmp_path_factory.mktemp("whole")
    stoker_pack(folder, path, SMALL_SHARDS)
    return content_of(path)


@pytest.fixture(scope="module")
def slow_source(tmp_path_factory):
    """Enough work to be interrupted in."""
    root = tmp_path_factory.mktemp("slow")
    (root / "a").mkdir()
    (root / "a/0.jpg").write_bytes(picture(0, size=(500, 400)))
    for number in range(1, 120):
        os.link(root / "a/0.jpg", root / f"a/{number}.jpg")
    return root


def test_python_writes_the_commands_bytes_from_any_form_of_a_folder(folder, whole, tmp_path):
    cached = stoker.ImageFolder(folder, augment(), cache=tmp_path / "cache")
    one_pass(shuffled(cached))
    forms = [cached, torchvision.datasets.ImageFolder(folder), stoker.ImageFolder(folder)]
    for number, dataset in enumerate(forms):
        report = stoker.pack(dataset, tmp_path / str(number), shard_samples=4)
        assert content_of(tmp_path / str(number)) == whole
    assert (report.samples, report.shards, report.bytes) == (50, 13, sum(map(len, whole.values())))
    assert str(report).startswith("Packed 50 images of 3 classes into 13 shards")
    stoker.pack(stoker.Shards(tmp_path / "0"), tmp_path / "again", shard_samples=4)
    assert content_of(tmp_path / "again") == whole


def test_subsets_and_concatenations_of_every_kind(folder, pack, tmp_path):
    files = stoker.ImageFolder(folder, augment())
    paths = [path for path, _ in files.samples[:5]]
    arrays = np.stack([draw_image(30, 28, seed) for seed in range(4)])
    parts = [
        torch.utils.data.Subset(files, [7, 3, 3, -1]),
        stoker.ImageList(paths, range(5), augment()),
        stoker.ImageArray(arrays, [9, 8, 7, 6], augment()),
        stoker.Shards(pack, augment()),
        stoker.Shards(tars_of(files, tmp_path / "tars", 30), augment()),
    ]
    dataset = torch.utils.data.Subset(torch.utils.data.ConcatDataset(parts), range(0, 113, 2))
    stoker.pack(dataset, tmp_path / "pack")
    assert_same_batches(tmp_path / "pack", dataset, augment())
    assert stoker.Shards(tmp_path / "pack").classes == []


def test_grey_arrays_keep_one_channel_and_their_vectors(tmp_path):
    images = np.stack([draw_image(9, 7, seed).convert("L") for seed in range(6)])
    dataset = stoker.ImageArray(images, np.eye(6, dtype=np.float32), T.ToTensor())
    stoker.pack(dataset, tmp_path / "pack")
    stoker_pack(tmp_path / "pack", tmp_path / "again")
    assert content_of(tmp_path / "again") == content_of(tmp_path / "pack")
    assert stoker.Shards(tmp_path / "pack", T.ToTensor())[0][0].shape == (1, 7, 9)
    assert_same_batches(tmp_path / "pack", dataset, T.ToTensor())


def test_what_cannot_be_packed_is_refused(folder, tmp_path):
    files = stoker.ImageFolder(folder)
    for dataset, path, options, message in [
        ([1, 2], tmp_path / "pack", {}, "reads natively"),
        (folder, tmp_path / "pack", {}, "use ImageFolder"),
        (files, folder / "pack", {}, "within the source"),
        (torchvision.datasets.ImageFolder(folder), folder / "a/b", {}, "within the source"),
        (files, tmp_path / "pack", {"short_side": 0}, "short_side"),
        (files, tmp_path / "pack", {"short_side": 9, "keep_original": True}, "Choose one"),
    ]:
        with pytest.raises(stoker.UsageError, match=message):
            stoker.pack(dataset, path, **options)
        assert not path.exists()


def test_pillows_formats_are_packed_to_load_without_it(tmp_path):
    (tmp_path / "source/a").mkdir(parents=True)
    for name, mode in [("0.bmp", "RGB"), ("1.tif", "CMYK"), ("2.pgm", "L"), ("3.bmp", "P")]:
        draw_image(33, 21, 1).convert(mode).save(tmp_path / "source/a" / name)
    files = stoker.ImageFolder(tmp_path / "source")
    assert "4 decoded without loss" in str(stoker.pack(files, tmp_path / "pack"))
    packed = stoker.Shards(tmp_path / "pack")
    for index, (path, _) in enumerate(files.samples):
        assert np.array_equal(packed[index][0], Image.open(path).convert("RGB"))

    no_pillow = os.environ | {"STOKER_PILLOW_PYTHON": str(tmp_path / "missing")}
    stoker_pack(tmp_path / "pack", tmp_path / "again", env=no_pillow)
    result = stoker_pack(files.root, tmp_path / "no", "--keep-bad", status=2, env=no_pillow)
    assert str(tmp_path / "source/a") in result.stderr


def test_marked_entries_are_treated_like_the_bad_files(folder, tmp_path):
    source = shutil.copytree(folder, tmp_path / "source")
    (source / "class0/0000.jpg").write_text("<!DOCTYPE html>")
    (source / "class2/0048.jpg").write_bytes(picture(0, size=(90, 90))[:-300])
    files = stoker.ImageFolder(source, augment())
    with pytest.raises(stoker.DataError, match=r"(?s)0000.jpg.*0048.jpg.*2 of 50.*keep_bad"):
        stoker.pack(files, tmp_path / "pack", shard_samples=4)
    with pytest.warns(UserWarning, match="marks 2 file"):
        report = stoker.pack(files, tmp_path / "pack", shard_samples=4, keep_bad=True)
    assert (report.resumed, len(report.bad_files)) == (50, 2)

    moved = source.rename(tmp_path / "moved")
    assert (
        "2 marked as bad" in stoker_pack(moved, tmp_path / "b", SMALL_SHARDS, "--keep-bad").stdout
    )
    assert content_of(tmp_path / "b") == content_of(tmp_path / "pack")
    with pytest.raises(stoker.DataError, match=r"0000.jpg in .* was bad .* starts with \"<!DOC"):
        stoker.Shards(tmp_path / "pack")[0]
    with pytest.warns(UserWarning, match="0000.jpg|0048.jpg"):
        files = stoker.ImageFolder(moved, augment())
        assert_same_batches(tmp_path / "pack", files, augment(), on_error="replace")


def test_short_side_is_pillows_resize_and_jpeg_and_says_that_it_is_lossy(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    (tmp_path / "source/a").mkdir(parents=True)
    originals = [
        picture(0, size=(301, 200), exif=exif),
        picture(1, "PNG", size=(150, 333)),
        picture(2, size=(64, 90)),
    ]
    for number, content in enumerate(originals):
        (tmp_path / f"source/a/{number}.jpg").write_bytes(content)
    out = stoker_pack(
        tmp_path / "source", tmp_path / "pack", "--short-side=64", "--quality=80"
    ).stdout
    assert "2 shrunk, 1 unchanged" in out
    assert "lossy" in out

    packed = stoker.Shards(tmp_path / "pack")
    for index, size in enumerate([(96, 64), (64, 142)]):
        file = io.BytesIO()
        image = Image.open(io.BytesIO(originals[index]))
        # A pack filters horizontally first, whichever Pillow is installed.
        image.resize((size[0], image.height)).resize(size).save(file, "JPEG", quality=80)
        assert np.array_equal(packed[index][0], Image.open(file))
    assert np.array_equal(packed[2][0], Image.open(io.BytesIO(originals[2])))
    upright = stoker.Shards(tmp_path / "pack", exif_transpose=True)[0][0]
    assert np.array_equal(upright, packed[0][0].transpose(Image.Transpose.ROTATE_270))

    assert stoker.pack(packed, tmp_path / "python").lossy
    stoker_pack(tmp_path / "pack", tmp_path / "command")
    stoker_pack(tmp_path / "source", tmp_path / "large", "--short-side=200")
    for name, lossy in [("pack", True), ("python", True), ("command", True), ("large", False)]:
        assert json.loads((tmp_path / name / "manifest.json").read_text())["lossy"] is lossy
        assert ("lossy" in shuffled(stoker.Shards(tmp_path / name)).explain()) is lossy


def test_short_side_320_needs_under_a_fifth_of_photographs_bytes(shared_data, tmp_path):
    photos = sorted((shared_data / "large").glob("*.jpg"))
    report = stoker.pack(stoker.ImageList(photos, [0] * len(photos)), tmp_path, short_side=320)
    assert report.bytes * 5 < sum(photo.stat().st_size for photo in photos)


@pytest.mark.parametrize("seed", range(4))
def test_kill_9_at_random_points_costs_only_time(folder, whole, tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "pack"
    finished = 0
    for goal in sorted(chance.sample(range(14), 4)):
        with subprocess.Popen(
            [COMMAND, "pack", folder, path, SMALL_SHARDS], stdout=subprocess.DEVNULL
        ) as process:
            wait_until(lambda: receipts(path) >= goal or process.poll() is not None)  # noqa: B023
            time.sleep(chance.random() ** 3 * 0.01)
            process.kill()
        if (path / "manifest.json").exists():
            assert content_of(path).items() >= whole.items()
            break
        assert receipts(path) >= finished
        finished = receipts(path)
        for opened in (path, path / "*.tar"):
            with pytest.raises((OSError, stoker.UsageError)):
                stoker.Shards(opened)

    if (path / "stoker-pack.unfinished").exists() or not (path / "manifest.json").exists():
        is_whole = (path / "manifest.json").exists()
        report = stoker.pack(stoker.ImageFolder(folder), path, shard_samples=4)
        assert is_whole or report.resumed == min(4 * finished, 50)
    assert content_of(path) == whole


def test_ctrl_c_stops_python_and_the_next_call_goes_on(slow_source, tmp_path):
    dataset = torch.utils.data.Subset(stoker.ImageFolder(slow_source), [0] * 100_000)

    def interrupt():
        wait_until(lambda: receipts(tmp_path) >= 2)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            stoker.pack(dataset, tmp_path, shard_samples=2, threads=1, readers=1)
    finally:
        signal.signal(signal.SIGINT, before)

    dataset.indices, reports = [0] * 6, []

    def packs_again():
        try:
            reports.append(stoker.pack(dataset, tmp_path, shard_samples=2))
        except stoker.UsageError as error:  # on a busy machine the first may still be leaving
            assert "Another" in str(error)
        return reports

    wait_until(packs_again)
    assert reports[0].resumed >= 4
    assert len(flat(one_pass(shuffled(stoker.Shards(tmp_path, augment()))))) == 6


def test_mpirun_writes_the_bytes_of_one_process(folder, whole, tmp_path):
    if shutil.which("mpirun") is None:
        pytest.skip("mpirun is missing")
    # As variables, which another MPI ignores.
    environment = os.environ | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    command = ["mpirun", "-n", "3", COMMAND, "pack", folder, tmp_path / "pack", SMALL_SHARDS]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, env=environment)
    assert result.returncode == 0, result.stderr
    shares = dict(re.findall(r"Rank (\d) of 3 packed (\d+)", result.stdout))
    assert sorted(shares) == ["0", "1", "2"]
    assert 50 <= sum(map(int, shares.values())) < 100
    assert content_of(tmp_path / "pack") == whole


def test_a_rank_of_srun_that_dies_leaves_its_shards_to_the_other(slow_source, tmp_path):
    def start(rank):
        variables = {"SLURM_PROCID": str(rank), "SLURM_STEP_NUM_TASKS": "2"}
        command = [COMMAND, "pack", slow_source, tmp_path / "pack", SMALL_SHARDS, "--threads=1"]
        return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE)

    with start(0) as doomed:
        wait_until(lambda: receipts(tmp_path / "pack") >= 1 or doomed.poll() is not None)
        doomed.send_signal(signal.SIGSTOP)  # with claims in hand
        before = receipts(tmp_path / "pack")
        with start(1) as survivor:
            try:
                wait_until(lambda: receipts(tmp_path / "pack") != before or survivor.poll() == 0)
            finally:
                doomed.kill()
            assert b"Rank 1 of 2 packed" in survivor.communicate(timeout=240)[0]
    assert survivor.returncode == 0
    stoker_pack(slow_source, tmp_path / "alone", SMALL_SHARDS)
    assert content_of(tmp_path / "pack") == content_of(tmp_path / "alone")


def test_a_batch_script_is_one_process(tmp_path):
    environment = os.environ | {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
    source = draw_folder(tmp_path / "source", 3)
    assert "Rank" not in stoker_pack(source, tmp_path / "pack", env=environment).stdout
