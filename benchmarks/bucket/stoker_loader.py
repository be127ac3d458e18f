"""Stoker on any form of the data. It has a cache only if STOKER_CACHE names one."""

import os
from pathlib import Path
from typing import Any

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.stoker_folder import TRANSFORM


def loader_of(data: Path, batch_size: int) -> Any:
    kind = stoker.ImageFolder if data.name == "folder" else stoker.Shards
    shuffle = os.environ.get("BENCHMARK_SHUFFLE") or True
    return stoker.DataLoader(kind(f"s3://{data}", TRANSFORM), batch_size, shuffle, seed=0)


def fill_cache(data: Path, variables: dict[str, str]) -> None:
    os.environ.update(variables)
    for _ in loader_of(data, 64):
        pass
    os.sync()


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    return Stream.of_epochs(loader_of(data, batch_size))
