"""Reading ahead for datasets that choose their files by themselves."""

import io
import itertools
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import torchvision
from pictures import draw_folder, draw_image
from PIL import Image
from test_storage import SLOWFS
from torch.utils.data import ConcatDataset, Subset

import stoker
from stoker._defer.guesses import Guesser, Recollection

COUNT = 40
NAMES = [f"img_{random.Random(number).getrandbits(40):x}.jpg" for number in range(COUNT)]
KINDS = ["cat"] * 20 + ["dog"] * 20
IDS = [number * 37 + 5 for number in range(COUNT)]


@dataclass
class Row:
    file: Path
    label: int


@dataclass(slots=True)
class Slotted:
    name: str


class OfGlobals:
    def __getitem__(self, index):
        return NAMES[index]


class Untouchable(list):
    def __getitem__(self, index):
        raise AssertionError("the user's code must not run")


def holding(**attributes):
    return SimpleNamespace(root="/data", **attributes)


def plain(index):
    return [f"/data/{NAMES[index]}"]


# A dataset, and the paths that it opens for an index.
SHAPES = {
    "pairs": (holding(samples=[(f"/data/{name}", 1) for name in NAMES]), plain),
    "dicts": (holding(rows=[{"file": name, "label": 1} for name in NAMES]), plain),
    "objects": (holding(rows=[Row(Path("/data", name), 1) for name in NAMES]), plain),
    "bytes in an array": (holding(names=np.array(NAMES, "S")), plain),
    "a table in an array": (holding(table=np.array([NAMES, KINDS]).T), plain),
    "a subclass of list": (holding(names=Untouchable(NAMES)), plain),
    "an inner reader": (holding(reader=holding(splits={"train": NAMES, "val": []})), plain),
    "arrow": (holding(data=pa.table({"image": [{"path": name} for name in NAMES]})), plain),
    "pandas with two columns": (
        holding(frame=pd.DataFrame({"kind": KINDS, "id": [name[:-4] for name in NAMES]}, IDS)),
        lambda index: [f"/data/{KINDS[index]}/{NAMES[index]}"],
    ),
    "coco": (
        holding(
            ids=IDS,
            coco=holding(
                annotations=defaultdict(list, {1: [], 2: []}),
                images={id: {"file_name": name} for id, name in zip(IDS, NAMES, strict=True)},
            ),
        ),
        plain,
    ),
    "padded ids": (holding(ids=np.array(IDS)), lambda index: [f"/data/{IDS[index]:012}.jpg"]),
    "ids in a tensor": (holding(ids=torch.tensor(IDS)), lambda index: [f"/data/{IDS[index]}.jpg"]),
    "slots": (holding(rows=list(map(Slotted, NAMES))), plain),
    "a global list": (OfGlobals(), plain),
    "pandas by label": (
        holding(frame=pd.DataFrame({"name": NAMES[::-1]}, range(COUNT)[::-1])),
        plain,
    ),
    "the index": (holding(), lambda index: [f"frames/{index + 1:05}.png"]),
    "image and mask": (
        holding(names=NAMES),
        lambda index: [f"/data/{NAMES[index]}", f"/masks/{NAMES[index][:-4]}_m.png"],
    ),
    "subsets and parts": (
        Subset(
            ConcatDataset([Subset(holding(names=NAMES), range(10, 40)), NAMES]), range(69, 0, -1)
        ),
        lambda index: plain(39 - index),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("shuffles", [False, True])
def test_paths_are_guessed_from_a_few_examples(shape, shuffles):
    dataset, paths_of = SHAPES[shape]
    order, guesser, wrong = list(range(COUNT)), Guesser(dataset, Recollection()), 0
    if shuffles:
        random.Random(1).shuffle(order)
    for index in order:
        paths = [os.fsencode(path) for path in paths_of(index)]
        wrong += guesser.guess(index) != paths
        guesser.teach(index, paths)
    assert 3 <= wrong <= 9
    assert shape != "coco" or len(dataset.coco.annotations) == 2


@pytest.fixture
def files(tmp_path):
    for number, name in enumerate(NAMES):
        draw_image(30, 20, number).save(tmp_path / name)
    return [str(tmp_path / name) for name in NAMES]


class Slow:
    """It blocks after it has opened a file, as it would on slow storage."""

    def __init__(self, paths, read):
        self.paths, self.read = paths, read

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        pixels = self.read(self.paths[index])
        time.sleep(0.001)
        return np.array(pixels)


def through_descriptor(path):
    with open(path, "rb") as file:
        assert (file.name, file.mode, type(file)) == (path, "rb", io.BufferedReader)
        assert os.fstat(file.fileno()).st_size == os.path.getsize(path)
        return cv2.imdecode(np.fromfile(file, np.uint8), 1)


def read_ahead_count(loader):
    found = re.search(r"(\d+) of \d+ image files came from the read-ahead", loader.explain())
    return int(found[1]) if found else 0


@pytest.mark.parametrize(
    ("read", "workers"),
    [
        (Image.open, 0),
        (Image.open, 1),
        (torchvision.datasets.folder.pil_loader, 0),
        (lambda path: Image.open(io.BytesIO(Path(path).read_bytes())), 0),
        (lambda path: cv2.imread(path), 0),
        (lambda path: torchvision.io.decode_image(path).numpy(), 0),
        (through_descriptor, 0),
        (lambda path: cv2.imdecode(np.fromfile(path, dtype=np.uint8), 1), 0),
    ],
)
def test_each_way_of_reading_is_served(files, read, workers):
    def loader_of(**options):
        return stoker.DataLoader(Slow(files, read), 4, True, seed=1, **options)

    loader = loader_of(num_workers=workers)
    assert torch.cat(list(loader)).equal(torch.cat(list(loader_of(defer=False))))
    assert read_ahead_count(loader) > COUNT // 2


def test_a_batch_that_is_made_at_once_is_served(files):
    class Together(Slow):
        def __getitems__(self, indices):
            return [self[index] for index in indices]

    loader = stoker.DataLoader(Together(files, Image.open), 4, True)
    list(loader)
    assert read_ahead_count(loader) == COUNT - 4


def test_paths_that_no_rule_explains_are_remembered_across_workers(files):
    loader = stoker.DataLoader(Slow(range(COUNT), lambda n: Image.open(files[n])), 4, num_workers=1)
    list(loader)
    assert read_ahead_count(loader) == 0
    list(loader)
    assert read_ahead_count(loader) > COUNT // 2


@pytest.mark.parametrize("has_cache", [False, True])
def test_old_content_is_never_served(files, tmp_path, has_cache):
    shades = itertools.count()

    def rewritten(path):
        """Keeps the size and the modification time."""
        shade, before = next(shades), os.stat(path)
        with open(path, "r+b") as file:
            Image.new("L", (8, 8), shade).save(file, "JPEG", quality=100)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert os.stat(path).st_size == before.st_size
        return np.array(Image.open(path))[0, 0] == shade

    loader = stoker.DataLoader(Slow(files, rewritten), 4, cache=has_cache and tmp_path / "cache")
    assert all(batch.all() for _ in range(2) for batch in loader)


def test_a_file_that_is_gone_raises_as_ever(files):
    def remove_and_open(path):
        if path == files[30]:
            os.remove(path)
        return Image.open(path)

    with pytest.raises(FileNotFoundError, match=NAMES[30]):
        list(stoker.DataLoader(Slow(files, remove_and_open), 4))


ON_SLOW_STORAGE = """
import glob, os, sys, time, zlib
import numpy as np, stoker
from PIL import Image

mount, source, cache = sys.argv[1:]

class Files:
    names = sorted(os.path.relpath(path, source) for path in glob.glob(source + "/*/*"))
    def __init__(self, root):
        self.root, self.names = root, self.names
    def __len__(self):
        return len(self.names)
    def __getitem__(self, index):
        return np.array(Image.open(os.path.join(self.root, self.names[index])).convert("RGB"))

def epoch(root, **options):
    loader = stoker.DataLoader(Files(root), 8, True, seed=1, output="numpy", **options)
    return zlib.crc32(np.concatenate(list(loader)))

for _ in range(3):
    assert epoch(mount, cache=cache, num_workers=1) == epoch(source, defer=False)
changed = os.path.join(source, Files.names[17])
Image.open(changed).transpose(0).save(changed)
assert epoch(mount, cache=cache) == epoch(source, defer=False)

# Another host rewrites a file that has been read ahead.
batches = iter(stoker.DataLoader(Files(mount), 8, output="numpy"))
next(batches), next(batches), time.sleep(0.3)
changed = os.path.join(source, Files.names[30])
Image.open(changed).transpose(0).save(changed)
assert (np.concatenate(list(batches))[14] == Files(source)[30]).all()
"""


@pytest.mark.skipif(
    not (
        SLOWFS.exists() and os.access("/dev/fuse", os.W_OK) and Path("/usr/include/fuse3").exists()
    ),
    reason="needs ../shared/tools/slowfs.sh and FUSE",
)
def test_the_cache_spares_slow_storage_and_notices_a_change(tmp_path):
    source, mount = draw_folder(tmp_path / "source", 120, size=(64, 48)), tmp_path / "mount"
    command = [sys.executable, "-c", ON_SLOW_STORAGE, mount, source, tmp_path / "cache"]
    done = subprocess.run([SLOWFS, source, mount, *command], capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr.decode()
    size = sum(path.stat().st_size for path in source.glob("*/*"))
    # One pass fills the cache, and the last one has none.
    assert 2 * size <= json.loads(done.stdout.splitlines()[-1])["bytes"] < 2.5 * size
