from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.training.recipe import TRANSFORM, trained_on


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    dataset = stoker.ImageFolder(data, TRANSFORM)
    loader = stoker.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, seed=0)
    return trained_on(Stream.of_epochs(loader), len(dataset.classes))
