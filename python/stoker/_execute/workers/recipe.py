"""What it takes to make a loader's batches in any process."""

from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import NamedTuple

from stoker._base.types import CollateFn, Dataset, WorkerInitFn
from stoker._defer.batch import Deferral
from stoker._random.keyed import Keys


@dataclass(frozen=True, eq=False)
class Recipe:
    dataset: Dataset
    collate_fn: CollateFn | None
    worker_init_fn: WorkerInitFn | None
    batched: bool
    output: str
    workers: int
    context: BaseContext | str | None
    persistent: bool
    prefetch: int
    threads: int
    """For the native steps of one process."""
    substitutes: bytes | None
    """What may replace a bad image, as the core takes it. None if nothing may."""
    trace: bytes | None
    """The trainer's file, which workers add to."""
    pillow: int | None
    """The release whose arithmetic native steps follow; None for the installed one."""
    keys_rows: bool
    """Whether the loader has an explicit seed, from which alone a sample's draws must follow."""
    loader: int
    """Tells the loaders of one process apart."""
    deferral: Deferral

    def __eq__(self, other: object) -> bool:
        """Datasets may be large lists, or arrays that cannot be compared."""
        if not isinstance(other, Recipe) or other.dataset is not self.dataset:
            return False
        return vars(other) | {"dataset": None} == vars(self) | {"dataset": None}


class StreamPlan(NamedTuple):
    """A pass over an iterable dataset."""

    keys: Keys
    init_keys: Keys
    """For `worker_init_fn`. A persistent worker's are the first epoch's, whenever it starts."""
    epoch: int
    batch_size: int | None
    drop_last: bool
