"""The data and the contenders."""

import importlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.bucket.server import Link
from benchmarks.harness.job import Contender, Form, Job
from benchmarks.jobs.photos import OPENCV, SIZE
from benchmarks.storage.jobs import BATCH_SIZE, FILES, FORMS, prepare


def write_with(script: str, folder: Path, path: Path) -> None:
    importlib.import_module(f"{__package__}.{script}").write(folder, path)


def rival(name: str, label: str, script: str, data: str, needs: str) -> Contender:
    variables = OPENCV.environment | {
        # A trial ends abruptly, so the resource tracker always has something to remove.
        "PYTHONWARNINGS": "ignore:resource_tracker",
    }
    script = f"{__package__}.{script}"
    return Contender(
        name, label, script, data, needs=needs, other_pixels=True, environment=variables
    )


def ours(name: str, label: str, data: str) -> Contender:
    return Contender(name, label, f"{__package__}.stoker_loader", data, rival=False)


RIVALS = (
    rival("litdata", "LitData from its chunks", "litdata_chunks", "chunks", "litdata"),
    rival("mosaic", "Mosaic Streaming from its shards", "mosaic_shards", "mds", "streaming"),
    rival("webdataset", "webdataset on tars", "webdataset_tars", "tars", "webdataset"),
    rival("litdata-raw", "LitData in place", "litdata_raw", "folder", "litdata"),
    rival(
        "s3torchconnector", "S3 Connector in place", "s3_connector", "folder", "s3torchconnector"
    ),
)
FOLDER = ours("stoker-folder", "Stoker in place", "folder")
TARS = ours("stoker-tars", "Stoker on tars", "tars")
PACK = ours("stoker-pack", "Stoker from a pack", "pack")
BLOCKS = replace(
    ours("stoker-blocks", 'Stoker from a pack, shuffle="blocks"', "pack"),
    environment={"BENCHMARK_SHUFFLE": "blocks"},
)
CACHED = ours("stoker-cached", "Stoker from a full cache", "folder")

COLD = Job(
    name="cold",
    title="From a cold bucket",
    source="imagenet",
    prepare=partial(prepare, count=FILES),
    batch_size=BATCH_SIZE,
    sample_shape=(3, SIZE, SIZE),
    contenders=(*RIVALS, FOLDER, TARS, PACK, BLOCKS),
    forms=FORMS
    | {
        "chunks": Form("LitData's chunks", partial(write_with, "litdata_chunks")),
        "mds": Form("Mosaic's shards", partial(write_with, "mosaic_shards")),
    },
)
GIGABIT = replace(COLD, name="gigabit", title="On a gigabit link", contenders=(FOLDER, PACK))
WARM = replace(COLD, name="warm", title="With a warm cache", contenders=(FOLDER, CACHED))
JOBS = (COLD, GIGABIT, WARM)
# A gigabit of Ethernet carries 117 MB of TCP's payload.
LINKS = {COLD.name: Link(30), GIGABIT.name: Link(30, 117), WARM.name: Link(30)}
