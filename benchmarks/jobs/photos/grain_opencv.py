"""Grain has no image operations of its own, so its workers run the OpenCV pipeline."""

from pathlib import Path
from typing import Any

import grain
import torch
from absl import flags

from benchmarks.harness.data import labelled_files
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import opencv_albumentations

fixed_crops = opencv_albumentations.fixed_crops


def load(sample: tuple[str, int]) -> tuple[Any, int]:
    path, label = sample
    return opencv_albumentations.load(path).numpy(), label


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    flags.FLAGS.mark_as_parsed()
    samples = grain.MapDataset.source(labelled_files(data)).shuffle(seed=0).repeat().map(load)
    # Grain advises no reading threads for data that is in memory.
    samples = samples.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    options = grain.MultiprocessingOptions(num_workers=workers)
    iterator = iter(samples.batch(batch_size).mp_prefetch(options))
    batches = ((torch.from_numpy(images), labels) for images, labels in iterator)
    return Stream(batches, burst=workers, warm_up_bursts=1, close=iterator.close)
