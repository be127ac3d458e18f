"""Pinned memory, and the copy to a device."""

import contextlib
import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from stoker._core import UsageError
from stoker._optional import optional_module


def device_of(name: Any) -> Any:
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
    return torch.empty(count, dtype=torch.uint8, pin_memory=True)


def pin(batch: Any) -> Any:
    return _map(batch, "pin_memory", lambda value: value.pin_memory())


class Transfer:
    """A batch on its way to a device. On CUDA a stream of its own copies it, beside compute."""

    def __init__(self, batch: Any, device: Any, stream: Any) -> None:
        self._device, self._event = device, None
        if stream is None:
            self._batch = _map(batch, "to", lambda value: value.to(device))
            return
        cuda = sys.modules["torch"].cuda
        with cuda.stream(stream):
            self._batch = _map(pin(batch), "to", lambda value: _start_copy(value, device))
        self._event = stream.record_event()

    def result(self) -> Any:
        """The batch, ready for any work that the current stream gets from now on."""
        if self._event is not None:
            current = sys.modules["torch"].cuda.current_stream(self._device)
            current.wait_event(self._event)
            # Otherwise the copying stream could reuse a tensor's memory while this one reads it.
            _map(self._batch, "record_stream", lambda value: _record(value, current))
        return self._batch


def copy_stream(device: Any) -> Any:
    return sys.modules["torch"].cuda.Stream(device) if device.type == "cuda" else None


def current_device(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Pinning makes a context on the current GPU, which should be the rank's own."""
    if device is None or device.type != "cuda":
        return contextlib.nullcontext()
    guard: contextlib.AbstractContextManager[Any] = sys.modules["torch"].cuda.device(device)
    return guard


def _start_copy(value: Any, device: Any) -> Any:
    if isinstance(value, sys.modules["torch"].Tensor):
        return value.to(device, non_blocking=True)
    # The tensors inside are out of reach of record_stream, so they are made on the trainer's.
    with sys.modules["torch"].cuda.stream(sys.modules["torch"].cuda.default_stream(device)):
        return value.to(device)


def _record(tensor: Any, stream: Any) -> Any:
    tensor.record_stream(stream)
    return tensor


def _map(value: Any, method: str, action: Callable[[Any], Any]) -> Any:
    """Applies `action` to what has that method, through containers, and keeps their types."""
    if isinstance(value, Mapping):
        items = {name: _map(item, method, action) for name, item in value.items()}
        if not isinstance(value, MutableMapping):
            return items
        clone = copy.copy(value)
        clone.update(items)
        return clone
    if hasattr(value, method):
        return action(value)
    if isinstance(value, (list, tuple)):
        mapped = [_map(item, method, action) for item in value]
        return type(value)(*mapped) if hasattr(value, "_fields") else type(value)(mapped)
    return value
