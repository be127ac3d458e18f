"""The loop over a batch's micro-batches."""

import weakref
import zlib
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from stoker._base.arguments import count, warn
from stoker._core import UsageError
from stoker._job import ledger
from stoker._job.micro_batches.buffers import Buffers
from stoker._job.micro_batches.exchange import Sum
from stoker._job.micro_batches.generators import Generators
from stoker._job.micro_batches.gradients import Gradients
from stoker._job.micro_batches.group import Group
from stoker._job.micro_batches.share import Share, Sharer
from stoker._job.micro_batches.sums import Sums

_BATCH_NORM = nn.modules.batchnorm._BatchNorm  # noqa: SLF001
# The parameters' contents are compared in so many loops at the start, and then in one of so many.
# That takes two passes over them.
_COMPARED_LOOPS = 16


class _Ending(NamedTuple):
    """How a loop has ended. Each is the largest of the ranks' numbers."""

    left: int = -1
    """A rank that has left it early."""
    stayed: int = -1
    changed: int = -1
    """A parameter that it has changed."""
    trains: int = 0


class MicroBatches:
    """Data-parallel training whose weights are the same bits on any number of ranks.

        micro_batches = stoker.ddp.MicroBatches(model, 16)  # in place of DistributedDataParallel
        for batch in loader:
            optimizer.zero_grad()
            for images, labels in micro_batches(batch):
                loss_of(model(images), labels).backward()
            optimizer.step()

    `size` is the number of rows in a micro-batch. All ranks of `group`, by default the default
    process group, must make it and call it together. Making it gives them rank 0's weights.
    docs/reference/micro-batches.md has the details.
    """

    def __init__(
        self, model: nn.Module, size: int, *, group: "dist.ProcessGroup | None" = None
    ) -> None:
        self._model, self._size = model, count("size", size, least=1)
        _check(model)
        tensors = [*model.parameters(), *model.buffers()]
        self._group = Group(group, tensors[0].device)
        layout = ascii([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors])
        own = [self._size, zlib.crc32(layout.encode()), torch.initial_seed() - 2**63]
        sizes, layouts, seeds = zip(*self._group.gather(own), strict=True)
        for what, values in (("size", sizes), ("shapes or dtypes of the model's tensors", layouts)):
            if odd := [rank for rank, value in enumerate(values) if value != values[0]]:
                raise UsageError(
                    f"Ranks 0 and {odd[0]} differ in the {what}. Make MicroBatches with the same "
                    "model and size on all ranks."
                )
        for tensor in tensors:
            self._group.broadcast(tensor, 0)
        self._sharer = Sharer(self._size, self._group, seeds[0] + 2**63)
        self._has_batch_norm = any(isinstance(one, _BATCH_NORM) for one in model.modules())
        self._loop: weakref.ref[Generator[Any, None, None]] | None = None
        self._loops, self._is_finished, self._has_had_gradients = 0, True, False

    def __call__(self, batch: Any) -> Iterator[Any]:
        """Yields this rank's micro-batches, each in the form of `batch`.

        Once they are used up, each parameter's gradient has grown by the mean over all ranks'
        micro-batches. A loop that is left early changes no gradient and no buffer.
        """
        if self._loop is not None and (earlier := self._loop()) is not None:
            earlier.close()
        if not self._is_finished:
            buffers = Buffers(self._model)
            slots = len([*self._model.parameters(), *buffers.slots])
            self._meet(_Ending(left=self._group.rank), [False] * slots, buffers)
            warn(
                "The previous loop over micro-batches did not run to its end, so it gave no "
                "gradients."
            )
        if ledger.recorder is not None:
            ledger.recorder.add_facts({"micro_batches.size": self._size})
        loop = self._run(self._sharer.share(batch, self._has_batch_norm, self._trains()))
        self._loop, self._is_finished = weakref.ref(loop), False
        return loop

    def state_dict(self) -> dict[str, int]:
        """The place in the run, for batches that come from no stoker.DataLoader."""
        return self._sharer.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        self._sharer.load_state_dict(state_dict)

    def _trains(self) -> bool:
        return torch.is_grad_enabled() and self._model.training

    def _run(self, share: Share) -> Generator[Any, None, None]:
        self._loops += 1
        compares = self._loops < _COMPARED_LOOPS or self._loops % _COMPARED_LOOPS == 0
        buffers, gradients = Buffers(self._model), Gradients(self._model, compares)
        generators = Generators(dict.fromkeys(slot.device for slot in gradients.slots))
        sums = Sums(gradients.slots + buffers.slots, share.plan, self._group)
        means: Sum = [None] * len(gradients.slots)
        try:
            for begin, end, key, weight, additions in share.plan.micro_batches(
                self._group.rank, share.key
            ):
                generators.seed(key)
                yield share.rows.batch(begin, end)
                if weight > 0:
                    sums.push([*gradients.take(), *buffers.take()], weight, additions)
                else:
                    buffers.restore()
            means = self._combine(sums, buffers, gradients)
        except BaseException:
            buffers.restore()
            raise
        finally:
            generators.restore()
            gradients.put(means)

    def _meet(
        self, own: _Ending, filled: list[bool], buffers: Buffers
    ) -> tuple[_Ending, list[int], list[int]]:
        """All ranks' ending, filled slots and claims on buffers. A rank that has left its loop
        comes here at its next call, where the others may be waiting."""
        answers = self._group.largest([*own, *filled, *buffers.claims(self._group.rank)])
        self._is_finished = True
        ending, rest = _Ending(*answers[: len(own)]), answers[len(own) :]
        if ending.left >= 0 and ending.stayed >= 0:
            raise UsageError(
                f"Rank {ending.left} left the loop over micro-batches early, and rank "
                f"{ending.stayed} finished it. Let every rank finish each loop: to pass over one "
                "micro-batch, use `continue` before its backward()."
            )
        return ending, rest[: len(filled)], rest[len(filled) :]

    def _combine(self, sums: Sums, buffers: Buffers, gradients: Gradients) -> Sum:
        """Leaves the buffers as all ranks share them, and returns the parameters' means."""
        group, parameters = self._group, len(gradients.slots)
        own = _Ending(stayed=group.rank, changed=gradients.changed(), trains=self._trains())
        ending, any_filled, claims = self._meet(own, sums.filled(), buffers)
        if ending.changed >= 0:
            raise gradients.refusal_of_change(ending.changed)
        # Later on, a script may pass over every micro-batch of a step, as for a loss of NaN.
        self._has_had_gradients |= any(any_filled[:parameters])
        if ending.trains and not self._has_had_gradients:
            raise UsageError(
                "No micro-batch gave the model a gradient. Call backward() within the loop over "
                "micro-batches, and not on a list of them. To run them without training, use "
                "model.eval() or torch.no_grad()."
            )
        means = sums.mean(any_filled)
        buffers.put(means[parameters:], claims, group)
        return means[:parameters]


def _check(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise UsageError(
            f"MicroBatches takes a torch.nn.Module, not a {type(model).__name__}. Put several "
            "models in a torch.nn.ModuleList."
        )
    for name, module in model.named_modules():
        subject = f"The model's {name}" if name else "The model"
        if isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel)):
            raise UsageError(
                f"{subject} is a {type(module).__name__}, which MicroBatches replaces. Pass the "
                "plain model, and call that in the loop."
            )
        if isinstance(module, nn.SyncBatchNorm):
            raise UsageError(
                f"{subject} is a SyncBatchNorm, whose statistics depend on the number of ranks. "
                "Use plain BatchNorm, with a micro-batch size that is large enough for it."
            )
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise UsageError(
                f"{name} has no values yet. Load the model, or run a lazy one once, before making "
                "MicroBatches."
            )
        if hasattr(parameter, "device_mesh") or hasattr(parameter, "_is_flat_param"):
            raise UsageError(
                f"{name} is sharded, and MicroBatches needs the whole model on every rank. Leave "
                "out FSDP and tensor parallelism."
            )
    if next(model.parameters(), None) is None:
        raise UsageError("The model has no parameter. Give MicroBatches the model that is trained.")
