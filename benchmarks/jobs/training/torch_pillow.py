from pathlib import Path

from torchvision import datasets

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.training.recipe import TRANSFORM, trained_on


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    dataset = datasets.ImageFolder(data, TRANSFORM)
    return trained_on(torch_stream(dataset, batch_size, workers), len(dataset.classes))
