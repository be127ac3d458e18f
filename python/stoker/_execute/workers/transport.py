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
_ALIGNMENT = 64


def pack(value: object, keeps_layout: bool = False) -> tuple[bytes, list[memoryview]]:
    """A pickle, and the large arrays in it as buffers of their own.

    With `keeps_layout`, arrays and tensors arrive laid out as they do from torch's own workers.
    """
    parts: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= LEAST_SHARED_BYTES:
            parts.append(view)
        return view.nbytes < LEAST_SHARED_BYTES

    stream = io.BytesIO()
    pickler = _LayoutPickler if keeps_layout else _Pickler
    pickler(stream, _PROTOCOL, buffer_callback=keep_inline).dump(value)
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


class _LayoutPickler(_Pickler):
    """Views keep their strides, and go on sharing their storage unless that is far larger."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._storages: dict[tuple[int, int], _Storage] = {}  # by their address and size

    def reducer_override(self, value: Any) -> Any:
        kind, torch = type(value), sys.modules["torch"]
        if kind is np.ndarray:
            is_kept = value.flags.forc and value.flags.writeable
            return NotImplemented if is_kept else (np.asarray, (value.copy("A"),))
        if kind is torch.storage.TypedStorage and value._untyped_storage.device.type == "cpu":  # noqa: SLF001
            return _typed_storage, (self._whole(value._untyped_storage), value.dtype)  # noqa: SLF001
        if kind is not torch.Tensor or not _is_plain(torch, value):
            return NotImplemented
        storage, layout = value.untyped_storage(), (value.dtype, tuple(value.shape), value.stride())
        offset, most = value.storage_offset(), max(4 * value.nbytes, LEAST_SHARED_BYTES)
        if storage.nbytes() <= most:
            return _view, (self._whole(storage), offset, *layout)
        span = 1 + sum((size - 1) * step for size, step in zip(*layout[1:], strict=True))
        if span * value.element_size() > most:
            return super().reducer_override(value)
        start, end = offset * value.element_size(), (offset + span) * value.element_size()
        lead = start % _ALIGNMENT
        part = _Storage(_bytes_of(storage)[start - lead : end])
        return _view, (part, lead // value.element_size(), *layout)

    def _whole(self, storage: Any) -> "_Storage":
        key = storage.data_ptr(), storage.nbytes()
        if key not in self._storages:
            self._storages[key] = _Storage(_bytes_of(storage))
        return self._storages[key]


class _Storage:
    """Arrives as one of torch's untyped storages."""

    def __init__(self, content: NDArray[np.uint8]) -> None:
        self._content = content

    def __reduce__(self) -> Any:
        return _storage, (self._content,)


def _is_plain(torch: ModuleType, tensor: "Tensor") -> bool:
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested or vars(tensor):
        return False
    is_lazy = tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    return tensor.numel() > 0 and not is_lazy and not tensor.is_quantized


def _bytes_of(storage: Any) -> NDArray[np.uint8]:
    torch = sys.modules["torch"]
    content: NDArray[np.uint8] = (
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    )
    return content


def _storage(content: NDArray[np.uint8]) -> Any:
    """Some of torch's kernels round otherwise where their input is not aligned."""
    tensor = sys.modules["torch"].from_numpy(content)
    is_fit = len(content) >= LEAST_SHARED_BYTES and tensor.data_ptr() % _ALIGNMENT == 0
    return (tensor if is_fit else tensor.clone()).untyped_storage()


def _typed_storage(storage: Any, dtype: Any) -> Any:
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _view(storage: Any, offset: int, dtype: Any, shape: Any, strides: Any) -> Any:
    empty = sys.modules["torch"].empty(0, dtype=dtype, device="cpu")
    return empty.set_(storage, offset, shape, strides)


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
