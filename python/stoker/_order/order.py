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
from stoker._base.types import Dataset, Sampler, SeededGenerator
from stoker._order.ranks import ALONE, Ranks, Shard, process_group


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
    # Whether drop_last keeps a global batch that padding makes whole, as with a DistributedSampler.
    pads_first: bool = False

    # The user's sampler, or with `foreign_batches` their batch sampler, to be iterated in Python.
    foreign: Any = None
    foreign_batches: bool = False
    # Whether `foreign` is an iterable dataset.
    is_stream: bool = False
    # The rank and world size of a foreign sampler that already gives one rank's indices.
    share: Shard | None = None

    # The loader's batch sampler or else its sampler, as the user gave it.
    sampler: Sampler | None = None
    # The seed of a sampler that has a rank.
    seed: int | None = None
    # The sampler's or else the loader's.
    generator: SeededGenerator | None = None
    # The loader's num_workers, on which the order of an iterable dataset depends.
    workers: int = 0

    @property
    def is_sharded(self) -> bool:
        return self.shard is not None or self.share is not None

    @property
    def world_size(self) -> int:
        """Among how many ranks the loader or its sampler divides the samples."""
        return (self.shard or self.share or ALONE).world_size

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

    def divided(self, ranks: Ranks) -> "Order":
        """One rank's share of an order that is not sharded yet."""
        if (shard := ranks.shard()) is None:
            return self
        order = self
        if ranks.split_batches:
            if order.foreign_batches or order.batch_size % shard.world_size != 0:
                raise _core.UsageError(
                    f"split_batches needs a batch_size that is a multiple of the "
                    f"{shard.world_size} ranks, and no batch_sampler. Change the loader, or turn "
                    "split_batches off."
                )
            order = replace(order, batch_size=order.batch_size // shard.world_size)
        if ranks.shuffle and not order.is_random:
            order = replace(order, shuffle=True)
        remainder = _core.Remainder.pad if ranks.pad else _core.Remainder.uneven
        if ranks.pad and ranks.fill and not order.may_vary:
            remainder = _core.Remainder.fill
        is_drawn = order.shuffle or order.weights is not None or order.foreign_batches
        interleaved = ranks.as_sampler and not is_drawn and not ranks.shuffle
        return replace(
            order,
            shard=shard,
            remainder=remainder,
            interleaved=interleaved,
            pads_first=ranks.as_sampler,
        )

    def walk_schedule(self) -> _core.Schedule:
        """Where Python code makes the order, its end shows only when it comes, and offsets count
        batches."""
        if self.foreign is None:
            return self.schedule()
        return _core.Schedule(2**62, 1, shard=ALONE if self.is_sharded else None)

    def batches_left(self, delivered: int) -> int | None:
        """After so much of the epoch, counted as a state counts it. None if that is unknown."""
        if self.foreign is None:
            return self._batches_from(delivered)
        try:
            return max(0, len(self) - delivered)
        except TypeError:
            return None

    def _batches_from(self, offset: int) -> int:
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
            self.interleaved or self.pads_first,
        )

    def __len__(self) -> int:
        return self._batches_from(0)

    def description(self) -> str:
        """What a saved state must agree on, besides `shuffle`. States hold it: it never changes."""
        if self.foreign is not None:
            batches = "" if self.foreign_batches else f" in batches of {self.batch_size}"
            workers = f" from {max(1, self.workers)} worker(s)" if self.is_stream else ""
            name = type(self.foreign).__qualname__
            return f"{name}{batches} on {self.world_size} rank(s){workers}"
        if self.weights is not None:
            how = "with" if self.replacement else "without"
            weights = hashlib.sha256(self.weights().data).hexdigest()[:16]
            return f"{self.size} draws {how} replacement by weights {weights}"
        return ""


def order_of(dataset: Dataset, sampler: Any, batch_sampler: Any, plain: Order) -> Order:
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
            generator=sampler.generator or plain.generator,
        )
    if kind == "DistributedSampler":
        return replace(
            plain,
            size=len(sampler.dataset),
            shuffle=bool(sampler.shuffle),
            shard=Shard(sampler.rank, sampler.num_replicas),
            remainder=_core.Remainder.trim if sampler.drop_last else _core.Remainder.pad,
            interleaved=not sampler.shuffle,
            pads_first=True,
            seed=sampler.seed % 2**64,
        )
    if kind == "SequentialSampler":
        return replace(plain, size=len(sampler))
    if kind == "RandomSampler" and not sampler.replacement:
        size = len(sampler.data_source)
        if sampler.num_samples == size:
            return replace(
                plain, size=size, shuffle=True, generator=sampler.generator or plain.generator
            )
    if kind in ("RandomSampler", "SubsetRandomSampler") and sampler.generator is not None:
        # No state holds a generator's progress, so it only gives the seed.
        plain, sampler = replace(plain, generator=sampler.generator), copy.copy(sampler)
        sampler.generator = None
    return _foreign(plain, sampler)


def nested_samplers(sampler: object) -> list[Any]:
    """A sampler and those that it wraps, the outermost first."""
    found: list[Any] = []
    while sampler is not None and all(sampler is not seen for seen in found):
        found.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    return found


def _foreign(plain: Order, sampler: object) -> Order:
    for inner in nested_samplers(sampler):
        if share := _share_of(inner):
            own: Any = getattr(inner, "seed", None)
            seed = operator.index(own) % 2**64 if hasattr(own, "__index__") else None
            return replace(plain, foreign=sampler, share=share, seed=seed)
    return replace(plain, foreign=sampler)


def _share_of(sampler: object) -> Shard | None:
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
    group = process_group() or ALONE
    rank = group.rank if rank is None else max(rank, 0)
    return Shard(rank, max(group.world_size if size is None else size, rank + 1))


def torch_class(value: object) -> str | None:
    """The name of one of torch.utils.data's own classes, but not of a subclass."""
    data = sys.modules.get("torch.utils.data")
    name = type(value).__name__
    return name if data is not None and getattr(data, name, None) is type(value) else None
