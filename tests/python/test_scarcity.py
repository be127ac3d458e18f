"""With few descriptors, threads or addresses, Stoker makes do or raises an error, never aborts."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from pictures import draw_folder, draw_image
from tars import COMMAND, numbered, write_tar

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")

PRELUDE = """
import os, resource, sys, zlib
import stoker
from stoker import transforms as T

path = sys.argv[1]

def checksum(dataset, **arguments):
    dataset.transform = T.RandomResizedCrop(32)
    loader = stoker.DataLoader(dataset, 16, True, seed=1, output="numpy", **arguments)
    return zlib.crc32(b"".join(images.tobytes() for images, _ in loader))

def limit(kind, most):
    resource.setrlimit(kind, (most, most))
"""


def lines_of(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("kind", ["folder", "pack", "tars"])
def test_datasets_share_a_caches_descriptors_and_a_budget_for_shards(kind, folder, pack, tmp_path):
    script = """
        limit(resource.RLIMIT_NOFILE, 64)
        before = len(os.listdir("/proc/self/fd"))
        make = stoker.ImageFolder if sys.argv[3] == "folder" else stoker.Shards
        parts = [make(path, cache=sys.argv[2]) for _ in range(100)]
        for number, part in enumerate(parts):
            part[number % len(part)]
            part[number % len(part)]
        print(sum(part.cache_info().hits > 0 for part in parts))
        print(len(os.listdir("/proc/self/fd")) - before)
        del parts, part
        print(len(os.listdir("/proc/self/fd")) - before)
    """
    tar = write_tar(tmp_path / "a.tar", numbered(range(50)))
    path = {"folder": folder, "pack": pack, "tars": tar}[kind]
    served, held, left = map(int, lines_of(script, path, tmp_path / "cache", kind))
    assert (served, held, left) == (100, 2 if kind == "folder" else 2 + 32, 0)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    root = tmp_path_factory.mktemp("photographs")
    for number in range(48):
        (root / str(number % 8)).mkdir(exist_ok=True)
        draw_image(500, 400, number % 4).save(root / f"{number % 8}/{number}.jpg", quality=95)
    return root


def test_any_limit_on_addresses_gives_the_batches_or_an_error(photographs):
    script = """
        import numpy.random
        for spare in [0, *range(2, 40, 2), 60, 90, 140, 210, 300, 450, 700]:
            if os.fork() == 0:
                if spare:
                    pages = int(open("/proc/self/statm").read().split()[0])
                    limit(resource.RLIMIT_AS, pages * resource.getpagesize() + (spare << 20))
                try:
                    print(checksum(stoker.ImageFolder(path), threads=16), flush=True)
                except (MemoryError, OSError) as error:
                    is_blamed = isinstance(error, stoker.DataError)
                    print(error if is_blamed else "short", flush=True)
                os._exit(0)
            assert os.wait()[1] == 0, spare
    """
    expected, *outcomes = lines_of(script, photographs)
    assert set(outcomes) == {"short", expected}
    assert outcomes[-7:] == [expected] * 7


def commands_on(source, place):
    return [
        ["verify", source, "--threads=16"],
        ["pack", source, place, "--threads=16"],
        ["bench", source, "--threads=16", "--seconds=0.1"],
    ]


@pytest.mark.parametrize("mebibytes", [32, 40, 48, 64, 96, 200, 500])
def test_the_commands_under_a_limit_on_addresses(photographs, tmp_path, mebibytes):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)

    for arguments in commands_on(photographs, tmp_path / "pack"):
        done = subprocess.run(
            [COMMAND, *arguments], capture_output=True, text=True, preexec_fn=cap, timeout=240
        )
        if done.returncode != 0:
            assert mebibytes < 200 and done.returncode == 2 and "memory" in done.stderr, done


@pytest.fixture
def stranger():
    """The id of a user who has no process, and a folder that this user may write."""
    if os.geteuid() != 0:
        pytest.skip("The limit counts all of a user's threads, so it takes a user of its own.")
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        draw_folder(Path(name) / "source", 200)
        yield 1_000_000_000 + os.getpid(), Path(name)


@pytest.mark.parametrize("most", [6, 40])
def test_the_commands_under_a_limit_on_threads(stranger, most):
    user, place = stranger
    # The user may not enter the environment. A wheel's command needs the libraries beside it.
    command = shutil.copytree(COMMAND.parent, place / "stoker" / "bin") / COMMAND.name
    if (libraries := COMMAND.parents[2] / "stoker.libs").exists():
        shutil.copytree(libraries, place / libraries.name)

    def cap():
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        os.setuid(user)

    alone = ["pack", place / "source", place / "alone", "--threads=1"]
    for arguments in [*commands_on(place / "source", place / "pack"), alone]:
        done = subprocess.run(
            [command, *arguments], capture_output=True, text=True, preexec_fn=cap, timeout=240
        )
        assert done.returncode == 0, done


def test_a_loader_under_a_limit_on_threads_leaves_some_to_the_script(stranger):
    script = """
        import time
        print(checksum(stoker.ImageFolder(path)))
        limit(resource.RLIMIT_NPROC, 20)
        os.setuid(int(sys.argv[2]))
        dataset = stoker.ImageFolder(path)
        print(checksum(dataset, threads=64))
        running = iter(stoker.DataLoader(dataset, 1, threads=64, output="numpy"))
        next(running)
        print(checksum(dataset, threads=64))
        deadline = time.monotonic() + 60
        while len(os.listdir("/proc/self/task")) > 14:
            assert time.monotonic() < deadline, "Stoker keeps nearly all of the threads."
            time.sleep(0.01)
        limit(resource.RLIMIT_NPROC, 1)
        try:
            checksum(dataset)
        except OSError as error:
            print(error)
    """
    user, place = stranger
    *checksums, message = lines_of(script, place / "source", user)
    assert len(checksums) == 3 and len(set(checksums)) == 1
    assert "Raise the limit on threads" in message
