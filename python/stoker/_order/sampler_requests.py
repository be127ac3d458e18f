"""The requests of a sampler that must run in Python.

The training loop may steer such a sampler, so it runs no further ahead than under torch's loader.
Where it iterates a list, a copy of the iterator looks further, and the sampler confirms it later.
"""

import contextlib
import copy
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from stoker import _core
from stoker._base.types import Index, Indices
from stoker._order.order import Order
from stoker._order.ranks import ALONE
from stoker._order.requests import Request
from stoker._random.keyed import Keys, PrivateRngs

# How much of a sampler runs on one seed. Users' batches depend on these.
_INDICES_A_SEED = 4096
_BATCHES_A_SEED = 16
# How many of a sampler's latest indices may replace a bad image, beside those of its own batch.
_RECENT_INDICES = 1024

Around = Callable[[], contextlib.AbstractContextManager[None]]

_PLAIN_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())), type(iter(range(0))))


class _Running(threading.local):
    epochs: Iterator[int] | None = None


_running = _Running()


def next_inner_epoch() -> int | None:
    """For a loader's order that a user's sampler wraps: a new epoch each time that it restarts.

    None unless a loader is running a sampler on this thread.
    """
    return None if _running.epochs is None else next(_running.epochs)


class _Items:
    """A sampler's indices or batches, drawn on generators of their own and not the trainer's."""

    def __init__(self, order: Order, keys: Keys, epoch: int, around: Around) -> None:
        self._keys, self._around = keys, around
        self._rngs = PrivateRngs(self._keys_of(0))
        self._inner_epochs = itertools.count(epoch << 24)
        self._are_batches = order.foreign_batches
        self._count = 0
        with self._running():
            self._items: Iterator[Index] = iter(order.foreign)
        # Such an iterator runs none of the user's code, and can be copied.
        self.is_plain = type(self._items) in _PLAIN_ITERATORS or type(order.foreign) is np.ndarray

    def copy(self) -> "_Items":
        twin = copy.copy(self)
        vars(twin).update(_items=copy.copy(self._items))
        return twin

    def take(self, count: int) -> list[Index]:
        if self.is_plain:
            return self._take(count)
        chunk = _BATCHES_A_SEED if self._are_batches else _INDICES_A_SEED
        taken: list[Index] = []
        with self._running():
            while len(taken) < count:
                number, used = divmod(self._count, chunk)
                if number > 0 and used == 0:
                    self._rngs.seed_again(self._keys_of(number))
                wanted = min(count - len(taken), chunk - used)
                part = self._take(wanted)
                self._count += wanted
                taken += part
                if len(part) < wanted:
                    break
        return taken

    def _take(self, count: int) -> list[Index]:
        items = itertools.islice(self._items, count)
        # Some batch samplers refill the list that they have just given out.
        return list(map(list, items) if self._are_batches else items)

    def _keys_of(self, chunk: int) -> Keys:
        return self._keys.map(lambda key: _core.child_key(key, chunk))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        before, _running.epochs = _running.epochs, self._inner_epochs
        try:
            with self._around(), self._rngs:
                yield
        finally:
            _running.epochs = before


class SamplerRequests:
    """Implements `Requests`."""

    def __init__(
        self,
        order: Order,
        walk: _core.Walk,
        keys: Keys,
        lead: int,
        tells_last: bool,
        around: Around,
    ) -> None:
        """`lead` is how many batches torch's loader would draw ahead of the one that is due.

        With `tells_last`, a sampler of unknown length is at least one batch ahead. The sampler
        runs within the context that `around` gives.
        """
        self._items = _Items(order, keys, walk.epoch, around)
        self._order, self._walk = order, walk
        knows_end = lead > 0 or self._items.is_plain or order.is_unsteerable
        self._length = None if knows_end else _length_of(order, walk.offset)
        self._lead = 1 if tells_last and not knows_end and self._length is None else lead
        self._drawn = 0
        self._sampler: Iterator[Request] | None = None
        self._scout: Iterator[Request] | None = None
        self._pool: deque[int] | None = None
        self._has_run_out = False
        self._confirmed: deque[Request] = deque()  # and not popped
        self._guesses: deque[Request] = deque()  # popped, and not confirmed
        self._next_guess: Request | None = None

    def listed_indices(self) -> list[Index] | None:
        """Before `advance`: all of the pass's indices, if they are known already."""
        if not self._items.is_plain:
            return None
        items = self._items.copy().take(2**62)
        return list(itertools.chain(*items)) if self._order.foreign_batches else items

    def limit_substitutes(self, known: list[int]) -> None:
        """Before `advance`: makes each request name its substitutes, out of the sampler's own."""
        self._pool = deque(known[:_RECENT_INDICES], _RECENT_INDICES)

    def advance(self, taken: int) -> int:
        if self._sampler is None:
            if self._items.is_plain:
                self._scout = self._cut(self._items.copy())
            self._sampler = self._cut(self._items)
        due = taken + 1
        # A sampler that has given its whole length is asked once more, to learn of its end.
        allowed = due + max(self._lead, 1 if due == self._length else 0)
        wrong = 0
        while self._drawn < allowed and not self._has_run_out:
            wrong += self._draw()
        return wrong

    def peek(self) -> Request | None:
        if not self._confirmed and self._order.is_unsteerable and not self._has_run_out:
            self._draw()
        if self._confirmed:
            return self._confirmed[0]
        if self._next_guess is None and self._scout is not None and not self._has_run_out:
            self._next_guess = next(self._scout, None)
        return self._next_guess

    def pop(self) -> None:
        if self._confirmed:
            self._confirmed.popleft()
        elif self._next_guess is not None:
            self._guesses.append(self._next_guess)
            self._next_guess = None

    def has_ended(self) -> bool:
        is_confirmed = self._scout is not None and not self._guesses and not self._has_run_out
        if self.peek() is None and is_confirmed:
            self._draw()
        return self._has_run_out and not self._confirmed

    def _draw(self) -> int:
        """Takes one request from the sampler itself, and returns how many guesses it disproves."""
        assert self._sampler is not None
        request = next(self._sampler, None)
        self._drawn += 1
        self._has_run_out = request is None
        if self._guesses and _are_equal(self._guesses[0], request):
            self._guesses.popleft()
            return 0
        wrong = len(self._guesses)
        if self._scout is not None:
            guess, self._next_guess = self._next_guess, None
            if wrong or not _are_equal(guess or next(self._scout, None), request):
                self._scout = None
        self._guesses.clear()
        if request is not None:
            self._confirmed.append(request)
        return wrong

    def _cut(self, items: _Items) -> Iterator[Request]:
        cut = _whole_batches if self._order.foreign_batches else _slices
        requests = cut(self._order, self._walk, items)
        if self._pool is not None:
            requests = _with_substitutes(requests, self._pool.copy())
        return itertools.islice(requests, self._walk.offset, None)


