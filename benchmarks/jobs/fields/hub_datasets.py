from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos.torch_pillow import TRANSFORM


def transformed(rows: dict[str, Any]) -> dict[str, Any]:
    return rows | {"image": [TRANSFORM(image.convert("RGB")) for image in rows["image"]]}


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    """From the Arrow copy that `datasets` makes of the Parquet files, before the clock starts."""
    datasets.disable_progress_bars()
    files = sorted(map(str, data.glob("*.parquet")))
    dataset = datasets.Dataset.from_parquet(files, cache_dir=str(data.with_name("arrow")))
    rows = torch_stream(dataset.with_transform(transformed), batch_size, workers)
    return replace(rows, batches=((batch["image"], batch["label"]) for batch in rows.batches))
