from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.stoker_folder import TRANSFORM


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    dataset = stoker.Shards(data, TRANSFORM)
    loader = stoker.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, seed=0)
    return Stream.of_epochs(loader, note=stoker._core.simd_target())
