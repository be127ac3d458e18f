"""Pinned memory, and the copy to a device."""

import contextlib
import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from stoker._base.optional import optional_module
from stoker._base.types import Batch
from stoker._core import UsageError

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def device_of(name: object) -> Any:
    """A torch.device that can be used now; None stays None."""
    if name is None:
        return None
    torch = optional_module("torch")
    if torch is None:
        raise UsageError("device needs torch. Install it, or leave device out.")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device={name!r} is not a device: {error}") from None
    backend = {"cuda": torch.cuda, "mps": torch.backends.mps}.get(device.type)
    if backend is not None and not backend.is_available():
        raise UsageError(f"device={name!r} is not available here. Choose another, or leave it out.")
    return device


def can_pin() -> bool:
    """Only CUDA's copies gain from pinned memory."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_available())


def pinned_bytes(count: int) -> Any:
    """From torch's cache, which reuses memory only once the copies out of it have finished."""
    torch = sys.modules["torch"]
    memory = torch.empty(0, dtype=torch.uint8, device="cpu", pin_memory=True)
    # In deterministic mode torch fills every new tensor, but never a storage that grows.
    return memory.set_(memory.untyped_storage().resize_(count), 0, (count,))


def pin(batch: Batch) -> Batch:
    """What is on a device already stays there."""
    return _map(
        batch,
        "pin_memory",
        lambda value: value.pin_memory() if getattr(value, "is_cpu", True) else value,
    )


class Transfer:
    """A batch on its way to a device. On CUDA a stream of its own copies it, beside compute."""

    def __init__(
        self, batch: Batch, device: "torch.device | None", stream: "torch.cuda.Stream | None"
    ) -> None:
        self._device, self._event = device, None
        self._copies: list[torch.Tensor] = []
        if stream is None:
            self._batch = _map(batch, "to", lambda value: value.to(device))
            return
        cuda = sys.modules["torch"].cuda
        with cuda.stream(stream):
            self._batch = _map(pin(batch), "to", self._start_copy)
        self._event = stream.record_event()

    def result(self) -> Batch:
        """The batch, ready for any work that the current stream gets from now on."""
        if self._event is not None:
            current = sys.modules["torch"].cuda.current_stream(self._device)
            current.wait_event(self._event)
            # Otherwise the copying stream could reuse a tensor's memory while this one reads it.
            for tensor in self._copies:
                tensor.record_stream(current)
        return self._batch

    def _start_copy(self, value: Any) -> Any:
        torch = sys.modules["torch"]
        if isinstance(value, torch.Tensor) and _is_dense(value):
            self._copies.append(value.to(self._device, non_blocking=True))
            return self._copies[-1]
        # record_stream cannot reach the memory inside, so that is allocated for the default stream.
        with torch.cuda.stream(torch.cuda.default_stream(self._device)):
            return value.to(self._device)


def _is_dense(tensor: "Tensor") -> bool:
    """torch has no record_stream for sparse, nested and quantized tensors."""
    strided = tensor.layout == sys.modules["torch"].strided
    return bool(strided and not tensor.is_nested and not tensor.is_quantized)


def copy_stream(device: "torch.device") -> Any:
    if device.type != "cuda":
        return None
    cuda = sys.modules["torch"].cuda
    return _stream_of(cuda.current_device() if device.index is None else device.index)


@cache
def _stream_of(gpu: int) -> Any:
    """Kept, because torch reuses a stream's freed memory only for that same stream."""
    return sys.modules["torch"].cuda.Stream(gpu)


def pinning_device(device: "torch.device | None") -> Any:
    """The GPU that the calling thread would pin for. A new thread starts with the first."""
    torch = sys.modules["torch"]
    if (device is None or device == torch.device("cuda")) and torch.cuda.is_initialized():
        return torch.device("cuda", torch.cuda.current_device())
    return device


def current_device(device: "torch.device | None") -> contextlib.AbstractContextManager[Any]:
    """Pinning makes a context on the current GPU, which should be the rank's own."""
    if device is None or device.type != "cuda":
        return contextlib.nullcontext()
    guard: contextlib.AbstractContextManager[Any] = sys.modules["torch"].cuda.device(device)
    return guard


def _map(value: object, method: str, action: Callable[[Any], Any]) -> Any:
    """Applies `action` to what has that method, through containers, and keeps their types."""
    # A tokenizer's mapping has a `to`, but its tensors are better copied one by one.
    if hasattr(value, method) and not (method == "to" and isinstance(value, Mapping)):
        return action(value)
    if isinstance(value, Mapping):
        return _like_mapping(value, {key: _map(one, method, action) for key, one in value.items()})
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return _like_sequence(value, [_map(one, method, action) for one in value])
    return value


def _like_mapping(mapping: Any, items: dict[Any, Any]) -> Any:
    """A dict where the type cannot be rebuilt, as torch's loader gives."""
    try:
        if not isinstance(mapping, MutableMapping):
            return type(mapping)(items)
        clone = copy.copy(mapping)
        clone.update(items)
        return clone
    except TypeError:
        return items


def _like_sequence(sequence: Any, items: list[Any]) -> Any:
    """A list where the type cannot be rebuilt, as torch's loader gives."""
    try:
        if not isinstance(sequence, MutableSequence):
            return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)
        clone = copy.copy(sequence)
        for index, item in enumerate(items):
            clone[index] = item
        return clone
    except TypeError:
        return items
