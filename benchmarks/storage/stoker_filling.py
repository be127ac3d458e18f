"""The whole first epoch with an empty cache, from the listing on."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.stoker_folder import TRANSFORM
from benchmarks.storage.jobs import FILES


def cached_loader(data: Path, batch_size: int, cache: Path) -> Any:
    dataset = stoker.ImageFolder(data, TRANSFORM, cache=cache)
    return stoker.DataLoader(dataset, batch_size, shuffle=True, seed=0)


def scratch() -> Path:
    """Empty at the start of each trial."""
    return Path(os.environ["BENCHMARK_SCRATCH"])


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    def first_epochs() -> Iterator[Any]:
        for number in range(2**31):
            yield from cached_loader(data, batch_size, scratch() / f"cache{number}")

    return Stream(first_epochs(), burst=FILES // batch_size, warm_up_bursts=0)
