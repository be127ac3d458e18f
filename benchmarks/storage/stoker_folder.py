from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.stoker_folder import TRANSFORM


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    dataset = stoker.ImageFolder(data, TRANSFORM, cache=False)
    return Stream.of_epochs(stoker.DataLoader(dataset, batch_size, shuffle=True, seed=0))
