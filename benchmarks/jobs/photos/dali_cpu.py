from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types
from PIL import Image

from benchmarks.harness.data import labelled_files
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import MEAN, SIZE, STD, fixed_box


def resize(images: Any) -> Any:
    return fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)


@pipeline_def(device_id=None)
def training_pipeline(folder: Path) -> Any:
    files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
    # Decodes only the crop.
    images = fn.decoders.image_random_crop(
        files, random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3), adjust_orientation=False
    )
    images = fn.crop_mirror_normalize(
        resize(images),
        mirror=fn.random.coin_flip(),
        mean=[255 * value for value in MEAN],
        std=[255 * value for value in STD],
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return images, labels


def batches(pipeline: Any) -> Iterator[list[torch.Tensor]]:
    # DALI's own iterator for torch would copy each batch.
    while True:
        yield [torch.from_dlpack(output.as_tensor()) for output in pipeline.run()]


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    pipeline = training_pipeline(data, batch_size=batch_size, num_threads=workers)
    return Stream(batches(pipeline), warm_up_bursts=3)


@pipeline_def(device_id=None, batch_size=1, num_threads=1)
def fixed_pipeline(path: str, box: tuple[int, ...]) -> Any:
    file, _ = fn.readers.file(files=[path])
    return resize(
        fn.decoders.image_slice(
            file, start=box[:2], shape=box[2:], axis_names="HW", adjust_orientation=False
        )
    )


def fixed_crops(data: Path) -> Iterator[Any]:
    for path, _ in labelled_files(data):
        with Image.open(path) as image:
            box = fixed_box(image.height, image.width)
        yield fixed_pipeline(path, box).run()[0].as_array()[0].copy()
