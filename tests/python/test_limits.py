"""Past the limits of docs/limits.md, a refusal that names it, with little memory and time."""

import io
import multiprocessing
import os
import re
import resource
import shutil
import struct
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from tars import COMMAND, numbered, picture, write_tar

import stoker
from stoker import transforms as T

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap")

MIB, GIB = 1 << 20, 1 << 30
SPARE_MEMORY = 240 * MIB
CPU_SECONDS = 10


def cap(in_use=0):
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + SPARE_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)


def refusal(action):
    """The type and the text of what `action` raises in a capped process."""
    ours, theirs = multiprocessing.Pipe()
    if (child := os.fork()) == 0:
        try:
            cap(1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
            action()
            theirs.send("Nothing was refused.")
        except Exception as error:
            theirs.send(f"{type(error).__name__}: {error}")
        finally:
            os._exit(0)
    theirs.close()
    try:
        return ours.recv()
    finally:
        os.waitpid(child, 0)


def output_of(*arguments, status):
    """Of the command, in a capped process."""
    command = [COMMAND, *arguments]
    variables = os.environ | {"STOKER_PILLOW_PYTHON": sys.executable}
    result = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=cap, env=variables, timeout=240
    )
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def load(dataset, batch_size=1, **options):
    options = {"threads": 2, "output": "numpy"} | options
    return list(stoker.DataLoader(dataset, batch_size, **options))


def png(width, height, rows=b""):
    """Grey, with a bit for each pixel."""
    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def patched(content, offset, layout, *values):
    content = bytearray(content)
    struct.pack_into(layout, content, offset, *values)
    return content


def jpeg_of_side(side):
    content = picture(0)
    return patched(content, content.index(b"\xff\xc0") + 5, ">HH", side, side)


def jpeg_of_scans(count):
    content = picture(0, progressive=True)
    # A later scan refines what came before, and is damage if it comes twice.
    start = content.index(b"\xff\xda")
    end = content.index(b"\xff\xc4", start)
    return content[:start] + content[start:end] * count + content[start:]


def padded(path, size):
    """With a hole, which takes no room."""
    os.truncate(path, size)
    return path


IMAGES = {
    "pixels.png": (png(16_384, 32_769), "over the limit of 536870912 in all"),
    "pixels.jpg": (jpeg_of_side(65_500), "over the limit of 536870912 in all"),
    "pixels.bmp": (patched(picture(0, "BMP"), 18, "<ii", 30_000, 30_000), "limit of 536870912"),
    "side.png": (png(2**20 + 1, 1), "over the limit of 1048576 a side"),
    "scans.jpg": (jpeg_of_scans(1000), "more than 1000 scans, which is the limit"),
    "bytes.jpg": (picture(0), "holds 1073741825 bytes, and the limit is 1.0 GiB"),
}


@pytest.fixture(scope="module")
def too_large(tmp_path_factory):
    root = tmp_path_factory.mktemp("too large")
    (root / "a").mkdir()
    for name, (content, _) in IMAGES.items():
        (root / "a" / name).write_bytes(content)
    padded(root / "a" / "bytes.jpg", GIB + 1)
    return root


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_is_refused_by_its_header(too_large, name):
    dataset = stoker.ImageList([too_large / "a" / name], [0])
    for action in (lambda: load(dataset), lambda: dataset[0]):
        assert re.match(f"DataError: .*{name} .*{IMAGES[name][1]}", refusal(action))


def test_the_commands_list_each_such_image(too_large, tmp_path):
    for arguments in (["verify", too_large], ["pack", too_large, tmp_path / "pack"]):
        text = output_of(*arguments, "--threads=2", status=1)
        for name, (_, cause) in IMAGES.items():
            assert re.search(f"{name} .*{cause}", text)
    assert "limit" in output_of("bench", too_large, "--seconds=0.1", "--threads=2", status=2)


def test_an_image_within_the_limits_that_does_not_fit_is_named_and_not_bad(tmp_path):
    path = tmp_path / "source" / "a" / "huge.png"
    path.parent.mkdir(parents=True)
    path.write_bytes(png(20_000, 20_000, bytes(20_000 * 2501)))
    dataset = stoker.ImageFolder(path.parents[1])
    named = f"There is not enough memory for {path}."
    for action in (
        lambda: load(dataset, on_error="replace"),
        lambda: dataset[0],
        lambda: stoker.pack(dataset, tmp_path / "pack", keep_bad=True, threads=2),
    ):
        assert refusal(action).startswith(f"MemoryError: {named}")
    assert named in output_of("verify", dataset.root, "--threads=2", status=2)
    assert named in output_of("pack", dataset.root, tmp_path / "pack", "--keep-bad", status=2)


