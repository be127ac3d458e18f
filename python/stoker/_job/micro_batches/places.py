"""Remembers where in its run each batch of Stoker's loaders stands."""

import itertools
import weakref
from dataclasses import dataclass
from functools import cache

from torch.utils.weak import WeakIdKeyDictionary

from stoker._core import UsageError
from stoker._job.micro_batches.rows import arrays_in
from stoker._loader.info import Place
from stoker._loader.iterator import Batches
from stoker._loader.observers import Observer, observers

# A batch is recognized by any of its first tensors.
_MOST_TENSORS = 16


@dataclass
class _Pass:
    delivered: int = 0
    used: int = 0
    """The number of the latest batch that was cut."""


@dataclass
class Delivered:
    place: Place
    source: _Pass
    number: int
    """Counted from 1 within its pass."""
    uses: int = 0

    def use(self) -> int:
        """How often the batch has been cut before."""
        self.source.used = max(self.source.used, self.number)
        self.uses += 1
        return self.uses - 1


class Places(Observer):
    """It keeps no batch and no iterator alive."""

    def __init__(self) -> None:
        self._by_tensor = WeakIdKeyDictionary()
        # Of each pass that goes on. The pass that has delivered last is the last.
        self._latest: weakref.WeakKeyDictionary[Batches, Delivered] = weakref.WeakKeyDictionary()

    def after(self, iterator: object, batch: object, indices: object) -> None:
        if not isinstance(iterator, Batches) or (place := iterator.place()) is None:
            return
        before = self._latest.pop(iterator, None)
        source = _Pass() if before is None else before.source
        source.delivered += 1
        delivered = self._latest[iterator] = Delivered(place, source, source.delivered)
        for tensor in itertools.islice(arrays_in(batch), _MOST_TENSORS):
            self._by_tensor[tensor] = delivered

    def failed(self, iterator: object, error: BaseException) -> None:
        if isinstance(iterator, Batches) and isinstance(error, StopIteration):
            self._latest.pop(iterator, None)

    def of(self, batch: object) -> Delivered | None:
        """For a batch that still has one of the loader's own tensors."""
        tensors = itertools.islice(arrays_in(batch), _MOST_TENSORS)
        found: list[Delivered] = [one for one in map(self._by_tensor.get, tensors) if one]
        if len({(one.place.rows, one.place.padding) for one in found}) > 1:
            raise UsageError(
                "The batch joins tensors of loaders whose batches have other sizes or other "
                "padding. Give them one batch_size, and drop_last=True."
            )
        return found[0] if found else None

    def latest(self) -> Delivered | None:
        """The batch from which a script has most likely made new tensors, as by moving them."""
        passes = [reference() for reference in self._latest.keyrefs()]
        return next((self._latest.get(one) for one in reversed(passes) if one is not None), None)


@cache
def places() -> Places:
    """From its first call on, it knows every batch."""
    observers.append(known := Places())
    return known
