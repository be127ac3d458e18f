from pathlib import Path
from typing import Any

from PIL import Image
from torchvision import datasets
from torchvision import transforms as T

from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos import MEAN, SIZE, STD

TRANSFORM = T.Compose(
    [
        T.RandomResizedCrop(SIZE),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(MEAN, STD, inplace=True),
    ]
)


class Photos:
    def __init__(self, folder: Path) -> None:
        self.samples = datasets.ImageFolder(folder).samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return TRANSFORM(Image.open(path).convert("RGB")), label


def stream(data: Path, batch_size: int, workers: int | None) -> Stream:
    """torch's loader where the harness chooses the workers, and Stoker's where it does not."""
    if workers is None:
        return stoker_stream(Photos(data), batch_size)
    return torch_stream(Photos(data), batch_size, workers)
