"""torch's DataLoader at its best, for every rival that runs in it."""

import warnings
from typing import Any

import torch

from benchmarks.harness.steady import Stream


def torch_stream(dataset: Any, batch_size: int, workers: int) -> Stream:
    # More workers than cores are tried on purpose.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    # One endless epoch: the workers never restart or run dry.
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=2**40)
    loader = torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers)
    return Stream(iter(loader), burst=max(1, workers), warm_up_bursts=1)
