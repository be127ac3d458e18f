from pathlib import Path

import stoker
from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos import MEAN, SIZE, STD
from stoker import transforms as T

TRANSFORM = T.Compose(
    [T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
)


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    dataset = stoker.ImageFolder(data, TRANSFORM)
    loader = stoker.DataLoader(dataset, batch_size, shuffle=True, drop_last=True, seed=0)
    return Stream.of_epochs(loader, note=stoker._core.simd_target())
