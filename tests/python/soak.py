"""Makes loaders of every kind and ends them in every way, and fails if the process grows.

    python tests/python/soak.py [--rounds 20] [--samples 1000] [--descriptors 256]

The garbage collector is off but where a loader is dropped in a cycle, so a cycle of Stoker's own
counts as a leak. Every pass that ends must give the batches of an undisturbed one. Linux only.
"""

import argparse
import collections
import contextlib
import ctypes
import faulthandler
import gc
import itertools
import os
import pickle
import resource
import sys
import tempfile
import threading
import time
import traceback
import warnings
import zlib
from pathlib import Path

import numpy as np
from tars import picture, tars_of

import stoker
from stoker import transforms as T

BATCH_SIZE = 16
MOST_SHARDS = 300
PATIENCE = 120

# What the rounds after the first may add, however many they are.
SLACK = {
    "threads": 0,
    "descriptors": 0,
    "children": 0,
    "shared mappings": 0,
    "Python objects": 500,
    "heap kB": 256,
    "resident kB": 16_000,
}

totals = collections.Counter()


# Loaders


def halve(image):
    return np.asarray(image) // 2


def refuse(samples):
    raise ZeroDivisionError


class Squares:
    """A batch is large enough to come through shared memory."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return np.full((64, 64), index % 251, np.uint8), index


class SquareStream:
    def __init__(self, size):
        self.squares = Squares(size)

    def __iter__(self):
        worker = stoker.get_worker_info()
        return (self.squares[i] for i in range(worker.id, len(self.squares), worker.num_workers))


def kinds_of_loader(root, size):
    """Each makes a new dataset and its loader's options. Packs and tars have many shards."""
    folder, pack, tars, cache = (root / name for name in ("folder", "pack", "tars", "cache"))
    for number in range(size):
        path = folder / f"class{number % 3}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(number, size=(16, 16)))
    listed = stoker.ImageFolder(folder)
    stoker.pack(listed, pack, shard_samples=-(-size // MOST_SHARDS))
    stoker.pack(listed, root / "one shard")
    tars_of(listed, tars, -(-size // MOST_SHARDS))
    (root / "bad.jpg").write_bytes(b"<html>")
    paths = [root / "bad.jpg", *(path for path, _ in listed.samples[1:])]
    pixels = np.random.default_rng(0).integers(0, 256, (size, 16, 16, 3), np.uint8)

    native = T.Compose([T.RandomCrop(8), T.RandomHorizontalFlip()])
    mixed = T.Compose([T.RandomCrop(8), halve])
    workers = {"num_workers": 2, "multiprocessing_context": "fork"}
    return {
        "folder": lambda: (stoker.ImageFolder(folder, native), {"trace": root / "trace.json"}),
        "list": lambda: (stoker.ImageList(paths, range(size), native), {"on_error": "replace"}),
        "pack": lambda: (stoker.Shards(pack, native), {}),
        "tars": lambda: (stoker.Shards(tars, native), {}),
        "cache": lambda: (stoker.ImageFolder(folder, native, cache=cache), {}),
        "array": lambda: (stoker.ImageArray(pixels, range(size), native), {}),
        "Python step": lambda: (stoker.Shards(pack, mixed), {}),
        "workers on blocks": lambda: (
            stoker.Shards(root / "one shard", mixed, cache=cache),
            workers | {"shuffle": "blocks"},
        ),
        "persistent workers": lambda: (Squares(size), workers | {"persistent_workers": True}),
        "stream": lambda: (SquareStream(size), workers | {"shuffle": False}),
    }


def new_loader(kind):
    dataset, options = kind()
    totals["loaders"] += 1
    usual = {"shuffle": True, "seed": 1, "threads": 2, "output": "numpy"}
    return stoker.DataLoader(dataset, BATCH_SIZE, **usual | options)


def checksums(batches, most=None):
    sums = []
    for images, labels in itertools.islice(batches, most):
        totals["samples"] += len(labels)
        sums.append(zlib.crc32(labels.tobytes(), zlib.crc32(images.tobytes())))
    return sums


# Ways to end. Each gets a function that makes a loader, and the checksums of its first epoch.


def finished(make, expected):
    loader = make()
    assert checksums(loader) == expected
    assert len(checksums(loader)) == len(expected)
    assert loader.stats().batches > 0


def never_started(make, expected):
    iter(make())


def abandoned(make, expected):
    loader = make()
    assert checksums(loader, 2) == expected[:2]
    next(iter(loader))


def left_by_an_exception(make, expected):
    with contextlib.suppress(ZeroDivisionError):
        for _images, labels in make():
            totals["samples"] += len(labels) // 0


def failed(make, expected):
    loader = make()
    if loader.on_error == "replace":
        loader.on_error = "raise"
    else:
        loader.collate_fn = refuse
    with contextlib.suppress(stoker.DataError, ZeroDivisionError):
        checksums(loader)
        raise AssertionError("The pass has not failed.")


def resumed(make, expected):
    first, second = make(), make()
    batches = iter(first)
    begun = checksums(batches, 2)
    second.load_state_dict(first.state_dict())
    totals["resumes"] += 1
    assert begun + checksums(second) == expected


def copied(make, expected):
    totals["loaders"] += 1
    assert checksums(pickle.loads(pickle.dumps(make()))) == expected


def forked(make, expected):
    """Both processes go on. A stream's workers belong to the parent, so its child begins anew."""
    loader = make()
    batches = iter(loader)
    begun = checksums(batches, 1)
    totals["forks"] += 1
    if (child := os.fork()) == 0:
        try:
            if isinstance(loader.dataset, SquareStream):
                begun, batches = [], iter(loader)
            assert begun + checksums(batches) == expected
            del loader, batches
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert begun + checksums(batches) == expected
    assert os.waitpid(child, 0)[1] == 0


def dropped_in_cycles(make, expected):
    """Several are alive at once, and another thread collects them."""
    for _ in range(3):
        loader = make()
        loader.batches = iter(loader)
        assert checksums(loader.batches, 1) == expected[:1]
    del loader
    collector = threading.Thread(target=gc.collect)
    collector.start()
    collector.join()


ENDINGS = [
    dropped_in_cycles,  # first, so that it collects nothing that the others leave
    finished,
    never_started,
    abandoned,
    left_by_an_exception,
    failed,
    resumed,
    copied,
    forked,
]


# Measuring


class HeapFigures(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("all", ctypes.c_size_t * 10)]


def heap_in_use():
    """Exact, where the resident size follows the allocator's moods. 0 without glibc 2.33."""
    figures = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if figures is None:
        return 0
    figures.restype = HeapFigures
    numbers = figures().all
    return numbers[4] + numbers[7]


def children():
    """Also those that have ended and are not reaped."""
    return sum(len(path.read_text().split()) for path in Path("/proc/self/task").glob("*/children"))


def held():
    """What the system has given to this process, and must get back exactly."""
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "children": children(),
        "shared mappings": Path("/proc/self/maps").read_text().count("memfd:"),
    }


def memory():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "Python objects": sys.getallocatedblocks(),
        "heap kB": heap_in_use() // 1000,
        "resident kB": pages * resource.getpagesize() // 1000,
    }


def excess_over(start):
    """Nobody joins a loader's threads, so they get time to end."""
    deadline, pause = time.monotonic() + 20, 0.001
    while True:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
            excess = {name: now - start[name] for name, now in held().items() if now > start[name]}
            if not excess or time.monotonic() > deadline:
                return excess
        time.sleep(pause)
        pause = min(2 * pause, 0.2)


def soak(root, rounds, size):
    start = held()
    kinds = kinds_of_loader(root, size)
    gc.disable()
    expected = {name: checksums(new_loader(kind)) for name, kind in kinds.items()}
    if excess := excess_over(start):
        sys.exit(f"The first epochs left {excess}")
    gc.freeze()  # so that a collection is quick
    print("round", *(f"{name:>16}" for name in SLACK))
    for number in range(1, rounds + 1):
        for (name, kind), ending in itertools.product(kinds.items(), ENDINGS):
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            ending(lambda kind=kind: new_loader(kind), expected[name])
            faulthandler.cancel_dump_traceback_later()
            if excess := excess_over(start):
                sys.exit(f"{name}, {ending.__name__}: it left {excess}")
        start = held()  # The first fork may have ended a thread of NumPy's.
        now = start | memory()
        print(f"{number:5}", *(f"{now[name]:16}" for name in SLACK), flush=True)
        if number == 1:
            warm = now
    print(", ".join(f"{count:,} {name}" for name, count in totals.items()))
    if grown := {
        name: now[name] - warm[name] for name in SLACK if now[name] - warm[name] > SLACK[name]
    }:
        sys.exit(f"After the first round the process grew by {grown}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--samples", type=int, default=1000, help="in each dataset")
    parser.add_argument("--descriptors", type=int, default=256, help="as ulimit -n")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("the first round only warms up")
    resource.setrlimit(resource.RLIMIT_NOFILE, (arguments.descriptors, arguments.descriptors))
    warnings.filterwarnings("ignore", "(.|\n)*(Another sample takes its place|use of fork)")
    with tempfile.TemporaryDirectory(prefix="stoker-soak-") as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        soak(Path(scratch), arguments.rounds, arguments.samples)


if __name__ == "__main__":
    main()
