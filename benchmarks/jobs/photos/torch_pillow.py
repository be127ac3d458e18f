from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos import MEAN, SIZE, STD, fixed_box

TRANSFORM = T.Compose(
    [
        T.RandomResizedCrop(SIZE),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(MEAN, STD, inplace=True),
    ]
)


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    return torch_stream(datasets.ImageFolder(data, TRANSFORM), batch_size, workers)


def fixed_crops(data: Path) -> Iterator[Any]:
    for image, _ in datasets.ImageFolder(data):
        box = fixed_box(image.height, image.width)
        yield np.asarray(T.functional.resized_crop(image, *box, [SIZE, SIZE]))
