from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import numpy as np
from albumentations.pytorch import ToTensorV2
from torchvision import datasets

from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.jobs.photos import MEAN, SIZE, STD

# The workers fill the cores already.
cv2.setNumThreads(0)

pipeline = A.Compose(
    [
        A.RandomResizedCrop((SIZE, SIZE)),
        A.HorizontalFlip(),
        A.RandomBrightnessContrast(),
        A.Normalize(MEAN, STD),
        ToTensorV2(),
    ]
)


def transform(image: Any) -> Any:
    return pipeline(image=np.array(image))["image"]


def stream(data: Path, batch_size: int, workers: int | None) -> Stream:
    """torch's loader where the harness chooses the workers, and Stoker's where it does not."""
    dataset = datasets.ImageFolder(data, transform)
    if workers is None:
        return stoker_stream(dataset, batch_size)
    return torch_stream(dataset, batch_size, workers)
