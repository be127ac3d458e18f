from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torchvision import datasets, io
from torchvision.transforms import v2

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos import MEAN, SIZE, STD, fixed_box


def load(path: str) -> torch.Tensor:
    return io.decode_image(io.read_file(path), io.ImageReadMode.RGB)


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    # Resizing comes while the image is still uint8 and channels-last, torch's vectorized case.
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(SIZE, antialias=True),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD, inplace=True),
        ]
    )
    return torch_stream(datasets.ImageFolder(data, transform, loader=load), batch_size, workers)


def fixed_crops(data: Path) -> Iterator[Any]:
    for image, _ in datasets.ImageFolder(data, loader=load):
        box = fixed_box(*image.shape[1:])
        crop = v2.functional.resized_crop(image, *box, [SIZE, SIZE], antialias=True)
        yield crop.permute(1, 2, 0).numpy()
