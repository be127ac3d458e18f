"""Adds the ranks' partial sums in the plan's order, a bucket at a time.

Each rank gets one slice of every partial sum, adds those, and shares the mean with all ranks.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from stoker._core import MicroPlan
from stoker._job.micro_batches.group import Group

# How much of each partial sum is exchanged at once.
_BUCKET_BYTES = {"cpu": 4 << 20}
_DEVICE_BUCKET_BYTES = 32 << 20
# There gloo's all_gather takes twice as long as an all-to-all of the same bytes.
_SLOW_ALL_GATHER = ("cpu",)

# A flat tensor for each slot, or None where no micro-batch has had one.
Sum = list[Tensor | None]


class _Piece(NamedTuple):
    slot: int
    begin: int
    end: int

    def size(self) -> int:
        return self.end - self.begin


class _Sharing(NamedTuple):
    """A bucket's means on their way to all ranks."""

    work: Any
    targets: Sequence[Tensor] = ()
    arrivals: Sequence[Tensor] = ()

    def finish(self) -> None:
        self.work.wait()
        if self.targets:
            torch._foreach_copy_(list(self.targets), list(self.arrivals))


def add_pairs(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    if targets:
        torch._foreach_add_(list(targets), list(values))


class Exchange:
    """For the slots of one dtype on one device, in one global batch.

    `sums` are this rank's partial sums. `means` has the memory for each slot's result, which may be
    a partial sum's own: each bucket is sent before it is written over.
    """

    def __init__(
        self, sums: Sequence[Sum], means: dict[int, Tensor], plan: MicroPlan, group: Group
    ) -> None:
        self._sums, self._means, self._plan, self._group = sums, means, plan, group
        self._counts = plan.sum_counts()
        model = next(iter(means.values()))
        most = _BUCKET_BYTES.get(model.device.type, _DEVICE_BUCKET_BYTES) // model.element_size()
        widest = max(1, self._width_of(min(most, sum(map(len, means.values())))))
        self._most = widest * group.size
        self._inbox = model.new_empty(widest * sum(self._counts))
        self._packed, self._outbox, self._arrivals = (model.new_empty(self._most) for _ in range(3))

    def run(self) -> None:
        """One bucket's means are shared while the next bucket's slices are collected."""
        levels, sharing = self._plan.levels(), None
        for pieces in _buckets(self._means, self._most):
            rows = self._collect(pieces).unbind()
            for level in levels:
                add_pairs([rows[to] for to, _ in level], [rows[other] for _, other in level])
            rows[0].div_(self._plan.total_weight())
            if sharing is not None:
                sharing.finish()
            sharing = self._share(pieces, rows[0])
        if sharing is not None:
            sharing.finish()

    def _width_of(self, elements: int) -> int:
        return -(-elements // self._group.size)

    def _is_one_run(self, pieces: list[_Piece]) -> bool:
        """Whether the bucket can be sent and received where it lies."""
        return len(pieces) == 1 and pieces[0].size() % self._group.size == 0

    def _collect(self, pieces: list[_Piece]) -> Tensor:
        """This rank's slice of every partial sum, a row for each, in the plan's numbering."""
        group, width = self._group, self._width_of(sum(piece.size() for piece in pieces))
        slices, first = self._inbox[: width * sum(self._counts)].view(-1, width), 0
        for turn in range(max(self._counts)):
            sizes = [width if turn < count else 0 for count in self._counts]
            senders = len(sizes) - sizes.count(0)
            received, first = slices[first : first + senders].view(-1), first + senders
            own = sizes[group.rank]
            sent = self._pack(self._sums[turn], pieces, width) if own else self._packed[:0]
            if senders == group.size:
                dist.all_to_all_single(received, sent, group=group.handle)
            else:
                dist.all_to_all_single(received, sent, sizes, [own] * group.size, group.handle)
        return slices

    def _pack(self, values: Sum, pieces: list[_Piece], width: int) -> Tensor:
        if self._is_one_run(pieces) and (value := values[pieces[0].slot]) is not None:
            return value[pieces[0].begin : pieces[0].end]
        whole = self._packed[: width * self._group.size]
        *places, padding = _split(whole, pieces)
        padding.zero_()
        targets, sources = [], []
        for (slot, begin, end), place in zip(pieces, places, strict=True):
            if (value := values[slot]) is None:
                place.fill_(-0.0)  # Adding it changes no number, whereas -0.0 + 0.0 is 0.0.
            else:
                targets.append(place)
                sources.append(value[begin:end])
        if targets:
            torch._foreach_copy_(targets, sources)
        return whole

    def _share(self, pieces: list[_Piece], mean: Tensor) -> _Sharing:
        targets = [self._means[slot][begin:end] for slot, begin, end in pieces]
        if self._is_one_run(pieces):
            return _Sharing(self._gather(targets[0], mean))
        whole = self._arrivals[: len(mean) * self._group.size]
        return _Sharing(self._gather(whole, mean), targets, _split(whole, pieces)[:-1])

    def _gather(self, whole: Tensor, own: Tensor) -> Any:
        """Starts to fill `whole` with each rank's `own`, which may be changed at once."""
        group, copies = self._group, self._outbox[: len(whole)].view(-1, len(own))
        if whole.device.type not in _SLOW_ALL_GATHER:
            parts = list(whole.view_as(copies))
            return dist.all_gather(parts, copies[0].copy_(own), group=group.handle, async_op=True)
        sent = copies.copy_(own).view(-1)
        return dist.all_to_all_single(whole, sent, group=group.handle, async_op=True)


def _split(whole: Tensor, pieces: list[_Piece]) -> Sequence[Tensor]:
    """Where each piece lies in a packed bucket, and then its padding."""
    sizes = [piece.size() for piece in pieces]
    return whole.split_with_sizes([*sizes, len(whole) - sum(sizes)])


def _buckets(tensors: dict[int, Tensor], most: int) -> Iterator[list[_Piece]]:
    """A large tensor fills buckets alone. All the rest is laid end to end, and cut every `most`."""
    pieces: list[_Piece] = []
    room = most
    for slot, tensor in tensors.items():
        begin = len(tensor) - len(tensor) % most
        yield from ([_Piece(slot, start, start + most)] for start in range(0, begin, most))
        while (size := min(room, len(tensor) - begin)) > 0:
            pieces.append(_Piece(slot, begin, begin + size))
            begin, room = begin + size, room - size
            if room == 0:
                yield pieces
                pieces, room = [], most
    if pieces:
        yield pieces
