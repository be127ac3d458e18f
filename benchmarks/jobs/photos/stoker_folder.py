from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import MEAN, SIZE, STD, fixed_box
from stoker import _core
from stoker import transforms as T

TRANSFORM = T.Compose(
    [T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
)


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    dataset = stoker.ImageFolder(data, TRANSFORM)
    loader = stoker.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, seed=0)
    return Stream.of_epochs(loader, note=_core.simd_target())


def fixed_crops(data: Path, open_dataset: Callable[..., Any] = stoker.ImageFolder) -> Iterator[Any]:
    for index, (image, _) in enumerate(open_dataset(data)):
        side = fixed_box(image.height, image.width)[-1]
        transform = T.Compose([T.CenterCrop(side), T.Resize((SIZE, SIZE))])
        yield np.asarray(open_dataset(data, transform)[index][0])
