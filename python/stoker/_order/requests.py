"""Which samples each batch of a pass holds, and their keys."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.types import Index, Indices
from stoker._order.order import Order
from stoker._order.ranks import ALONE


class Request(NamedTuple):
    indices: Indices
    keys: NDArray[np.uint64]
    valid: NDArray[np.bool_]
    key: int
    """For what is done to the batch as a whole."""
    global_valid: int | None = None
    runs: Sequence[Sequence[int]] = ()
    """Neighbours that this batch and the next few need, to be read at once. Only for speed."""
    substitutes: Sequence[int] = ()
    """If there are any, only these samples may replace a bad image of this batch."""
    place: tuple[int, int] = (0, 0)
    """The epoch, and a number that no other batch of it has on any rank. Neither needs the seed."""


class Requests(Protocol):
    """A pass's requests in order. Each is looked at with `peek`, and then used up with `pop`."""

    def advance(self, taken: int) -> int:
        """The user has had `taken` batches, and asks for another.

        Returns how many of the latest popped requests were guesses that have turned out wrong.
        Those come again as they really are.
        """

    def peek(self) -> Request | None:
        """None at the end, and where the next one may not be known before another `advance`."""

    def pop(self) -> None: ...

    def has_ended(self) -> bool:
        """Whether all requests are popped for certain."""


class ComputedRequests:
    """Those of an order that the core computes, which are known any distance ahead."""

    def __init__(self, order: Order, walk: _core.Walk) -> None:
        self._walk, self._has_slices = walk, not order.interleaved or order.world_size == 1
        first = walk.offset + (order.shard or ALONE).rank
        self._places = itertools.count(first, order.batch_size * order.world_size)
        self._next: Request | None = None

    def advance(self, taken: int) -> int:
        return 0

    def peek(self) -> Request | None:
        if self._next is None and (fields := self._walk.request()) is not None:
            self._next = Request(*fields)._replace(place=(self._walk.epoch, next(self._places)))
            if not self._has_slices:
                self._next = self._next._replace(global_valid=None)
        return self._next

    def pop(self) -> None:
        self._next = None

    def has_ended(self) -> bool:
        return self.peek() is None


def indices_of(requests: Requests) -> Iterator[list[Index]]:
    for taken in itertools.count():
        requests.advance(taken)
        if (request := requests.peek()) is None:
            return
        requests.pop()
        yield request.indices if isinstance(request.indices, list) else request.indices.tolist()
