"""Pickling between processes, without the reducers by which torch uses /dev/shm."""

import copyreg
import hashlib
import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

# A smaller array is copied, so holding it (labels, say) keeps no shared memory in use.
LEAST_SHARED_BYTES = 64 << 10
_PROTOCOL = 5


def pack(value: object) -> tuple[bytes, list[memoryview]]:
    """A pickle, and the large arrays in it as buffers of their own."""
    parts: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= LEAST_SHARED_BYTES:
            parts.append(view)
        return view.nbytes < LEAST_SHARED_BYTES

    stream = io.BytesIO()
    _Pickler(stream, _PROTOCOL, buffer_callback=keep_inline).dump(value)
    return stream.getvalue(), parts


def digest(value: object) -> bytes:
    """Equal for batches or samples of equal content."""
    body, parts = pack(value)
    hashed = hashlib.sha256(body)
    for part in parts:
        hashed.update(part)
    return hashed.digest()


def pack_for_spawn(value: object) -> bytes:
    """While a process starts. What the user made to be shared, such as an `mp.Value`, stays so."""
    stream = io.BytesIO()
    _SpawnPickler(stream).dump(value)
    return stream.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return NotImplemented if value.flags.c_contiguous else _reduce_strided(value)
        torch = sys.modules.get("torch")
        if torch is not None and kind is torch.Tensor:
            return _reduce_tensor(torch, value)
        return NotImplemented


class _SpawnPickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        reducers: dict[type, Any] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]  # noqa: SLF001
        self._torch_reducers = {
            kind: reducer for kind, reducer in reducers.items() if kind.__module__[:5] == "torch"
        }
        others = {kind: reducers[kind] for kind in reducers.keys() - self._torch_reducers.keys()}
        self.dispatch_table = copyreg.dispatch_table | others
        super().__init__(stream, _PROTOCOL)

    def reducer_override(self, value: object) -> Any:
        reducer = self._torch_reducers.get(type(value))
        if reducer is None:
            return NotImplemented
        torch = sys.modules["torch"]
        if isinstance(value, torch.Tensor):
            shared = value.layout == torch.strided and value.is_shared()
        else:
            storage = getattr(value, "_untyped_storage", value)
            shared = not isinstance(storage, torch.UntypedStorage) or storage.is_shared()
        return reducer(value) if shared else NotImplemented


def _reduce_strided(array: NDArray[Any]) -> Any:
    """Keeps the order of the axes in memory, such as channels last."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    back = [order.index(axis) for axis in range(array.ndim)]
    return np.transpose, (np.ascontiguousarray(array.transpose(order)), back)


def _reduce_tensor(torch: ModuleType, tensor: "Tensor") -> Any:
    if vars(tensor) or tensor.is_quantized or tensor.is_nested:
        return NotImplemented
    try:
        try:
            return _tensor, (tensor.numpy(),)
        except TypeError:  # NumPy lacks the dtype
            bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
            return _tensor, (tensor.view(bits).numpy(), tensor.dtype)
    except (KeyError, TypeError, RuntimeError):  # sparse, on a GPU, with a gradient, and so on
        return NotImplemented


def _tensor(array: NDArray[Any], dtype: Any = None) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return tensor if dtype is None else tensor.view(dtype)
