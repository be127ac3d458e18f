"""Remembers where in its run each batch of a loader stands."""

import itertools
import weakref
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch.utils.data import DistributedSampler
from torch.utils.weak import WeakIdKeyDictionary

from stoker._core import UsageError
from stoker._job.loader_hooks import Observer, add_observer, loader_of
from stoker._job.micro_batches.rows import arrays_in
from stoker._loader.info import Place
from stoker._loader.iterator import Batches
from stoker._order.ranks import Shard

# A batch is recognized by any of its first tensors.
_MOST_TENSORS = 16


@dataclass
class _Pass:
    delivered: int = 0
    used: int = 0
    """The number of the latest batch that was cut."""
    recognized: int = 0
    """How often a batch was known by its tensors."""
    rows: set[int] = field(default_factory=set)
    """Of the batches that were fetched with gradients on, and so may be meant for training."""


@dataclass
class Delivered:
    place: Place
    source: _Pass
    number: int
    """Counted from 1 within its pass."""
    is_interleaved: bool
    """Whether it is from torch's loader with a DistributedSampler."""
    has_gradients_on: bool
    is_fresh: bool = True
    """Until the next loop over micro-batches begins."""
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
        self._latest: weakref.WeakKeyDictionary[Any, Delivered] = weakref.WeakKeyDictionary()
        # The sizes of batches that a script may have converted and kept past the end of their pass.
        self.unrecognized_rows: set[int] = set()

    def after(self, iterator: object, batch: object, indices: object) -> None:
        is_own = isinstance(iterator, Batches)
        place = iterator.place() if isinstance(iterator, Batches) else _share_of(iterator, indices)
        if place is None:
            return
        before = self._latest.pop(iterator, None)
        source = _Pass() if before is None else before.source
        source.delivered += 1
        delivered = Delivered(place, source, source.delivered, not is_own, torch.is_grad_enabled())
        self._latest[iterator] = delivered
        if delivered.has_gradients_on and is_own:
            source.rows.add(place.rows)
        for tensor in itertools.islice(arrays_in(batch), _MOST_TENSORS):
            self._by_tensor[tensor] = delivered

    def failed(self, iterator: object, error: BaseException) -> None:
        last = self._latest.pop(iterator, None) if isinstance(error, StopIteration) else None
        if last is not None and last.source.recognized == 0:
            self.unrecognized_rows |= last.source.rows

    def begin_loop(self) -> None:
        for delivered in self._latest.values():
            delivered.is_fresh = False

    def of(self, batch: object) -> Delivered | None:
        """For a batch that still has one of the loader's own tensors."""
        tensors = itertools.islice(arrays_in(batch), _MOST_TENSORS)
        found: list[Delivered] = [one for one in map(self._by_tensor.get, tensors) if one]
        if len({(one.place.rows, one.place.padding) for one in found}) > 1:
            raise UsageError(
                "The batch joins tensors of loaders whose batches have other sizes or other "
                "padding. Give them one batch_size, and drop_last=True."
            )
        for one in found:
            one.source.recognized += 1
        return found[0] if found else None

    def latest(self) -> list[Delivered]:
        """The last batch of each pass that goes on, the newest first."""
        return list(self._latest.values())[::-1]


def _share_of(iterator: object, indices: object) -> Place | None:
    """For an iterator of torch's whose DistributedSampler divides the samples."""
    loader = loader_of(iterator)
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not isinstance(sampler, DistributedSampler) or sampler.num_replicas == 1:
        return None
    rows = len(indices) if isinstance(indices, list) else loader.batch_size
    return Place(0, rows, 0, Shard(sampler.rank, sampler.num_replicas), False, 0)


@cache
def places() -> Places:
    """From its first call on, it knows every batch."""
    add_observer(known := Places())
    return known
