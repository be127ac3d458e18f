"""Both loaders, on a dataset that does next to nothing."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.tokens import LOADER


class Tokens(torch.utils.data.Dataset):
    def __init__(self, path: Path) -> None:
        self.ids = torch.from_numpy(np.load(path))
        self.masks = torch.ones_like(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {
            "input_ids": self.ids[index],
            "attention_mask": self.masks[index],
            "label": index % 2,
        }


def stream_of(dataset: Any, batch_size: int, workers: int | None) -> Stream:
    if os.environ.get(LOADER) == "fed":
        stoker.feed()
    make = stoker_stream if os.environ.get(LOADER) == "stoker" else torch_stream
    dicts = make(dataset, batch_size, workers)
    return replace(dicts, batches=((batch["input_ids"], batch["label"]) for batch in dicts.batches))


def stream(data: Path, batch_size: int, workers: int | None) -> Stream:
    return stream_of(Tokens(data), batch_size, workers)
