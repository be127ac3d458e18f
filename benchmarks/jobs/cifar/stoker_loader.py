from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.cifar.torch_loader import dataset_of


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    loader = stoker.DataLoader(dataset_of(data), batch_size, shuffle=True, drop_last=True, seed=0)
    return Stream.of_epochs(loader)
