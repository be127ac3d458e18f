"""Default collation: torch's own, or its like for NumPy. In a worker both fill shared memory."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._workers.transport import LEAST_SHARED_BYTES

Allocate = Callable[[int], NDArray[np.uint8]]

_allocate: Allocate | None = None


def default_collator(output: str, batched: bool) -> Callable[[Any], Any]:
    if output == "numpy":
        return _collate_arrays if batched else lambda sample: sample
    from torch.utils.data import default_collate, default_convert

    return default_collate if batched else default_convert


def collate_into(allocate: Allocate) -> None:
    """For a worker. Covers a collate_fn that calls torch's, which would otherwise use /dev/shm."""
    global _allocate
    _allocate = allocate
    if (torch := sys.modules.get("torch")) is None:
        return
    stackers = torch.utils.data._utils.collate.default_collate_fn_map
    stock = stackers[torch.Tensor]

    def stack(batch: Sequence[Any], **options: Any) -> Any:
        first = batch[0]
        if first.is_nested or first.layout != torch.strided:
            return stock(batch, **options)
        size = len(batch) * first.nbytes
        if size < LEAST_SHARED_BYTES or not all(
            type(row) is torch.Tensor
            and row.dtype == first.dtype
            and row.is_cpu
            and not (row.requires_grad or row.is_quantized)
            for row in batch
        ):
            return torch.stack(batch)
        out = torch.from_numpy(allocate(size)).view(first.dtype)
        return torch.stack(batch, out=out.view(len(batch), *first.shape))

    if stock is torch.utils.data._utils.collate.collate_tensor_fn:
        stackers[torch.Tensor] = stack
    # Libraries have copied torch's collation, with its call of this.
    torch.UntypedStorage._new_shared = classmethod(
        lambda storage, size, *, device="cpu": storage(size, device=device)
    )


def _collate_arrays(batch: Sequence[Any]) -> Any:
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (int, float, np.generic)):
        return np.array(batch)
    if isinstance(first, Mapping):
        return {key: _collate_arrays([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise ValueError(
                "The samples of a batch hold lists of unequal lengths. Pad them, or pass "
                "collate_fn."
            )
        columns = [_collate_arrays(column) for column in zip(*batch, strict=True)]
        kind: Any = type(first)
        return kind(*columns) if hasattr(first, "_fields") else columns
    if hasattr(first, "__array__") or hasattr(first, "__array_interface__"):
        return _stack([np.asarray(sample) for sample in batch])
    raise TypeError(
        "The default collation takes arrays, numbers, strings, and dicts and lists of them, not "
        f"{type(first).__qualname__}. Convert it in the dataset, or pass collate_fn."
    )


def _stack(rows: list[NDArray[Any]]) -> NDArray[Any]:
    dtype = np.result_type(*{row.dtype for row in rows})
    shape, size = (len(rows), *rows[0].shape), len(rows) * rows[0].size * dtype.itemsize
    if _allocate is None or size < LEAST_SHARED_BYTES or dtype.hasobject:
        return np.stack(rows, out=np.empty(shape, dtype))
    return np.stack(rows, out=_allocate(size).view(dtype).reshape(shape))
