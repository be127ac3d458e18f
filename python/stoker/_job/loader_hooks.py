"""Tells observers of every batch that torch's loaders and Stoker's hand out.

Nothing is wrapped until the first observer comes. An observer must raise nothing, and keep neither
the batch nor the iterator.
"""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from stoker._loader.iterator import Batches


class Observer:
    """Its methods run in the thread that calls `next`. `loader_of` takes the iterator."""

    def before(self, iterator: Any) -> None:
        """One call of `after` or `failed` follows."""

    def after(self, iterator: Any, batch: Any, indices: Any) -> None:
        """`indices` is what the sampler gave for this batch, or None if that is unknown."""

    def failed(self, iterator: Any, error: BaseException) -> None:
        """At the end of a pass, `error` is a StopIteration."""


_observers: list[Observer] = []


def add_observer(observer: Observer) -> None:
    """Covers torch's loaders if torch has been imported."""
    _wrap_stoker()
    if "torch" in sys.modules:
        _wrap_torch()
    _observers.append(observer)


def loader_of(iterator: Any) -> Any:
    """None for an iterator of torch's that is older than the first observer."""
    if isinstance(iterator, Batches):
        return iterator._loader
    reference = getattr(iterator, "_stoker_loader", None)
    return None if reference is None else reference()


def _tell(event: str, *details: Any) -> None:
    for observer in _observers:
        getattr(observer, event)(*details)


def _observe(iterator: Any, fetch: Callable[[Any], Any]) -> Any:
    _tell("before", iterator)
    try:
        return fetch(iterator)
    except BaseException as error:
        _tell("failed", iterator, error)
        raise


@cache
def _wrap_stoker() -> None:
    deliver = Batches._deliver

    @wraps(deliver)
    def observed(self: Batches) -> Any:
        delivery = _observe(self, deliver)
        if delivery is None:
            _tell("failed", self, StopIteration())
        else:
            _tell("after", self, delivery.batch, getattr(delivery.request, "indices", None))
        return delivery

    Batches._deliver = observed  # type: ignore[method-assign]


@cache
def _wrap_torch() -> None:
    """Workers run ahead, so the indices wait in a queue for their batch."""
    from torch.utils.data import IterableDataset, dataloader

    base: Any = dataloader._BaseDataLoaderIter
    initialize, reset, next_index, fetch = (
        base.__init__,
        base._reset,
        base._next_index,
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
        initialize(self, loader, *args, **kwargs)

    @wraps(reset)
    def reset_and_forget(self: Any, *args: Any, **kwargs: Any) -> None:
        getattr(self, "_stoker_indices", []).clear()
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
        try:
            batch = _observe(self, fetch)
        finally:
            indices = waiting.popleft() if waiting else None
        _tell("after", self, batch, indices)
        return batch

    base.__init__, base._reset = initialize_and_note, reset_and_forget
    base._next_index, base.__next__ = next_index_noted, observed
