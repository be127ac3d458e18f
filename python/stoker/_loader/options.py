"""A loader's arguments, as they stand at one moment."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Literal

from stoker._base.arguments import count, warn
from stoker._base.types import CollateFn, Dataset, Sampler, SeededGenerator, WorkerInitFn
from stoker._core import UsageError
from stoker._data.cache import Cache, CacheSize
from stoker._data.sources import is_iterable
from stoker._defer.batch import defers_by_default
from stoker._execute.output import Output
from stoker._order.order import Order, order_of
from stoker._order.ranks import Ranks

if TYPE_CHECKING:
    import torch

Shuffle = bool | Literal["blocks"]

# A few megabytes of photographs: a disk then spends longer reading than seeking.
_BLOCK_SIZE = 16


@dataclass(frozen=True, eq=False)
class Options:
    """A pass keeps those that it began with, since scripts reassign attributes between epochs."""

    dataset: Dataset
    batch_size: int | None
    shuffle: Shuffle
    block_size: int
    drop_last: bool
    sampler: Sampler | None
    batch_sampler: Sampler | None
    generator: SeededGenerator | None
    has_seed: bool
    ranks: Ranks
    framework_ranks: Ranks | None
    """They apply where the user has not divided the loader."""
    num_workers: int
    collate_fn: CollateFn | None
    worker_init_fn: WorkerInitFn | None
    multiprocessing_context: BaseContext | str | None
    persistent_workers: bool
    prefetch_factor: int
    threads: int | None
    output: Output
    pin_memory: bool
    device: "torch.device | str | None"
    on_error: str
    max_bad_share: float | None
    trace: bytes | None
    defer: bool | None
    cache: Cache | None
    """None leaves it to the environment."""
    cache_size: CacheSize

    @property
    def is_batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    @property
    def outer_sampler(self) -> Sampler | None:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def chosen_cache(self) -> Cache:
        return Cache.choose(None, self.cache_size) if self.cache is None else self.cache

    def defers(self) -> bool:
        return defers_by_default() if self.defer is None else self.defer

    def python_collation(self) -> str | None:
        """Why the core cannot stack the samples, if it cannot."""
        data = sys.modules.get("torch.utils.data")
        if not self.is_batched:
            return "With batch_size=None each sample comes alone."
        if self.collate_fn not in (None, getattr(data, "default_collate", None)):
            return "collate_fn is Python code. MixUp and the like are faster in your loop."
        return None

    def undivided_order(self) -> Order:
        """The order as the samplers alone give it."""
        plain = self.unsized_order()
        if is_iterable(self.dataset):
            return replace(plain, foreign=self.dataset, is_stream=True)
        return order_of(self.dataset, self.sampler, self.batch_sampler, plain)

    def unsized_order(self) -> Order:
        """What is known of the order without asking the dataset or the samplers."""
        return Order(
            size=0,
            batch_size=self.batch_size or 1,
            drop_last=self.drop_last,
            shuffle=bool(self.shuffle),
            block_size=self.block_size if self.shuffle == "blocks" else 0,
            sampler=self.outer_sampler,
            generator=self.generator,
            workers=self.num_workers,
        )

    def order(self) -> Order:
        order = self._divided_order()
        # With a seed, which rows are dropped must not depend on the number of ranks.
        return replace(order, pads_first=False) if self.has_seed and order.pads_first else order

    def _divided_order(self) -> Order:
        order = self.undivided_order()
        if order.is_sharded:
            return order
        if self.framework_ranks is not None and not self.ranks.is_chosen and not order.is_stream:
            return order.divided(self.framework_ranks)
        if order.foreign is None:
            return order.divided(self.ranks)
        return replace(order, share=self.ranks.shard())

    def check_divided(self, order: Order) -> None:
        """Before a pass: refuses a shuffled loader in a group that nobody has divided."""
        if self.shuffle and self.sampler is None and not order.is_sharded:
            (
                self.ranks if self.ranks.is_chosen else self.framework_ranks or self.ranks
            ).check_chosen()

    def check(self) -> None:
        """Refuses what torch's loader refuses, and what has no meaning in Stoker's."""
        dataset, generator, iterable = self.dataset, self.generator, is_iterable(self.dataset)
        if isinstance(dataset, (str, bytes)) or not (iterable or hasattr(dataset, "__getitem__")):
            raise UsageError(
                f"{dataset!r:.60} is not a dataset. For a path, use ImageFolder(path) or "
                "Shards(path)."
            )
        if generator is not None and not hasattr(generator, "initial_seed"):
            raise UsageError(
                f"generator must be a torch.Generator, not {generator!r:.60}. Or pass seed."
            )
        for name in ("collate_fn", "worker_init_fn"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise UsageError(f"{name} must be a function, not {function!r:.60}.")
        if self.output.library != "torch" and (self.device is not None or self.pin_memory):
            raise UsageError('device and pin_memory need tensors. Leave out output="numpy".')
        self._check_sampling(iterable)

    def _check_sampling(self, iterable: bool) -> None:
        sampler, batch_sampler = self.sampler, self.batch_sampler
        sampled = self.outer_sampler is not None
        if iterable and (sampled or self.shuffle or self.ranks.divides):
            raise UsageError(
                "An iterable dataset makes its own order, so shuffle, sampler, batch_sampler, "
                "distributed and rank do not apply. Shuffle and shard in its __iter__."
            )
        for name, value in (("sampler", sampler), ("batch_sampler", batch_sampler)):
            if value is not None and not isinstance(value, Iterable):
                raise UsageError(f"{name} must be iterable, and {value!r:.60} is not.")
        if sampler is not None and self.shuffle:
            raise UsageError("sampler decides the order. Leave out shuffle.")
        batching = self.batch_size != 1 or self.shuffle or self.drop_last
        if batch_sampler is not None and (batching or sampler is not None):
            raise UsageError(
                "batch_sampler decides the batches. "
                "Leave out batch_size, shuffle, sampler and drop_last."
            )
        if self.batch_size is None and self.drop_last:
            raise UsageError("With batch_size=None there are no batches. Leave out drop_last.")
        if sampled and self.ranks.divides:
            order = self.undivided_order()
            if order.foreign is not None and order.share is None:
                warn(
                    f"The loader takes the indices of {type(order.foreign).__qualname__} as this "
                    "rank's own, and does not divide them. Give each rank other indices."
                )


def shuffling(shuffle: object, block_size: object) -> tuple[Shuffle, int]:
    """The arguments of those names, checked."""
    if isinstance(shuffle, str) and shuffle == "blocks":
        return "blocks", _BLOCK_SIZE if block_size is None else count("block_size", block_size, 1)
    if shuffle not in (None, False, True):
        raise UsageError(f'shuffle must be True, False or "blocks", not {shuffle!r:.60}.')
    if block_size is not None:
        raise UsageError('block_size applies to shuffle="blocks". Pass that, or leave it out.')
    return bool(shuffle), _BLOCK_SIZE
