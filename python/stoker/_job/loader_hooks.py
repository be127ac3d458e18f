"""Tells observers of every batch that torch's loaders and Stoker's hand out.

torch's classes are wrapped only when the first observer comes.
"""

import sys
import weakref
from collections import deque
from functools import cache, wraps
from typing import Any

from stoker._loader.iterator import Batches
from stoker._loader.observers import Observer, observers, tell

__all__ = ["Observer", "add_observer", "loader_of"]


def add_observer(observer: Observer) -> None:
    """Covers torch's loaders if torch has been imported."""
    if "torch" in sys.modules:
        _wrap_torch()
    observers.append(observer)


def loader_of(iterator: object) -> Any:
    """None for an iterator of torch's that is older than the first observer."""
    if isinstance(iterator, Batches):
        return iterator.loader
    reference = getattr(iterator, "_stoker_loader", None)
    return None if reference is None else reference()


@cache
def _wrap_torch() -> None:
    """Workers run ahead, so the indices wait in a queue for their batch."""
    from torch.utils.data import IterableDataset, dataloader

    base: Any = dataloader._BaseDataLoaderIter  # noqa: SLF001
    initialize, reset, next_index, fetch = (
        base.__init__,
        base._reset,  # noqa: SLF001
        base._next_index,  # noqa: SLF001
        base.__next__,
    )

    @wraps(initialize)
    def initialize_and_note(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        # A loader with persistent workers owns its iterator, and a cycle would delay their end.
        # Any other may be a temporary, as in `for batch in DataLoader(...)`.
        persistent = getattr(loader, "persistent_workers", False)
        self._stoker_loader = weakref.ref(loader) if persistent else lambda: loader
        in_order = getattr(loader, "in_order", True) or loader.num_workers == 0
        if in_order and not isinstance(loader.dataset, IterableDataset):
            self._stoker_indices = deque()
        tell("starting", self)
        initialize(self, loader, *args, **kwargs)

    @wraps(reset)
    def reset_and_forget(self: Any, *args: Any, **kwargs: Any) -> None:
        getattr(self, "_stoker_indices", []).clear()
        tell("starting", self)
        reset(self, *args, **kwargs)

    @wraps(next_index)
    def next_index_noted(self: Any) -> Any:
        index = next_index(self)
        if hasattr(self, "_stoker_indices"):
            # Some batch samplers refill the list that they have just given out.
            self._stoker_indices.append(index.copy() if type(index) is list else index)
        return index

    @wraps(fetch)
    def observed(self: Any) -> Any:
        waiting = getattr(self, "_stoker_indices", None)
        tell("before", self)
        try:
            batch = fetch(self)
        except BaseException as error:
            tell("failed", self, error)
            raise
        finally:
            indices = waiting.popleft() if waiting else None
        tell("after", self, batch, indices)
        return batch

    base.__init__, base._reset = initialize_and_note, reset_and_forget  # noqa: SLF001
    base._next_index, base.__next__ = next_index_noted, observed  # noqa: SLF001
