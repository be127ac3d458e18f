"""Moves gradients between the parameters and flat tensors that can be added and sent."""

import torch
from torch import Tensor, nn

from stoker._core import UsageError
from stoker._job.ledger.values import Values
from stoker._job.micro_batches.sums import Slot


class Gradients:
    """For one global batch. It sets aside the gradients that the parameters have at its making."""

    def __init__(self, model: nn.Module, compares: bool) -> None:
        """A fused optimizer and a write through `.data` change a parameter and not its version.
        With `compares`, changed() finds those too."""
        named = dict(model.named_parameters())
        self._names, self.parameters = list(named), list(named.values())
        self._versions = [_version_of(parameter) for parameter in self.parameters]
        self._contents = Values.of(self.parameters) if compares else None
        self._before = [parameter.grad for parameter in self.parameters]
        self.slots = [_slot_of(parameter) for parameter in self.parameters]
        self._clear()

    def take(self) -> list[Tensor | None]:
        """Takes one micro-batch's gradients away. Each has memory that nothing else uses."""
        taken: list[Tensor | None] = []
        storages: set[int] = set()
        for place, parameter in enumerate(self.parameters):
            if _version_of(parameter) != self._versions[place]:
                raise self.refusal_of_change(place)
            gradient, parameter.grad = parameter.grad, None
            if gradient is not None and gradient.layout != torch.strided:
                raise UsageError(
                    f"{self._names[place]} has a sparse gradient, which MicroBatches cannot add. "
                    "Use Embedding(sparse=False)."
                )
            taken.append(None if gradient is None else _flat(gradient, parameter, storages))
        return taken

    def changed(self) -> int:
        """The place of a parameter whose content is not as at the start, or -1."""
        if self._contents is None:
            return -1
        pairs = zip(self._contents.result(), Values.of(self.parameters).result(), strict=True)
        return next((place for place, (old, new) in enumerate(pairs) if old != new), -1)

    def refusal_of_change(self, place: int) -> UsageError:
        return UsageError(
            f"{self._names[place]} was changed within the loop over micro-batches, which would "
            "give each rank other weights. Call optimizer.step() after the loop, and use no layer "
            "that changes its weights, such as Embedding(max_norm=...)."
        )

    def put(self, means: list[Tensor | None]) -> None:
        """Adds the means to the gradients that were set aside, and gives those back."""
        for parameter, before, mean in zip(self.parameters, self._before, means, strict=True):
            if mean is None:
                parameter.grad = before
                continue
            dtype = _gradient_dtype(parameter)
            flat = mean.view(dtype) if dtype.is_complex else mean.to(dtype)
            gradient = flat.as_strided(parameter.shape, _strides_of(parameter)).detach()
            parameter.grad = gradient if before is None else before.add_(gradient)

    def _clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None


def _version_of(tensor: Tensor) -> int:
    return tensor._version  # noqa: SLF001


def _gradient_dtype(parameter: Tensor) -> torch.dtype:
    return getattr(parameter, "grad_dtype", None) or parameter.dtype


def _slot_of(parameter: Tensor) -> Slot:
    dtype, size = _gradient_dtype(parameter), parameter.numel()
    if dtype.is_complex:
        dtype, size = dtype.to_real(), 2 * size
    # A sum may overflow float16 where its mean does not.
    return Slot(size, torch.float32 if dtype == torch.float16 else dtype, parameter.device)


def _strides_of(parameter: Tensor) -> tuple[int, ...]:
    """Those that autograd gives a gradient: the parameter's own, unless they leave gaps."""
    if parameter.is_contiguous() or parameter.is_contiguous(memory_format=torch.channels_last):
        return parameter.stride()
    return torch.empty_like(parameter.detach()).stride()


def _flat(gradient: Tensor, parameter: Tensor, storages: set[int]) -> Tensor:
    """In the order of the parameter's memory. Autograd may hand out views of one tensor."""
    gradient, strides = gradient.detach().resolve_conj(), _strides_of(parameter)
    storage = gradient.untyped_storage()
    is_in_order = gradient.stride() == strides or all(
        size == 1 or ours == theirs
        for size, ours, theirs in zip(gradient.shape, strides, gradient.stride(), strict=True)
    )
    if not is_in_order or storage.nbytes() != gradient.nbytes or storage.data_ptr() in storages:
        gradient = gradient.new_empty_strided(gradient.shape, strides).copy_(gradient)
    storages.add(gradient.data_ptr())
    flat = gradient.as_strided((gradient.numel(),), (1,))
    if flat.is_complex():
        return flat.view(flat.dtype.to_real())
    return flat.float() if flat.dtype == torch.float16 else flat
