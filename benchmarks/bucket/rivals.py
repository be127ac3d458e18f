"""What the rivals share. Each gets the fastest decoding that the main job has found for a JPEG.

That is OpenCV with albumentations, which does less work than Stoker: it does not antialias.
"""

import os
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.jobs.photos.opencv_albumentations import PIPELINE

# More workers than cores are tried on purpose.
warnings.filterwarnings("ignore", "This DataLoader will create")


def tensor_of(jpeg: bytes) -> Any:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    return PIPELINE(image=cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags))["image"]


def label_of(key: str) -> int:
    return int(key.split("/")[-2])


def scratch() -> Path:
    """Empty at the start of each trial."""
    return Path(os.environ["BENCHMARK_SCRATCH"])
