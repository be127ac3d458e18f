"""The time to the first batch, and the memory, at millions of samples. Linux only.

.venv/bin/python -m benchmarks.scale
"""

import argparse
import json
import os
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

import stoker
from benchmarks.harness import report
from benchmarks.harness.data import write_pack
from benchmarks.harness.memory import read_sizes
from benchmarks.harness.trial import in_new_process
from stoker import transforms as T

CLASSES = [f"n{number:08}" for number in range(1000)]
SMALL, LARGE, HUGE = 23_000, 2_300_000, 23_000_000
ROUNDS = 8
# What a cache adds once each sample has been used.
CHECKED_BYTES = 16


def make_folder(place: Path, count: int) -> Path:
    """Every class is a link to the same folder, whose names are as long as ImageNet's."""
    images, root = place / "images", place / "folder"
    images.mkdir(parents=True)
    root.mkdir()
    Image.radial_gradient("L").resize((32, 32)).convert("RGB").save(place / "image.jpg")
    for number in range(count // len(CLASSES)):
        os.link(place / "image.jpg", images / f"n01440764_{number:05}.JPEG")
    for name in CLASSES:
        (root / name).symlink_to(images)
    return root


def make_pack(place: Path, count: int) -> Path:
    """Packs one class as one shard, links that for each class, and writes an index of them all."""
    one, pack, per_class = place / "one", place / "pack", count // len(CLASSES)
    (place / "single").mkdir()
    (place / "single" / CLASSES[0]).symlink_to(place / "images")
    write_pack(place / "single", one, f"--shard-samples={per_class}")
    pack.mkdir()
    for number in range(len(CLASSES)):
        os.link(one / "shard-000000.tar", pack / f"shard-{number:06}.tar")

    index = (one / "index.bin").read_bytes()
    entries, names = index[40 : 40 + 24 * per_class], index[40 + 32 * per_class : -8]
    paths = [names.replace(CLASSES[0].encode(), name.encode()) for name in CLASSES]
    labels = np.repeat(np.arange(len(CLASSES), dtype="<i8"), per_class).data
    header = index[:8] + struct.pack("<QQ", count, len(names) * len(CLASSES)) + index[24:40]
    checksum, identity = xxhash.xxh3_64(), xxhash.xxh3_64()
    with open(pack / "index.bin", "wb") as file:
        for part in (header, *[entries] * len(CLASSES), labels, *paths):
            file.write(part)
            checksum.update(part)
        file.write(last := struct.pack("<Q", checksum.intdigest()))
        checksum.update(last)
    for part in (struct.pack("<Q", count), *paths, b"int64\0", bytes(8), labels):
        identity.update(part)

    manifest = json.loads((one / "manifest.json").read_text())
    manifest |= {"samples": count, "classes": CLASSES, "identity": identity.hexdigest()}
    manifest["index"] |= {"size": (pack / "index.bin").stat().st_size, "xxh3": checksum.hexdigest()}
    shard = manifest["shards"][0]
    manifest["shards"] = [shard | {"name": f"shard-{n:06}.tar"} for n in range(len(CLASSES))]
    text = json.dumps(manifest, indent=2)
    text = text[: text.rindex(manifest["xxh3"])]
    (pack / "manifest.json").write_text(f'{text}{xxhash.xxh3_64_hexdigest(text.encode())}"\n}}\n')
    return pack


def first_batch(make: Callable[[Any], Any]) -> tuple[float, int]:
    transform = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])
    before, start = read_sizes("/proc/self/status")["VmRSS"], time.perf_counter()
    dataset = make(transform)
    loader = stoker.DataLoader(dataset, 256, shuffle=True, seed=0, output="numpy")
    batches = iter(loader)
    next(batches)
    seconds = time.perf_counter() - start
    loader.state_dict()
    sizes = read_sizes("/proc/self/status")
    # The cache's notes are counted whole, in place of the pages of them that are touched so far.
    notes = CHECKED_BYTES * len(dataset) - sizes["RssShmem"] if dataset.cache_info() else 0
    return seconds, max(sizes["VmHWM"], sizes["VmRSS"] + notes) - before


def measure(make: Callable[[Any], Any]) -> tuple[float, float]:
    """The least seconds and the median peak of new processes, after one that warms the caches."""
    in_new_process(first_batch, make)
    seconds, sizes = zip(*(in_new_process(first_batch, make) for _ in range(ROUNDS)), strict=True)
    return min(seconds), float(np.median(sizes))


def measure_both(count: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        folder, cache = make_folder(Path(scratch), count), Path(scratch, "cache")
        pack = in_new_process(make_pack, Path(scratch), count)
        return {
            "A pack": measure(partial(stoker.Shards, pack, cache=False)),
            "A cached folder listing": measure(partial(stoker.ImageFolder, folder, cache=cache)),
        }


def rows_of(name: str, found: dict[int, tuple[float, float]]) -> Iterator[list[str]]:
    for count in sorted(found.keys() - {SMALL}):
        seconds, size = found[count]
        each = (size - found[SMALL][1]) / (count - SMALL)
        ratios = seconds / found[LARGE][0], size / found[LARGE][1]
        growth = "" if count == LARGE else "{:.1f}×, {:.1f}×".format(*ratios)
        yield [name, f"{count:,}", f"{seconds:.3f}", f"{each:.0f}", growth]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--quick", action="store_true", help="leave out 23 million, and its 3 GB")
    add("--update-docs", action="store_true", help="put the results in the docs")
    options = parser.parse_args()
    counts = [SMALL, LARGE] if options.quick else [SMALL, LARGE, HUGE]
    found = {count: measure_both(count) for count in counts}
    rows = [
        row
        for name in found[SMALL]
        for row in rows_of(name, {count: found[count][name] for count in counts})
    ]
    header = ["Index", "Samples", "Seconds", "Bytes per sample", "Growth of time, memory"]
    report.publish_table("scale", report.table(header, 1, rows), options.update_docs)


if __name__ == "__main__":
    main()
