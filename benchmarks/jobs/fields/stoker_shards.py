import os
from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.torch_pillow import TRANSFORM


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    os.environ["XDG_CACHE_HOME"] = str(data.with_name("indexes"))
    label = "label" if data.name == "parquet" else "txt"
    dataset = stoker.Shards(data, TRANSFORM, label_field=label)
    return Stream.of_epochs(stoker.DataLoader(dataset, batch_size, True, drop_last=True, seed=0))
