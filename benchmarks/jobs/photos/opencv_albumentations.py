"""Does less work than the others: OpenCV's bilinear resize does not antialias."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
from albumentations.pytorch import ToTensorV2
from torchvision import datasets

from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos import MEAN, SIZE, STD, fixed_box

# The workers fill the cores already.
cv2.setNumThreads(0)

PIPELINE = A.Compose(
    [A.RandomResizedCrop((SIZE, SIZE)), A.HorizontalFlip(), A.Normalize(MEAN, STD), ToTensorV2()]
)


def decode(path: str) -> Any:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def load(path: str) -> Any:
    return PIPELINE(image=decode(path))["image"]


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    return torch_stream(datasets.ImageFolder(data, loader=load), batch_size, workers)


def fixed_crops(data: Path) -> Iterator[Any]:
    resize = A.Resize(SIZE, SIZE)
    for image, _ in datasets.ImageFolder(data, loader=decode):
        top, left, height, width = fixed_box(*image.shape[:2])
        yield resize(image=image[top : top + height, left : left + width])["image"]
