from pathlib import Path

import torch
from torchvision import datasets, io
from torchvision.transforms import v2

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos import MEAN, SIZE, STD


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
