"""Adds the micro-batches' values in the plan's order, first on each rank and then across them.

Only additions of two numbers and one division are used. Those round alike wherever an element lies
in a tensor, and on every number of threads.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stoker._core import MicroPlan
from stoker._job.micro_batches.exchange import Exchange, Sum, add_pairs
from stoker._job.micro_batches.group import Group


class Slot(NamedTuple):
    """A flat tensor that micro-batches may have a value for."""

    size: int
    dtype: torch.dtype
    device: torch.device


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
            add_pairs([a for a, _ in both], [b for _, b in both])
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
                Exchange(self._stack, targets, self._plan, self._group).run()
            else:
                for total in targets.values():
                    total.div_(self._plan.total_weight())
        self._stack.clear()
        return means

    def _memory_for(self, place: int) -> Tensor:
        """A partial sum's own, if this rank has one."""
        for one in self._stack:
            if (value := one[place]) is not None:
                return value
        size, dtype, device = self._slots[place]
        return torch.empty(size, dtype=dtype, device=device)
