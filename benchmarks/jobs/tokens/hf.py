"""Both loaders, on a dataset that makes a whole batch's samples in one call."""

from pathlib import Path

import datasets
import numpy as np

from benchmarks.harness.steady import Stream
from benchmarks.jobs.tokens.plain import stream_of


def stream(data: Path, batch_size: int, workers: int | None) -> Stream:
    ids = np.load(data)
    columns = {"input_ids": ids, "attention_mask": np.ones_like(ids), "label": ids[:, 0] % 2}
    return stream_of(datasets.Dataset.from_dict(columns).with_format("torch"), batch_size, workers)