def _length_of(order: Order, skipped: int) -> int | None:
    try:
        with PrivateRngs(Keys.all(0)):  # A sampler may run itself to find its length.
            return len(order) - skipped
    except (TypeError, NotImplementedError):
        return None


def _are_equal(guess: Request | None, request: Request | None) -> bool:
    """Indices that are no integers count as equal only if they are the same objects."""
    if guess is None or request is None or type(guess.indices) is not type(request.indices):
        return False
    if isinstance(guess.indices, list):
        return list(map(id, guess.indices)) == list(map(id, request.indices))
    return bool(
        np.array_equal(guess.indices, request.indices)
        and np.array_equal(guess.valid, request.valid)
        and guess.global_valid == request.global_valid
    )


def _with_substitutes(requests: Iterator[Request], recent: deque[int]) -> Iterator[Request]:
    for request in requests:
        own = request.indices.tolist() if isinstance(request.indices, np.ndarray) else []
        yield request._replace(substitutes=sorted({*recent, *own}))
        recent.extend(own)


def _slices(order: Order, walk: _core.Walk, items: _Items) -> Iterator[Request]:
    """Cuts a sampler's indices as the core cuts its own."""
    rank, ranks = order.share or ALONE
    schedule, shard_ranks = order.schedule(), (order.shard or ALONE).world_size
    span = order.batch_size * shard_ranks
    opening: list[Index] = []
    for offset in itertools.count(0, span):
        batch = items.take(span)
        opening = opening or batch
        first, rows = schedule.slice_of(len(batch))
        if rows == 0:
            return
        stride = shard_ranks if order.interleaved else 1
        places = range(first, first + rows * stride, stride)
        padded = itertools.chain(batch, itertools.cycle(opening))
        keys, key = walk.keys_from((offset + first) * ranks + rank, rows, ranks * stride)
        yield Request(
            compact(list(itertools.islice(padded, places.start, places.stop, stride))),
            keys,
            np.array(places) < len(batch),
            key,
            None if order.share or stride > 1 else len(batch),
            place=(walk.epoch, (offset + first) * ranks + rank),
        )


def _whole_batches(order: Order, walk: _core.Walk, items: _Items) -> Iterator[Request]:
    """Where the loader shards a batch sampler, the ranks take its batches in turn."""
    rank, ranks = order.share or ALONE
    schedule, turns = order.schedule(), (order.shard or ALONE).world_size
    opening: list[list[Index]] = []
    offset = 0
    while group := items.take(turns):
        opening = opening or group
        turn, rows = schedule.slice_of(len(group))
        if rows == 0:
            return
        padded = list(itertools.islice(itertools.chain(group, itertools.cycle(opening)), turns))
        first, batch = offset + sum(map(len, padded[:turn])), padded[turn]
        keys, key = walk.keys_from(first * ranks + rank, len(batch), ranks)
        count = sum(map(len, group))
        valid = np.full(len(batch), turn < len(group))
        yield Request(
            compact(batch),
            keys,
            valid,
            key,
            None if order.share else count,
            place=(walk.epoch, first * ranks + rank),
        )
        offset += count


def compact(indices: list[Index]) -> Indices:
    """An int64 array if all are integers, else the list."""

    def is_integer(index: Index) -> bool:
        return hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0

    if all(type(index) is int or is_integer(index) for index in indices):
        return np.fromiter(indices, np.int64, len(indices))
    return indices
