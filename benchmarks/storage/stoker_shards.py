from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.stoker_folder import TRANSFORM


def stream(data: Path, batch_size: int, workers: None, shuffle: bool | str = True) -> Stream:
    dataset = stoker.Shards(data, TRANSFORM)
    return Stream.of_epochs(stoker.DataLoader(dataset, batch_size, shuffle, seed=0))
