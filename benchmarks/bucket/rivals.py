"""What the rivals share. Each gets the fastest decoding that the main job has found for a JPEG.

That is OpenCV with albumentations, which does less work than Stoker: it does not antialias.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.opencv_albumentations import PIPELINE

WARM_UP_BATCHES = 24

# More workers than cores are tried on purpose.
warnings.filterwarnings("ignore", "This DataLoader will create")


def tensor_of(jpeg: bytes) -> Any:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    return PIPELINE(image=cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags))["image"]


def label_of(key: str) -> int:
    return int(key.split("/")[-2])


def after_downloads(loader: Any, workers: int, close: Callable[[], object]) -> Stream:
    """For a loader that downloads far ahead, so that a short trial would pay for unused data."""
    bursts = max(1, WARM_UP_BATCHES // workers)
    return replace(Stream.of_epochs(loader), burst=workers, warm_up_bursts=bursts, close=close)


def scratch() -> Path:
    """Empty at the start of each trial."""
    return Path(os.environ["BENCHMARK_SCRATCH"])
