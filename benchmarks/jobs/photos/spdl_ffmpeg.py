"""As SPDL advises: FFmpeg's filters crop and scale while decoding, and frames become one tensor."""

import itertools
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

from benchmarks.harness.data import labelled_files
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import MEAN, SIZE, STD, fixed_box

SHIFT, SCALE = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
# Naming the format spares FFmpeg the probing of each file.
FORMAT = spdl.io.demux_config(format="image2")


def random_box(height: int, width: int) -> tuple[int, ...]:
    """RandomResizedCrop's, without the torch calls that would hold the GIL for longer."""
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return top, left, rows, columns
    return fixed_box(height, width)


def decode(path: str, choose_box: Any, flip: bool) -> Any:
    packets = spdl.io.demux_image(path, demux_config=FORMAT)
    top, left, height, width = choose_box(packets.codec.height, packets.codec.width)
    filters = [f"crop={width}:{height}:{left}:{top}:exact=1", f"scale={SIZE}:{SIZE}:flags=bilinear"]
    filters += ["format=rgb24", "hflip"] if flip else ["format=rgb24"]
    return spdl.io.decode_packets(packets, filter_desc=",".join(filters))


def load(sample: tuple[str, int]) -> tuple[Any, int]:
    path, label = sample
    return decode(path, random_box, random.random() < 0.5), label


def collate(samples: list[tuple[Any, int]]) -> tuple[torch.Tensor, torch.Tensor]:
    frames, labels = zip(*samples, strict=True)
    images = spdl.io.to_torch(spdl.io.convert_frames(list(frames))).permute(0, 3, 1, 2)
    images = images.contiguous().float()
    return images.sub_(SHIFT).div_(SCALE), torch.tensor(labels)


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    torch.set_num_threads(1)  # The pipeline's threads fill the cores already.
    files = labelled_files(data)
    epochs = (random.sample(files, len(files)) for _ in itertools.count())
    pipeline = (
        PipelineBuilder()
        .add_source(itertools.chain.from_iterable(epochs))
        .pipe(load, concurrency=workers)
        .aggregate(batch_size)
        .pipe(collate, concurrency=max(1, workers // 4))
        .add_sink(2)
        .build(num_threads=workers + max(1, workers // 4))
    )
    pipeline.start()
    return Stream(iter(pipeline), warm_up_bursts=2, close=pipeline.stop)


def fixed_crops(data: Path) -> Iterator[Any]:
    for path, _ in labelled_files(data):
        yield spdl.io.to_numpy(spdl.io.convert_frames(decode(path, fixed_box, flip=False)))