def tar_with(path, name, size, kind=tarfile.REGTYPE):
    """A sound sample, and then a member of zeros."""
    stream = io.BytesIO()
    archive = tarfile.open(fileobj=stream, mode="w")  # noqa: SIM115 (it must get no end marker)
    for member, content in (numbered([0]) | {"1.png": picture(1), "2.cls": b"2"}).items():
        if member[0] in ("0", name[0]):
            header = tarfile.TarInfo(member)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    header = tarfile.TarInfo(name)
    header.size, header.type = size, kind
    path.write_bytes(stream.getvalue() + header.tobuf(tarfile.GNU_FORMAT))
    return padded(path, path.stat().st_size + size + 2048)


@pytest.mark.parametrize(
    ("name", "size", "kind", "limit"),
    [
        ("1.cls", 16 * MIB + 1, tarfile.REGTYPE, "16.0 MiB"),
        ("2.jpg", GIB + 1, tarfile.REGTYPE, "1.0 GiB"),
        ("long", 16 * MIB + 1, tarfile.GNUTYPE_LONGNAME, "16.0 MiB"),
        ("pax", 8 * GIB, tarfile.XHDTYPE, "16.0 MiB"),
    ],
)
def test_a_member_of_a_tar(tmp_path, name, size, kind, limit):
    path = tar_with(tmp_path / "a.tar", name, size, kind)
    cause = f"a.tar .*holds {size} bytes, and the limit is {limit}"
    assert re.match(f"DataError: .*{cause}", refusal(lambda: load(stoker.Shards(path))))
    assert re.search(cause, output_of("verify", path, "--threads=2", status=1))
    assert re.search(cause, output_of("pack", path, tmp_path / "pack", "--threads=2", status=1))


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("manifest.json", 256 * MIB + 1, "the limit is 256.0 MiB"),
        ("index.bin", 17 * GIB, "too long"),
    ],
)
def test_a_file_of_a_pack(pack, tmp_path, name, size, cause):
    copy = shutil.copytree(pack, tmp_path / "pack")
    padded(copy / name, size)
    assert re.match(f"DataError: .*{name} .*{cause}", refusal(lambda: stoker.Shards(copy)))
    assert re.search(f"{name} .*{cause}", output_of("verify", copy, status=1))
    assert re.search(f"{name} .*{cause}", output_of("bench", copy, status=2))


@pytest.mark.parametrize("pattern", ["{0..1000000}.tar", "{0..2000000000}.tar", "{0..1999}" * 9])
def test_a_pattern(tmp_path, pattern):
    cause = "stands for more than 1000000 paths"
    assert cause in refusal(lambda: stoker.Shards(tmp_path / pattern))
    assert cause in output_of("verify", tmp_path / pattern, status=2)


def test_the_shards_of_a_pack(tmp_path):
    count = 1_000_001
    dataset = stoker.ImageArray(np.zeros((count, 1, 1), np.uint8), np.zeros(count, np.uint8))
    text = refusal(lambda: stoker.pack(dataset, tmp_path / "pack", shard_samples=1))
    assert "must hold 2 or more samples, not 1: a pack has at most 1000000 shards" in text
    assert not (tmp_path / "pack").exists()


def test_the_file_of_classes(folder, tmp_path):
    (tmp_path / "classes").touch()
    classes = padded(tmp_path / "classes", 256 * MIB + 1)
    text = output_of("pack", folder, tmp_path / "pack", "--classes", classes, status=2)
    assert re.search("classes is too large.* the limit is 256.0 MiB", text)


@pytest.mark.parametrize(
    ("shape", "cause"), [((16_384, 32_769), "536870912 in all"), ((2**20 + 1, 1), "1048576 a side")]
)
def test_an_array(shape, cause):
    images = np.zeros((1, *shape), np.uint8)  # Its pages are never touched.
    assert re.match(f"UsageError: .*{cause}", refusal(lambda: stoker.ImageArray(images, [0])))


