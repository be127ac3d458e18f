from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types

from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import MEAN, SIZE, STD


@pipeline_def(device_id=None)
def training_pipeline(folder: Path) -> Any:
    files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
    # Decodes only the crop.
    images = fn.decoders.image_random_crop(
        files, random_area=(0.08, 1.0), random_aspect_ratio=(3 / 4, 4 / 3), adjust_orientation=False
    )
    images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
    images = fn.crop_mirror_normalize(
        images,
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
