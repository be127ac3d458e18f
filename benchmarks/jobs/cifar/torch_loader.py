from pathlib import Path

import numpy as np
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream


def dataset_of(data: Path) -> datasets.CIFAR10:
    """As the constructor leaves it. That itself takes only the published files, by checksum."""
    records = np.load(data)
    dataset = object.__new__(datasets.CIFAR10)
    dataset.data = records[:, 1:].copy().reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    dataset.targets = records[:, 0].tolist()
    dataset.target_transform = None
    dataset.transform = T.Compose(
        [
            T.RandomCrop(32, padding=4),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616), inplace=True),
        ]
    )
    return dataset


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    return torch_stream(dataset_of(data), batch_size, workers)
