"""Both loaders, on a dataset that does next to nothing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.harness.torch_stream import torch_stream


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
    """torch's loader where the harness chooses the workers, and Stoker's where it does not."""
    if workers is None:
        dicts = stoker_stream(dataset, batch_size)
    else:
        dicts = torch_stream(dataset, batch_size, workers)
    return replace(dicts, batches=((batch["input_ids"], batch["label"]) for batch in dicts.batches))


def stream(data: Path, batch_size: int, workers: int | None) -> Stream:
    return stream_of(Tokens(data), batch_size, workers)
