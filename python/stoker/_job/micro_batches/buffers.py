"""Has every micro-batch start from the same buffers, and combines what they leave there."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stoker._core import UsageError
from stoker._job.ledger.device import bytes_of
from stoker._job.ledger.values import Values
from stoker._job.micro_batches.group import Group
from stoker._job.micro_batches.sums import Slot

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
# A fingerprint that is sent is below this, and a rank whose micro-batches disagree sends this.
_CONFLICT = 2**62


class _Buffer(NamedTuple):
    """A module may replace its tensor."""

    name: str
    module: nn.Module
    key: str

    def tensor(self) -> Tensor:
        tensor: Tensor = getattr(self.module, self.key)
        return tensor.detach()

    def is_statistic(self) -> bool:
        return self.key in _STATISTICS and bool(getattr(self.module, "track_running_stats", False))


def _saved_buffers(model: nn.Module) -> Iterator[_Buffer]:
    """A buffer that no state_dict() holds is a cache, which its module keeps in order."""
    for prefix, module in model.named_modules():
        for key, tensor in module._buffers.items():  # noqa: SLF001
            if tensor is not None and key not in module._non_persistent_buffers_set:  # noqa: SLF001
                yield _Buffer(f"{prefix}.{key}".removeprefix("."), module, key)


class _Statistics:
    """The running statistics of one dtype on one device. They move by the mean of their changes."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = [tensor.view(-1) for tensor in tensors]
        self._sizes = [len(tensor) for tensor in self._tensors]
        self._start = torch.cat(self._tensors)
        self._starts = self._start.split_with_sizes(self._sizes)
        dtype = torch.promote_types(self._start.dtype, torch.float32)
        self.slot = Slot(len(self._start), dtype, self._start.device)

    def take(self) -> Tensor:
        now = torch.cat(self._tensors)
        self.restore()
        if not now.is_floating_point():
            return (now - self._start).to(self.slot.dtype)
        # A variance that has overflowed stays infinite, and does not become NaN.
        return torch.where(now == self._start, 0, now.to(self.slot.dtype) - self._start)

    def restore(self) -> None:
        torch._foreach_copy_(self._tensors, self._starts)

    def put(self, change: Tensor) -> None:
        if not self._start.is_floating_point():
            change = change.round().to(self._start.dtype)
        moved = (self._start + change).to(self._start.dtype)
        torch._foreach_copy_(self._tensors, moved.split_with_sizes(self._sizes))


class _Other:
    """Any other buffer. All micro-batches that change it must leave it the same value, as those of
    spectral normalization do, because nothing tells how two values would combine."""

    def __init__(self, buffer: _Buffer) -> None:
        self.buffer = buffer
        self._own: Tensor = getattr(buffer.module, buffer.key)
        self.start = self._own.detach().clone()
        self._result: Tensor | None = None
        self._fingerprint = 0

    def take(self) -> None:
        now = self.buffer.tensor()
        if (now.shape, now.dtype) != (self.start.shape, self.start.dtype):
            raise UsageError(
                f"A micro-batch has given the buffer {self.buffer.name} another shape or dtype. If "
                "it is a cache, register it with persistent=False."
            )
        fingerprint = Values.of([now]).result()[0] % (_CONFLICT - 1) + 1
        if self._result is None:
            self._result, self._fingerprint = now.clone(), fingerprint
        elif fingerprint != self._fingerprint:
            self._fingerprint = _CONFLICT
        self.restore()

    def restore(self) -> None:
        """A replaced tensor may be shared, as with the micro-batch, so it is not written to."""
        setattr(self.buffer.module, self.buffer.key, self._own)
        self._own.detach().copy_(self.start)

    def claims(self, rank: int) -> list[int]:
        """Their maxima over the ranks give the largest and least fingerprint, and a writer."""
        if self._result is None:
            return [0, -_CONFLICT, -1]
        return [self._fingerprint, -self._fingerprint, rank]

    def put(self, claims: list[int], group: Group) -> None:
        largest, least, rank = claims[0], -claims[1], claims[2]
        if rank < 0:
            return
        if largest != least or largest == _CONFLICT:
            raise UsageError(
                f"The micro-batches leave other values in the buffer {self.buffer.name}, and "
                "MicroBatches can combine only the running statistics of normalization layers. "
                "Update that buffer after the loop, from values that all ranks share."
            )
        if self._result is not None:
            self.buffer.tensor().copy_(self._result)
        group.broadcast(self.buffer.tensor(), rank)


class Buffers:
    """For one global batch."""

    def __init__(self, model: nn.Module) -> None:
        kinds: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}
        self._others: list[_Other] = []
        for buffer in _saved_buffers(model):
            if not buffer.is_statistic():
                self._others.append(_Other(buffer))
            else:
                tensor = buffer.tensor()
                kinds.setdefault((tensor.dtype, tensor.device), []).append(tensor)
        self._statistics = [_Statistics(tensors) for tensors in kinds.values()]
        self.slots = [statistics.slot for statistics in self._statistics]

    def take(self) -> list[Tensor]:
        """Returns how one micro-batch has changed the statistics, and undoes all of its changes."""
        changed = _differ([(other.buffer.tensor(), other.start) for other in self._others])
        for other, has_changed in zip(self._others, changed, strict=True):
            if has_changed:
                other.take()
        return [statistics.take() for statistics in self._statistics]

    def restore(self) -> None:
        for statistics in self._statistics:
            statistics.restore()
        for other in self._others:
            other.restore()

    def claims(self, rank: int) -> list[int]:
        """What `put` needs of this rank: it takes the largest of all ranks' numbers."""
        return [number for other in self._others for number in other.claims(rank)]

    def put(self, changes: list[Tensor | None], claims: list[int], group: Group) -> None:
        for place, other in enumerate(self._others):
            other.put(claims[3 * place : 3 * place + 3], group)
        for statistics, change in zip(self._statistics, changes, strict=True):
            if change is not None:
                statistics.put(change)


def _differ(pairs: list[tuple[Tensor, Tensor]]) -> list[bool]:
    """By their bytes, since a write through `.data` leaves no other sign."""

    def answer(now: Tensor, start: Tensor) -> Tensor | bool:
        if (now.shape, now.dtype) != (start.shape, start.dtype):
            return True
        ours, theirs = bytes_of(now), bytes_of(start)
        if len(ours) % 8 == 0 and ours.storage_offset() % 8 == 0:
            ours, theirs = ours.view(torch.int64), theirs.view(torch.int64)
        return not ours.equal(theirs) if now.is_cpu else ours.ne(theirs).any()

    answers = [answer(*pair) for pair in pairs]  # all are under way before the first wait
    return [bool(one) for one in answers]
