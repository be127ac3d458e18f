"""Stoker's loader for the jobs that have Python steps."""

from dataclasses import replace
from typing import Any

import stoker
from benchmarks.harness.machine import usable_cores
from benchmarks.harness.steady import Stream


def stoker_stream(dataset: Any, batch_size: int, workers: int | None = None) -> Stream:
    """Not tuned: by default a worker a core. The changes of epoch are part of its time."""
    note = f"{usable_cores()} workers" if workers is None else ""
    workers = usable_cores() if workers is None else workers
    loader = stoker.DataLoader(
        dataset, batch_size, True, num_workers=workers, drop_last=True, persistent_workers=True
    )
    return replace(Stream.of_epochs(loader, note), burst=max(1, workers), warm_up_bursts=3)
