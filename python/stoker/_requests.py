"""Which samples each batch of a pass holds, and their keys."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._order import Order
from stoker._rng import KeyedRngs

# How much of a foreign sampler runs on one seed. Users' batches depend on these.
_INDICES_A_SEED = 4096
_BATCHES_A_SEED = 16


class Request(NamedTuple):
    indices: Any
    """An int64 array; or a list, where a foreign sampler gives something else than integers."""
    keys: NDArray[np.uint64]
    valid: NDArray[np.bool_]
    key: int
    """For what is done to the batch as a whole."""
    global_valid: int | None = None
    runs: Sequence[Sequence[int]] = ()
    """Neighbours that this batch and the next few need, to be read at once. Only for speed."""


def counting_schedule(sharded: bool) -> _core.Schedule:
    """For an epoch whose length only running it shows. Its offsets count batches."""
    return _core.Schedule(2**62, 1, shard=(0, 1) if sharded else None)


def requests_of(order: Order, walk: _core.Walk) -> Iterator[Request]:
    if order.foreign is None:
        return (Request(*fields) for fields in iter(walk.request, None))
    cut = _whole_batches if order.foreign_batches else _slices
    return itertools.islice(cut(order, walk), walk.offset, None)


def _slices(order: Order, walk: _core.Walk) -> Iterator[Request]:
    """Cuts a sampler's indices as the core cuts its own."""
    rank, ranks = order.share or (0, 1)
    schedule, span = order.schedule(), order.batch_size * (order.shard or (0, 1))[1]
    items = _seeded(order.foreign, walk.sampler_key, _INDICES_A_SEED)
    opening: list[Any] = []
    for offset in itertools.count(0, span):
        batch = list(itertools.islice(items, span))
        opening = opening or batch
        first, rows = schedule.slice_of(len(batch))
        if rows == 0:
            return
        padded = itertools.chain(batch, itertools.cycle(opening))
        keys, key = walk.keys_from((offset + first) * ranks + rank, rows, ranks)
        yield Request(
            _compact(list(itertools.islice(padded, first, first + rows))),
            keys,
            np.arange(first, first + rows) < len(batch),
            key,
            None if order.share else len(batch),
        )


def _whole_batches(order: Order, walk: _core.Walk) -> Iterator[Request]:
    """Where the loader shards a batch sampler, the ranks take its batches in turn."""
    rank, ranks = order.share or (0, 1)
    schedule, turns = order.schedule(), (order.shard or (0, 1))[1]
    batches = _seeded(order.foreign, walk.sampler_key, _BATCHES_A_SEED, copy=True)
    opening: list[list[Any]] = []
    offset = 0
    while group := list(itertools.islice(batches, turns)):
        opening = opening or group
        turn, rows = schedule.slice_of(len(group))
        if rows == 0:
            return
        padded = list(itertools.islice(itertools.chain(group, itertools.cycle(opening)), turns))
        first, batch = offset + sum(map(len, padded[:turn])), padded[turn]
        keys, key = walk.keys_from(first * ranks + rank, len(batch), ranks)
        count = sum(map(len, group))
        valid = np.full(len(batch), turn < len(group))
        yield Request(_compact(batch), keys, valid, key, None if order.share else count)
        offset += count


def _seeded(sampler: Any, key: int, chunk: int, copy: bool = False) -> Iterator[Any]:
    """Runs a sampler on generators seeded from the epoch's key, and not on the trainer's."""
    items = None
    for number in itertools.count():
        with KeyedRngs() as seed:
            seed(_core.child_key(key, number))
            if items is None:
                # Some batch samplers refill the list that they have just given out.
                items = map(list, sampler) if copy else iter(sampler)
            taken = list(itertools.islice(items, chunk))
        yield from taken
        if len(taken) < chunk:
            return


def _compact(indices: list[Any]) -> Any:
    def is_integer(index: Any) -> bool:
        return hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0

    if all(type(index) is int or is_integer(index) for index in indices):
        return np.fromiter(indices, np.int64, len(indices))
    return indices
