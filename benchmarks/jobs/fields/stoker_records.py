import os
from pathlib import Path
from typing import Any

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.jobs.photos.torch_pillow import TRANSFORM


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    os.environ["XDG_CACHE_HOME"] = str(data.with_name("indexes"))
    image, label = ("image", "label") if data.name == "parquet" else ("jpg", "txt")

    def transformed(sample: dict[str, Any]) -> tuple[Any, Any]:
        return TRANSFORM(sample[image].convert("RGB")), sample[label]

    return stoker_stream(stoker.Records(data, transformed, fields=[image, label]), batch_size)
