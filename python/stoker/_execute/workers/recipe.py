"""What it takes to make a loader's batches in any process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker._random.keyed import Keys


@dataclass(frozen=True)
class Recipe:
    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    worker_init_fn: Callable[[int], None] | None
    batched: bool
    output: str
    prefetch: int
    threads: int
    """For the native steps of one process."""
    processes: int
    """That share the memory for reading ahead."""
    substitutes: bytes | None
    """What may replace a bad image, as the core takes it. None if nothing may."""
    trace: bytes | None
    """The trainer's file, which workers add to."""
    pillow: int | None
    """The release whose arithmetic native steps follow; None for the installed one."""
    keys_rows: bool
    """Whether the draws of `__getitems__` for a sample must not depend on its batch."""


class StreamPlan(NamedTuple):
    """A pass over an iterable dataset."""

    keys: Keys
    init_keys: Keys
    """For `worker_init_fn`. A persistent worker's are the first epoch's, whenever it starts."""
    epoch: int
    batch_size: int | None
    drop_last: bool
