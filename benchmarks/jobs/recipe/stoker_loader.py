from pathlib import Path

from torchvision import datasets

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.recipe.torch_loader import TRANSFORM


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    kind = stoker.Shards if (data / "manifest.json").exists() else datasets.ImageFolder
    dataset = kind(data, TRANSFORM)
    loader = stoker.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, seed=0)
    return Stream.of_epochs(loader)
