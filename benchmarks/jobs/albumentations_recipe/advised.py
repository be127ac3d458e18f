import textwrap
from pathlib import Path
from typing import Any

from torchvision import datasets

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.jobs.albumentations_recipe import as_written
from stoker.transforms._albumentations import advice


def advised_transform() -> Any:
    """Runs the advice's code, so that the figure is for what the user is told."""
    _, code = advice(as_written.transform).split("\n\n")
    names = {"pipeline": as_written.pipeline}
    exec(textwrap.dedent(code), names)
    return names["transform"]


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    kind = stoker.Shards if data.name == "pack" else datasets.ImageFolder
    return stoker_stream(kind(data, advised_transform()), batch_size)