@pytest.mark.parametrize(
    "step",
    [
        T.Resize((30_000, 30_000)),
        T.Resize(30_000),
        T.RandomResizedCrop(30_000),
        T.CenterCrop(30_000),
        T.RandomCrop(30_000, pad_if_needed=True),
    ],
    ids=lambda step: type(step).__name__,
)
def test_the_result_of_a_transform(folder, step):
    text = refusal(lambda: load(stoker.ImageFolder(folder, step)))
    assert re.match(r"UsageError: .*0000\.jpg: .* from 1 to 536870912 in all", text)


def test_padding_that_is_cropped_away_takes_no_memory(folder):
    dataset = stoker.ImageFolder(folder, T.RandomCrop(8, padding=15_000))
    assert refusal(lambda: load(dataset)) == "Nothing was refused."


def test_a_batch_that_does_not_fit():
    images = np.zeros((200_000, 2, 2, 3), np.uint8)
    dataset = stoker.ImageArray(images, range(len(images)), T.Resize((2000, 2000)))
    text = refusal(lambda: load(dataset, 50_000))
    assert text.startswith(
        "MemoryError: There is not enough memory for a batch of 50000 images of uint8 "
        "[3, 2000, 2000], which takes 558.8 GiB. Lower batch_size"
    )


def test_images_of_many_shapes_are_not_kept_until_the_batch_fails(tmp_path):
    for name, height in (("thin.png", 1), ("large.png", 1000)):
        (tmp_path / name).write_bytes(png(2000, height, bytes(251 * height)))
    paths = [tmp_path / "thin.png", *[tmp_path / "large.png"] * 20]
    dataset = stoker.ImageList(paths, range(len(paths)), T.ToTensor())
    assert "must have one shape" in refusal(lambda: load(dataset, len(paths), threads=1))


def test_threads_and_workers(folder):
    dataset = stoker.ImageFolder(folder)
    for name in ("threads", "num_workers"):
        with pytest.raises(stoker.UsageError, match=f"{name} must be at most 4096"):
            stoker.DataLoader(dataset, output="numpy", **{name: 4097})
    assert refusal(lambda: load(dataset, threads=4096)) == "Nothing was refused."
    assert "4096" in output_of("verify", folder, "--threads=4097", status=2)
    assert "Checked 50 images" in output_of("verify", folder, "--threads=4096", status=0)


def test_hosts(tmp_path):
    (tmp_path / "hosts").write_text("".join(f"h{number}.invalid\n" for number in range(1025)))
    text = output_of("check", "--hostfile", tmp_path / "hosts", "--rsh=false", status=2)
    assert "more than 1024 hosts. Check them in parts." in text


def test_a_recorded_batch_is_cut_at_its_limits():
    from stoker._job.ledger.fields import fields_of

    assert len(fields_of({f"key {number}": 1 for number in range(5000)}, 0)) == 4096
    nested = [np.zeros(1)]
    for depth in range(1, 9):
        assert len(fields_of(nested, 0)) == (depth <= 6)
        nested = [nested]
    for rows, samples, fingerprints in [(65_536, 0, 65_536), (65_537, 0, 1), (65_537,) * 3]:
        (field,) = fields_of(np.zeros(rows), samples)
        assert len(field.rows.result()) == fingerprints


def test_only_the_latest_models_are_recorded():
    import torch

    from stoker._job.ledger.models import Models

    weights = [torch.full((1,), float(number)) for number in range(65)]

    def digest(tensors):
        models = Models()
        for tensor in tensors:
            models.holding(torch.optim.SGD([tensor]), "weights", [tensor])
        return models.sha256()

    assert digest(weights) == digest(weights[1:]) != digest(weights[2:])


def with_few_descriptors(spare):
    limit = max(map(int, os.listdir("/proc/self/fd"))) + spare
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def test_more_workers_than_descriptors():
    def start():
        with_few_descriptors(16)
        load(range(10), num_workers=1000)

    assert re.search("Too many open files. (Lower num_workers|Use fewer workers)", refusal(start))


def test_many_tars_are_indexed_and_packed_with_few_descriptors(tmp_path):
    for number in range(60):
        write_tar(tmp_path / "tars" / f"{number}.tar", numbered([number]))
    limited = ["bash", "-c", 'ulimit -n 32 && exec "$@"', "-", COMMAND]
    arguments = ["pack", tmp_path / "tars", tmp_path / "pack", "--threads=2"]
    subprocess.run([*limited, *arguments], check=True, timeout=240)
    assert len(stoker.Shards(tmp_path / "pack")) == 60
