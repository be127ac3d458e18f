"""How a dataset learns which worker it is in."""

import sys
from dataclasses import dataclass
from typing import Any

from stoker._base.types import Dataset


@dataclass(frozen=True)
class WorkerInfo:
    """The fields of torch's class of that name."""

    id: int
    num_workers: int
    seed: int
    dataset: Dataset


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In one of Stoker's workers, its `id`, `num_workers`, `seed` and `dataset`; else None."""
    return _current


def set_worker_info(info: WorkerInfo) -> None:
    """Tells torch too, if it is imported."""
    global _current
    _current = info
    torch_worker: Any = sys.modules.get("torch.utils.data._utils.worker")
    if torch_worker is not None:
        torch_worker._worker_info = torch_worker.WorkerInfo(**vars(info))  # noqa: SLF001
