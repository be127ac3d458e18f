"""Default collation: torch's own, or its like for NumPy. In a worker both fill shared memory."""

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.types import CollateFn
from stoker._defer.columns import Allocate, Columns, Recycler
from stoker._defer.current import current
from stoker._execute.workers.recipe import Recipe
from stoker._execute.workers.transport import LEAST_SHARED_BYTES

_allocate: Allocate | None = None


def collator(recipe: Recipe, batched: bool) -> CollateFn:
    """The user's collate_fn or the default. Call it only within `KeyedRngs`, which is a lock."""
    return stacking_by(
        recipe.collate_fn or default_collator(recipe.output, batched), _stack_tensors
    )


def stacking_by(collate: CollateFn, stack: Callable[..., Any]) -> CollateFn:
    """While `collate` runs, torch's default collation stacks tensors by `stack`."""

    def with_own_stacking(samples: object) -> Any:
        module = sys.modules.get("torch.utils.data._utils.collate")
        if module is None:
            return collate(samples)
        stackers, tensor = module.default_collate_fn_map, sys.modules["torch"].Tensor
        if stackers[tensor] is not module.collate_tensor_fn:
            return collate(samples)
        try:
            stackers[tensor] = stack
            return collate(samples)
        finally:
            stackers[tensor] = module.collate_tensor_fn

    return with_own_stacking


def columns_for(collate_fn: CollateFn | None) -> Columns | None:
    """None unless the samples go to torch's default collation."""
    default = getattr(sys.modules.get("torch.utils.data"), "default_collate", None)
    return Columns(_allocate or Recycler()) if collate_fn in (None, default) else None


def collate_into(allocate: Allocate) -> None:
    """For a worker."""
    global _allocate
    _allocate = allocate
    if (torch := sys.modules.get("torch")) is not None:
        # By this, the copies that libraries have made of torch's collation would use /dev/shm.
        torch.UntypedStorage._new_shared = classmethod(  # noqa: SLF001
            lambda storage, size, *, device="cpu": storage(size, device=device)
        )


def default_collator(output: str, batched: bool) -> CollateFn:
    if output == "numpy":
        return _collate_arrays if batched else lambda sample: sample
    from torch.utils.data import default_collate, default_convert

    return default_collate if batched else default_convert


def stack_as_torch_does(batch: Sequence[Any], **options: object) -> Any:
    """With torch's very strides and dtypes, which are other in a worker than outside."""
    torch = sys.modules["torch"]
    is_alike = _allocate is not None or (
        batch[0].layout == torch.strided and batch[0].is_contiguous()
    )
    stacked = _stack_large(torch, batch) if is_alike else None
    if stacked is None:
        return torch.utils.data._utils.collate.collate_tensor_fn(batch, **options)  # noqa: SLF001
    return stacked


def _stack_tensors(batch: Sequence[Any], **options: object) -> Any:
    """The same in a worker as outside."""
    torch, first = sys.modules["torch"], batch[0]
    if first.is_nested or first.layout != torch.strided:
        return torch.utils.data._utils.collate.collate_tensor_fn(batch, **options)  # noqa: SLF001
    stacked = _stack_large(torch, batch)
    return torch.stack(batch).contiguous() if stacked is None else stacked


def _stack_large(torch: ModuleType, batch: Sequence[Any]) -> Any:
    """A contiguous tensor, or None where torch.stack would do as well."""
    first, work = batch[0], current.work
    if first.is_nested or first.layout != torch.strided:
        return None
    size = len(batch) * first.nbytes
    if size < LEAST_SHARED_BYTES:
        return None
    columns = None if work is None else work.columns
    suits_torch = _allocate is None and first.is_contiguous()
    if (suits_torch and columns is None) or not _are_plain(torch, batch):
        return None
    if columns is not None and (placed := columns.stack(batch)) is not None:
        return placed
    if suits_torch:
        return None
    allocate = _allocate if columns is None else columns.allocate
    memory = (
        torch.from_numpy(allocate(size))
        if allocate
        else torch.empty(size, dtype=torch.uint8, device="cpu")
    )
    memory = memory.view(first.dtype).view(len(batch), *first.shape)
    if work is not None and first.dtype is torch.float32 and not first.is_contiguous():
        # torch is slow to reorder channels.
        with contextlib.suppress(_core.UsageError, TypeError):
            capsule = torch.utils.dlpack.to_dlpack
            for row, place in zip(batch, memory.unbind(), strict=True):
                _core.copy_to_planes(capsule(row), capsule(place), True)
            return memory
    return torch.stack(batch, out=memory)


def _are_plain(torch: ModuleType, rows: Sequence[Any]) -> bool:
    dtype = rows[0].dtype
    return (
        all(
            kind is torch.Tensor or kind.__module__.startswith("torchvision.tv_tensors")
            for kind in set(map(type, rows))
        )
        and not rows[0].is_quantized
        and all(row.dtype is dtype and row.is_cpu and not row.requires_grad for row in rows)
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
