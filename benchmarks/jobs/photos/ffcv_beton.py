"""FFCV's ImageNet settings. Its batches stay channels-last, which saves it a copy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ffcv import DatasetWriter, Loader, fields, transforms
from ffcv.fields import decoders, rgb_image
from ffcv.loader import OrderOption
from ffcv.reader import Reader
from torchvision import datasets

from benchmarks.harness.machine import usable_cores
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import LONG_SIDE, MEAN, SIZE, STD, fixed_box

# FFCV allocates its buffers anew for each epoch, so one epoch goes over the files this often.
REPEATS = 1000


def write(folder: Path, path: Path, mode: str) -> None:
    cv2.setNumThreads(0)
    image = fields.RGBImageField(mode, max_resolution=LONG_SIDE, jpeg_quality=90)
    columns = {"image": image, "label": fields.IntField()}
    writer = DatasetWriter(str(path), columns, num_workers=usable_cores())
    writer.from_indexed_dataset(datasets.ImageFolder(folder))


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    steps = [
        decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(channels_last=True),
    ]
    loader = Loader(
        str(data),
        batch_size,
        workers,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=np.tile(np.arange(Reader(str(data)).num_samples, dtype=np.uint64), REPEATS),
        pipelines={"image": steps, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
    )
    stream = Stream.of_epochs(loader)
    # Compiling takes seconds. The warm-up that follows maps the file's pages.
    stream.drain(0, bursts=loader.batches_ahead + 2)
    return stream


class FixedCrop(rgb_image.CenterCropRGBImageDecoder):
    @property
    def get_crop_generator(self) -> Any:
        return fixed_box


def fixed_crops(data: Path) -> Iterator[Any]:
    steps = [FixedCrop((SIZE, SIZE), ratio=0)]
    for (images,) in Loader(str(data), 1, 1, pipelines={"image": steps, "label": None}):
        yield images[0].copy()
