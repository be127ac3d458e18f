from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import stoker_folder
from stoker import _core


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    dataset = stoker.Shards(data, stoker_folder.TRANSFORM)
    loader = stoker.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, seed=0)
    return Stream.of_epochs(loader, note=_core.simd_target())


def fixed_crops(data: Path) -> Iterator[Any]:
    return stoker_folder.fixed_crops(data, stoker.Shards)
