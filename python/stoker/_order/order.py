"""What a loader's batch_size, shuffle, samplers and ranks amount to."""

import copy
import hashlib
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._order.ranks import Shard, process_group


@dataclass(frozen=True, eq=False)
class Order:
    """An order that the core computes, unless `foreign` is set."""

    size: int
    batch_size: int
    drop_last: bool
    shuffle: bool = False
    # Of a shuffle of blocks; 0 for any other order.
    block_size: int = 0
    weights: Callable[[], NDArray[np.float64]] | None = None
    replacement: bool = True
    # This rank's slice of each global batch.
    shard: Shard | None = None
    remainder: _core.Remainder = _core.Remainder.pad
    # Whether this rank takes every n-th sample instead.
    interleaved: bool = False

    # The user's sampler, or with `foreign_batches` their batch sampler, to be iterated in Python.
    foreign: Any = None
    foreign_batches: bool = False
    # Whether `foreign` is an iterable dataset.
    is_stream: bool = False
    # The rank and world size of a foreign sampler that already gives one rank's indices.
    share: Shard | None = None

    # Where a sampler has them.
    seed: int | None = None
    generator: Any = None

    @property
    def is_sharded(self) -> bool:
        return self.shard is not None or self.share is not None

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.weights is not None or self.foreign is not None

    @property
    def may_vary(self) -> bool:
        """Whether another epoch may bring another order."""
        if self.foreign is None:
            return self.is_random
        if self.share is None:
            return not isinstance(self.foreign, (list, tuple, range, np.ndarray))
        return any(
            hasattr(inner, "set_epoch") and getattr(inner, "shuffle", True)
            for inner in nested_samplers(self.foreign)
        )

    @property
    def is_unsteerable(self) -> bool:
        """Whether `foreign` settles its whole pass as it starts."""
        return torch_class(self.foreign) in ("RandomSampler", "SubsetRandomSampler")

    def batches_from(self, offset: int) -> int:
        """In constant time, which making a schedule of weighted draws does not take."""
        size = None if self.foreign is None else len(self.foreign)
        return replace(self, weights=None).schedule(size).batches_from(offset)

    def schedule(self, size: int | None = None) -> _core.Schedule:
        """A foreign batch sampler's batches count as its samples."""
        return _core.Schedule(
            self.size if size is None else size,
            1 if self.foreign_batches else self.batch_size,
            self.shuffle,
            self.drop_last,
            self.shard,
            self.remainder,
            self.weights() if self.weights else None,
            self.replacement,
            self.block_size,
            self.interleaved,
        )

    def __len__(self) -> int:
        return self.batches_from(0)

    def description(self) -> str:
        """What a saved state must agree on, besides `shuffle`. States hold it: it never changes."""
        if self.foreign is not None:
            ranks = (self.shard or self.share or (0, 1))[1]
            batches = "" if self.foreign_batches else f" in batches of {self.batch_size}"
            return f"{type(self.foreign).__qualname__}{batches} on {ranks} rank(s)"
        if self.weights is not None:
            how = "with" if self.replacement else "without"
            weights = hashlib.sha256(self.weights().data).hexdigest()[:16]
            return f"{self.size} draws {how} replacement by weights {weights}"
        return ""


def order_of(dataset: Any, sampler: Any, batch_sampler: Any, plain: Order) -> Order:
    """`plain` holds the loader's other arguments. Only torch's own classes are done natively."""
    if torch_class(batch_sampler) == "BatchSampler":
        plain = replace(
            plain, batch_size=batch_sampler.batch_size, drop_last=bool(batch_sampler.drop_last)
        )
        sampler, batch_sampler = batch_sampler.sampler, None
    if batch_sampler is not None:
        return _foreign(
            replace(plain, foreign_batches=True, drop_last=False, block_size=0), batch_sampler
        )
    if sampler is None:
        return replace(plain, size=len(dataset))

    kind, plain = torch_class(sampler), replace(plain, shuffle=False, block_size=0)
    if kind == "WeightedRandomSampler":
        return replace(
            plain,
            size=sampler.num_samples,
            weights=lambda: np.ascontiguousarray(sampler.weights.detach().cpu().double().numpy()),
            replacement=sampler.replacement,
            generator=sampler.generator,
        )
    if kind == "DistributedSampler":
        return replace(
            plain,
            size=len(sampler.dataset),
            shuffle=bool(sampler.shuffle),
            shard=(sampler.rank, sampler.num_replicas),
            remainder=_core.Remainder.trim if sampler.drop_last else _core.Remainder.pad,
            interleaved=not sampler.shuffle,
            seed=sampler.seed % 2**64,
        )
    if kind == "SequentialSampler":
        return replace(plain, size=len(sampler))
    if kind == "RandomSampler" and not sampler.replacement:
        size = len(sampler.data_source)
        if sampler.num_samples == size:
            return replace(plain, size=size, shuffle=True, generator=sampler.generator)
    if kind in ("RandomSampler", "SubsetRandomSampler") and sampler.generator is not None:
        # No state holds a generator's progress, so it only gives the seed.
        plain, sampler = replace(plain, generator=sampler.generator), copy.copy(sampler)
        sampler.generator = None
    return _foreign(plain, sampler)


def nested_samplers(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps, the outermost first."""
    found: list[Any] = []
    while sampler is not None and all(sampler is not seen for seen in found):
        found.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    return found


def _foreign(plain: Order, sampler: Any) -> Order:
    for inner in nested_samplers(sampler):
        if share := _share_of(inner):
            own: Any = getattr(inner, "seed", None)
            seed = operator.index(own) % 2**64 if hasattr(own, "__index__") else None
            return replace(plain, foreign=sampler, share=share, seed=seed)
    return replace(plain, foreign=sampler)


def _share_of(sampler: Any) -> Shard | None:
    """Distributed samplers share no base class, but they do keep their rank or the world size."""

    def number(*names: str) -> int | None:
        values: Iterator[Any] = (
            getattr(sampler, prefix + name, None) for name in names for prefix in ("", "_")
        )
        return next(
            (operator.index(value) for value in values if hasattr(value, "__index__")), None
        )

    rank = number("rank", "global_rank", "process_index")
    size = number("num_replicas", "world_size", "num_processes")
    if rank is None and size is None:
        return None
    group = process_group() or (0, 1)
    rank = group[0] if rank is None else max(rank, 0)
    return rank, max(group[1] if size is None else size, rank + 1)


def torch_class(value: Any) -> str | None:
    """The name of one of torch.utils.data's own classes, but not of a subclass."""
    data = sys.modules.get("torch.utils.data")
    name = type(value).__name__
    return name if data is not None and getattr(data, name, None) is type(value) else None
