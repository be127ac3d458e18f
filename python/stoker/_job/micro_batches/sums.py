"""Adds the micro-batches' values in the plan's order, first on each rank and then across them.

Only additions of two numbers and one division are used. Those round alike wherever an element lies
in a tensor, and on every number of threads.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from stoker._core import MicroPlan
from stoker._job.micro_batches.group import Group

# How much of each partial sum is exchanged at once.
_BUCKET_BYTES = {"cpu": 4 << 20}
_DEVICE_BUCKET_BYTES = 32 << 20


class Slot(NamedTuple):
    """A flat tensor that micro-batches may have a value for."""

    size: int
    dtype: torch.dtype
    device: torch.device


# A tensor for each slot, or None where no micro-batch has had one.
Sum = list[Tensor | None]


class _Piece(NamedTuple):
    slot: int
    begin: int
    end: int


def _add(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    if targets:
        torch._foreach_add_(list(targets), list(values))


class Sums:
    """One rank's partial sums for one global batch. It owns the tensors that it is given."""

    def __init__(self, slots: list[Slot], plan: MicroPlan, group: Group) -> None:
        self._slots, self._plan, self._group = slots, plan, group
        self._stack: list[Sum] = []

    def push(self, values: Sum, weight: float, additions: int) -> None:
        if weight != 1:
            for value in values:
                if value is not None:
                    value.mul_(weight)
        for _ in range(additions):
            pairs = list(zip(self._stack.pop(), values, strict=True))
            both = [(a, b) for a, b in pairs if a is not None and b is not None]
            _add([a for a, _ in both], [b for _, b in both])
            values = [b if a is None else a for a, b in pairs]
        self._stack.append(values)

    def filled(self) -> list[bool]:
        """For each slot, whether this rank has a value."""
        places = range(len(self._slots))
        return [any(one[place] is not None for one in self._stack) for place in places]

    def mean(self, filled: Sequence[int]) -> Sum:
        """The mean over all ranks, for each slot that any rank has filled."""
        means: Sum = [None] * len(self._slots)
        kinds: dict[tuple[torch.dtype, torch.device], dict[int, Tensor]] = {}
        for place, slot in enumerate(self._slots):
            if filled[place]:
                means[place] = memory = self._memory_for(place)
                kinds.setdefault((slot.dtype, slot.device), {})[place] = memory
        for targets in kinds.values():
            if self._group.size > 1:
                self._reduce(targets)
            else:
                for total in targets.values():
                    total.div_(self._plan.total_weight())
        self._stack.clear()
        return means

    def _memory_for(self, place: int) -> Tensor:
        """A partial sum's own: each bucket of it is sent before it is written over."""
        for one in self._stack:
            if (value := one[place]) is not None:
                return value
        size, dtype, device = self._slots[place]
        return torch.empty(size, dtype=dtype, device=device)

    def _reduce(self, targets: dict[int, Tensor]) -> None:
        """Each rank gets one slice of every partial sum, adds those, and shares the result."""
        group, plan = self._group, self._plan
        counts, levels = plan.sum_counts(), plan.levels()
        model = next(iter(targets.values()))
        most = _BUCKET_BYTES.get(model.device.type, _DEVICE_BUCKET_BYTES) // model.element_size()
        most = min(most, sum(map(len, targets.values())))
        widest = -(-most // group.size)
        bucket, inbox = model.new_empty(widest * group.size), model.new_empty(widest * sum(counts))
        for pieces in _buckets(targets, most):
            sizes = [piece.end - piece.begin for piece in pieces]
            width = -(-sum(sizes) // group.size)
            whole = bucket[: width * group.size]
            whole[sum(sizes) :].zero_()
            places = whole[: sum(sizes)].split_with_sizes(sizes)
            slices = inbox[: width * sum(counts)].view(-1, width)
            self._exchange(pieces, places, whole, slices, counts)
            rows = slices.unbind()
            for level in levels:
                _add([rows[target] for target, _ in level], [rows[other] for _, other in level])
            rows[0].div_(plan.total_weight())
            dist.all_gather(list(whole.view(group.size, width)), rows[0], group=group.handle)
            means = [targets[slot][begin:end] for slot, begin, end in pieces]
            torch._foreach_copy_(means, places)

    def _exchange(
        self,
        pieces: list[_Piece],
        places: Sequence[Tensor],
        whole: Tensor,
        slices: Tensor,
        counts: list[int],
    ) -> None:
        """Fills `slices` with this rank's slice of every partial sum, in the plan's numbering.

        `places` are where the pieces lie in `whole`, from which they are sent.
        """
        group, width, first = self._group, slices.shape[1], 0
        for turn in range(max(counts)):
            sends = turn < len(self._stack)
            if sends:
                _pack(self._stack[turn], pieces, places)
            sizes = [width if turn < count else 0 for count in counts]
            senders = len(sizes) - sizes.count(0)
            received, first = slices[first : first + senders].view(-1), first + senders
            if senders == group.size:
                dist.all_to_all_single(received, whole, group=group.handle)
            else:
                sent, sent_sizes = (whole, [width]) if sends else (whole[:0], [0])
                dist.all_to_all_single(
                    received, sent, sizes, sent_sizes * group.size, group=group.handle
                )


def _pack(values: Sum, pieces: list[_Piece], places: Sequence[Tensor]) -> None:
    targets, sources = [], []
    for (slot, begin, end), place in zip(pieces, places, strict=True):
        if (value := values[slot]) is None:
            place.fill_(-0.0)  # Adding it changes no number, whereas -0.0 + 0.0 is 0.0.
        else:
            targets.append(place)
            sources.append(value[begin:end])
    if targets:
        torch._foreach_copy_(targets, sources)


def _buckets(tensors: dict[int, Tensor], most: int) -> Iterator[list[_Piece]]:
    """Cuts the tensors, laid end to end, every `most` elements."""
    pieces: list[_Piece] = []
    room = most
    for slot, tensor in tensors.items():
        begin = 0
        while (size := min(room, len(tensor) - begin)) > 0:
            pieces.append(_Piece(slot, begin, begin + size))
            begin, room = begin + size, room - size
            if room == 0:
                yield pieces
                pieces, room = [], most
    if pieces:
        yield pieces
