"""`stoker pack` as a user runs it, and its shards as other programs read them."""

import contextlib
import hashlib
import io
import json
import os
import pty
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import time
import zlib

import numpy as np
import pytest
import webdataset
from PIL import Image
from tars import content_of

import stoker

STOKER = [sys.executable, "-m", "stoker"]


def run(*arguments, **options):
    command = [*STOKER, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def run_pack(*arguments):
    result = run("pack", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def draw(path, seed, kind="JPEG", size=(160, 128), **options):
    coarse = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(coarse).resize(size).save(path, kind, **options)


def repeat(path, count):
    for number in range(1, count):
        os.link(path, path.with_name(f"{number}.jpg"))


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "source"
    draw(root / "cat/0.jpg", 0)
    draw(root / "cat/1.jpg", 1, progressive=True)
    draw(root / "cat/2.jpg", 2, "PNG")
    draw(root / "dog/3.webp", 3, "WEBP")
    draw(root / "dog" / ("long" * 40) / "4.JPEG", 4, subsampling=0)
    return root


def test_a_pack_gives_its_folders_samples_wherever_it_lies(source, tmp_path):
    before = content_of(source)
    result = run_pack(source, tmp_path / "pack", "--shard-samples", 2)
    assert "5 images of 2 classes into 3 shards" in result.stdout
    assert "3 as tiles, 2 unchanged" in result.stdout
    assert result.stderr == ""
    assert content_of(source) == before

    folder = stoker.ImageFolder(source)
    shards = stoker.Shards((tmp_path / "pack").rename(tmp_path / "moved"))
    assert (shards.classes, shards.targets) == (folder.classes, folder.targets)
    for index, (path, _) in enumerate(folder.samples):
        assert np.array_equal(shards[index][0], Image.open(path).convert("RGB"))


def test_the_same_input_gives_the_same_bytes(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    run_pack(source, tmp_path / "one", "--threads", 1)
    run_pack(copy, tmp_path / "seven", "--threads", 7)
    assert content_of(tmp_path / "one") == content_of(tmp_path / "seven")


def test_the_format_does_not_drift(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    # Not compressed, so that no library's version decides the bytes.
    for level, name in enumerate(["a/0.png", "a/1.png", "b/2.png"]):
        header = chunk(b"IHDR" + struct.pack(">IIB4x", 1, 1, 8))
        pixels = chunk(b"IDAT" + zlib.compress(bytes([0, level]), 0))
        path = tmp_path / "source" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND"))
    run_pack(tmp_path / "source", tmp_path / "pack", "--shard-samples", 2)
    digest = hashlib.sha256(b"".join(content_of(tmp_path / "pack").values())).hexdigest()
    assert digest[:32] == "e0f4ee4a202b4634e33c84c9a2f73005"


def test_tar_programs_read_the_shards(source, tmp_path):
    run_pack(source, tmp_path / "pack")
    shard = tmp_path / "pack/shard-000000.tar"
    with tarfile.open(shard) as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    kinds = ["tiles", "tiles", "png", "webp", "tiles"]
    assert list(members) == [f"{i:09}.{e}" for i, kind in enumerate(kinds) for e in (kind, "cls")]

    (tmp_path / "out").mkdir()
    subprocess.run(["tar", "-xf", shard, "-C", tmp_path / "out"], check=True)
    assert content_of(tmp_path / "out") == members
    assert json.loads((tmp_path / "pack/manifest.json").read_text())["classes"] == ["cat", "dog"]


def test_webdataset_reads_the_originals(source, tmp_path):
    run_pack(source, tmp_path / "pack", "--keep-original", "--shard-samples", 2)
    shards = webdataset.WebDataset(f"{tmp_path}/pack/shard-{{000000..000002}}.tar", shardshuffle=0)
    samples = shards.decode("pil").to_tuple("jpg;png;webp", "cls")
    for (image, label), (path, target) in zip(
        samples, stoker.ImageFolder(source).samples, strict=True
    ):
        assert np.array_equal(image, Image.open(path).convert("RGB"))
        assert label == target


def test_the_index_keeps_the_orientation_that_pillow_finds(tmp_path):
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = turn
        for kind in ["JPEG", "PNG", "WEBP"]:
            draw(tmp_path / f"source/a/{kind}-exif-{turn}.jpg", turn, kind, exif=exif)
        for kind in ["JPEG", "WEBP"]:
            xmp = b'<x tiff:Orientation="%d"/>' % turn
            draw(tmp_path / f"source/a/{kind}-xmp-{turn}.jpg", turn, kind, xmp=xmp)
    run_pack(tmp_path / "source", tmp_path / "pack")
    paths = sorted((tmp_path / "source/a").iterdir())
    index = io.BytesIO((tmp_path / "pack/index.bin").read_bytes()[40:])
    for path in paths:
        *_, orientation, _ = struct.unpack("<QQIBBH", index.read(24))
        assert orientation == Image.open(path).getexif()[0x112], path


def test_all_bad_files_are_listed_and_no_pack_is_left(source, tmp_path):
    whole = (source / "cat/0.jpg").read_bytes()
    bad = {"cat/empty.jpg": b"", "cat/half.jpg": whole[:2000], "dog/page.jpg": b"<!DOCTYPE html>"}
    for name, content in bad.items():
        (source / name).write_bytes(content)
    result = run("pack", source, tmp_path / "pack")
    *lines, last = result.stderr.splitlines()
    assert result.returncode == 1
    assert [line.split()[0] for line in lines] == [str(source / name) for name in bad]
    assert "3 of 8 files" in last
    with pytest.raises(stoker.DataError, match="unfinished"):
        stoker.Shards(tmp_path / "pack")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["unpack"], "no command or option unpack"),
        (["pack", "source"], "PACK is required"),
        (["pack", "source", "out", "--threads", "0"], "--threads"),
        (["pack", "source", "out", "--shard-samples", "-1"], "--shard-samples"),
        (["pack", "missing", "out"], "missing: No such file"),
        (["pack", "source", "source/new/pack"], "within the source"),
        (["pack", "source", "."], "not empty"),
    ],
)
def test_wrong_usage_changes_nothing(source, tmp_path, arguments, message):
    before = sorted(tmp_path.rglob("*"))
    result = run(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_wrong_setting_blames_no_file(source, tmp_path):
    environment = os.environ | {"STOKER_SIMD": "mmx"}
    result = run("pack", source, tmp_path / "pack", "--keep-original", env=environment)
    assert result.returncode == 2
    assert result.stderr.count('STOKER_SIMD names "mmx"') == 1
    assert "remove" not in result.stderr


def test_version_and_help():
    assert run("--version", check=True).stdout == f"stoker {stoker.__version__}\n"
    assert "Example:\n  stoker pack" in run("pack", "--help", check=True).stdout


def test_a_failed_write_is_reported_and_removed(source, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    result = run("pack", source, tmp_path / "pack", preexec_fn=limit_file_size)
    assert result.returncode == 2
    assert ": File too large" in result.stderr
    assert not (tmp_path / "pack").exists()


def test_a_terminal_shows_progress(source, tmp_path):
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([*STOKER, "pack", source, tmp_path / "pack"], stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux's way to say that the other end is closed
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 0
    assert b" of 5 (" in shown


@pytest.mark.alone
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_ends_at_once_and_can_be_run_again(source, tmp_path, stop):
    draw(tmp_path / "large/a/0.jpg", 0, size=(1600, 1200))
    repeat(tmp_path / "large/a/0.jpg", 2000)
    out = tmp_path / "pack"
    process = subprocess.Popen(
        [*STOKER, "pack", tmp_path / "large", out, "--threads=1", "--shard-samples=1"],
    )
    try:
        while process.poll() is None and not any(out.glob("*/000002-*.receipt")):
            time.sleep(0.005)
        process.send_signal(stop)
        assert process.wait(timeout=1) == -stop
    finally:
        process.kill()

    with pytest.raises(stoker.DataError, match="unfinished"):
        stoker.Shards(out)
    run_pack(source, out)
    assert list(content_of(out)) == ["index.bin", "manifest.json", "shard-000000.tar"]
    assert len(stoker.Shards(out)) == 5


def test_more_shards_than_descriptors_are_read_also_after_a_fork(tmp_path):
    draw(tmp_path / "source/a/0.jpg", 0, size=(16, 16))
    repeat(tmp_path / "source/a/0.jpg", 300)
    run_pack(tmp_path / "source", tmp_path / "pack", "--shard-samples", 1)
    script = """
import os, resource, sys, stoker
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
dataset = stoker.Shards(sys.argv[1])
assert len(list(dataset)) == 300
child = os.fork()
assert len(list(dataset)) == 300
if child:
    assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "pack"], check=True, timeout=60)
