"""CIFAR-10 in memory through a padded crop, a flip and normalization."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.harness.job import Contender, Job, Prepared

RECORD_BYTES = 1 + 3 * 32 * 32
COUNT = 50_000


def prepare(source: Path, scratch: Path) -> Prepared:
    files = sorted(source.glob("*.bin"))
    if not files:
        sys.exit(f"{source} holds no .bin files of CIFAR-10's binary version.")
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files])
    path = scratch / "records.npy"
    np.save(path, np.resize(records, (COUNT, RECORD_BYTES)))
    description = (
        f"{len(records) // RECORD_BYTES:,} records, repeated to {COUNT:,}. Both loaders get the "
        "same torchvision `CIFAR10` with `RandomCrop(32, padding=4)`, a flip and normalization."
    )
    return Prepared({"records": path}, description, {"records": COUNT})


TORCH = Contender("pillow", "torch DataLoader with Pillow", f"{__name__}.torch_loader", "records")
STOKER = Contender("stoker", "Stoker", f"{__name__}.stoker_loader", "records", rival=False)

JOBS = (
    Job(
        name="cifar",
        title="CIFAR-10",
        source="cifar",
        prepare=prepare,
        batch_size=256,
        sample_shape=(3, 32, 32),
        contenders=(TORCH, STOKER),
    ),
)
