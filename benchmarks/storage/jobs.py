"""The data and the contenders."""

import random
import tarfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.harness.data import add_sample, copy_jpegs, total_size, write_pack
from benchmarks.harness.job import Contender, Form, Job, Prepared
from benchmarks.jobs.photos import PILLOW, SIZE
from benchmarks.own_code.jobs import contender
from benchmarks.storage.mount import Link

# Whole batches, and so many that a name is seldom looked up again while the kernel remembers it.
FILES, LARGE_FILES, BATCH_SIZE = 8192, 2048, 64
WORKERS = 16
TAR_SAMPLES = 256


@dataclass(frozen=True)
class Case:
    job: Job
    link: Link
    # The contenders whose share of the link is reported.
    fills_link: tuple[str, ...] = ()


def write_tars(folder: Path, tars: Path) -> None:
    """In a shuffled order, as WebDataset advises."""
    files = sorted(folder.glob("*/*.jpg"))
    random.Random(0).shuffle(files)
    tars.mkdir()
    for first in range(0, len(files), TAR_SAMPLES):
        with tarfile.open(tars / f"{first // TAR_SAMPLES:04}.tar", "w") as tar:
            for number, path in enumerate(files[first : first + TAR_SAMPLES], first):
                label = str(int(path.parent.name)).encode()
                add_sample(tar, f"{number:08}", {"cls": label, "jpg": path.read_bytes()})


def write_short_pack(folder: Path, pack: Path) -> None:
    write_pack(folder, pack, "--short-side", "320")


FORMS = {
    "pack": Form("the pack", write_pack),
    "short": Form("the pack with `--short-side 320`", write_short_pack),
    "tars": Form("the tars", write_tars),
}


def prepare(source: Path, scratch: Path, count: int) -> Prepared:
    folder = scratch / "folder"
    originals, _ = copy_jpegs(source, folder, count)
    for surplus in sorted(folder.glob("*/*"))[count:]:
        surplus.unlink()
    size = total_size(folder)
    description = (
        f"{originals:,} JPEGs of about {size / count / 1e3:.0f} kB, copied to {count:,} files."
    )
    return Prepared({"folder": folder}, description, {"files": count, "folder": size})


def ours(name: str, label: str, script: str, data: str) -> Contender:
    return Contender(name, label, f"{__package__}.stoker_{script}", data, rival=False)


TORCH = replace(PILLOW, workers=WORKERS)
WEBDATASET = Contender(
    "webdataset",
    "webdataset on tars",
    f"{__package__}.webdataset_tars",
    "tars",
    workers=WORKERS,
    needs="webdataset",
)
FOLDER = ours("stoker-folder", "Stoker in place", "folder", "folder")
TARS = ours("stoker-tars", "Stoker on tars", "shards", "tars")
PACK = ours("stoker-pack", "Stoker from a pack", "shards", "pack")
BLOCKS = ours("stoker-blocks", 'Stoker from a pack, shuffle="blocks"', "blocks", "pack")
SHORT = ours("stoker-short", "Stoker from a pack with --short-side 320", "shards", "short")
FILLING = ours("stoker-filling", "Stoker filling a cache", "filling", "folder")
CACHED = ours("stoker-cached", "Stoker from a full cache", "cached", "folder")
# The only one that does not read through the mount.
LOCAL = ours("stoker-local", "Stoker from a local pack", "shards", "pack")

OWN_CLASS = (
    replace(contender("own_class", "torch"), label="torch DataLoader", workers=WORKERS),
    replace(contender("own_class", "fed"), label="torch with --feed", workers=WORKERS),
    replace(contender("own_class", "stoker"), label="Stoker"),
)

CASES = (
    Case(
        Job(
            name="latency",
            title="5 ms a request",
            source="imagenet",
            prepare=partial(prepare, count=FILES),
            batch_size=BATCH_SIZE,
            sample_shape=(3, SIZE, SIZE),
            contenders=(TORCH, WEBDATASET, FOLDER, TARS, PACK, BLOCKS, FILLING, CACHED, LOCAL),
            forms=FORMS,
        ),
        Link(latency_ms=5, megabytes_per_second=1000),
    ),
    Case(
        Job(
            name="own-class",
            title="An own Dataset at 5 ms a request",
            source="imagenet",
            prepare=partial(prepare, count=FILES),
            batch_size=BATCH_SIZE,
            sample_shape=(3, SIZE, SIZE),
            contenders=OWN_CLASS,
        ),
        Link(latency_ms=5, megabytes_per_second=1000),
    ),
    Case(
        Job(
            name="gigabit",
            title="Large photographs on a gigabit link",
            source="large",
            prepare=partial(prepare, count=LARGE_FILES),
            batch_size=BATCH_SIZE,
            sample_shape=(3, SIZE, SIZE),
            contenders=(TORCH, FOLDER, PACK, SHORT),
            forms=FORMS,
        ),
        Link(latency_ms=5, megabytes_per_second=110),
        fills_link=(FOLDER.name, PACK.name),
    ),
)
