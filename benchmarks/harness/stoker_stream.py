"""Stoker's loader for the jobs that have Python steps."""

from dataclasses import replace
from typing import Any

import stoker
from benchmarks.harness.machine import usable_cores
from benchmarks.harness.steady import Stream


def stoker_stream(dataset: Any, batch_size: int) -> Stream:
    """Not tuned: a worker a core. The changes of epoch are part of its time."""
    workers = usable_cores()
    loader = stoker.DataLoader(
        dataset, batch_size, True, num_workers=workers, drop_last=True, persistent_workers=True
    )
    return replace(Stream.of_epochs(loader, f"{workers} workers"), burst=workers, warm_up_bursts=3)
