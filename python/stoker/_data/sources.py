"""How much of a user's dataset the core can take over. Looked up anew for each pass."""

import bisect
import hashlib
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.types import Dataset, Indices, Step
from stoker._data.adapters import Leaf, NotNativeError, leaf_of
from stoker._data.cache import Cache
from stoker._data.fields import MakeImage, Record
from stoker._data.tables import Rows, as_array, pick, rows_within


@dataclass(frozen=True, eq=False)
class Source:
    native: _core.Dataset | None
    """The images and the native steps; None where the dataset's own `__getitem__` must run."""
    leaves: list[Leaf]
    """The datasets inside any Subset and ConcatDataset, if `native` is set."""
    locate: Callable[[int], tuple[Leaf, int]]
    dataset: Dataset
    reason: str | None = None
    """One sentence on why `native` is None."""
    has_workers: bool = False
    """Whether the loader has workers. They then run a target_transform, which may be slow."""

    @property
    def is_native(self) -> bool:
        """Whether the core stacks the images of whole batches."""
        if self.reason is not None or not all(leaf.has_native_images for leaf in self.leaves):
            return False
        return not (self.has_workers and self.steps)

    @property
    def has_python_labels(self) -> bool:
        return any(
            not leaf.has_plain_labels or leaf.target_transform is not None for leaf in self.leaves
        )

    @property
    def steps(self) -> list[Step]:
        return [step for leaf in self.leaves for step in leaf.python_steps]

    def finish(self, index: int, image: object, record: Record | None, make: MakeImage) -> Any:
        """The dataset's sample, from what the core has made of it. `make` is for its pictures."""
        leaf, inner = self._place_of(index)
        return leaf.finish(inner, image, record, make)

    def label(self, index: int, record: Record | None) -> Any:
        leaf, inner = self._place_of(index)
        return leaf.label(inner, record)

    def _place_of(self, index: int) -> tuple[Leaf, int]:
        assert self.native is not None
        return self.locate(int(index) % len(self.native))

    @cached_property
    def identity(self) -> int:
        """Saved states hold it: it never changes."""
        if self.native is not None:
            return self.native.identity()
        digest = hashlib.sha256()
        for part in nested_datasets(self.dataset):
            digest.update(f"{type(part).__qualname__} {size_of(part)} ".encode())
            if _wrapper_kind(part) == "Subset":
                digest.update(_integers(part.indices).data)
        return int.from_bytes(digest.digest()[:8], "little")


def resolve(dataset: Dataset, cache: Cache, has_workers: bool = False) -> Source:
    try:
        return Source(*_select(dataset, None, cache), dataset, has_workers=has_workers)
    except NotNativeError as reason:
        return Source(None, [], _nowhere, dataset, str(reason))


def is_iterable(dataset: Dataset) -> bool:
    """Whether it is a stream. Hugging Face's streams have a `__getitem__` too."""
    data = sys.modules.get("torch.utils.data")
    if data is not None and isinstance(dataset, data.IterableDataset):
        return True
    return hasattr(dataset, "__iter__") and not hasattr(dataset, "__getitem__")


def size_of(dataset: Dataset) -> int:
    """0 for a dataset without a length."""
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return 0


def nested_datasets(dataset: Dataset) -> Iterator[Dataset]:
    """The dataset, and those inside torch's Subset and ConcatDataset."""
    yield dataset
    kind = _wrapper_kind(dataset)
    for part in [dataset.dataset] if kind == "Subset" else dataset.datasets if kind else []:
        yield from nested_datasets(part)


class _Selection(NamedTuple):
    native: _core.Dataset
    leaves: list[Leaf]
    locate: Callable[[int], tuple[Leaf, int]]

    def subset(self, rows: Rows) -> "_Selection":
        if rows is None:
            return self
        locate = self.locate  # The result must not keep the whole's labels alive.
        native = self.native.subset(rows.view(np.uint64))
        return _Selection(native, self.leaves, lambda index: locate(int(rows[index])))


def _select(dataset: Dataset, indices: Rows, cache: Cache) -> _Selection:
    """The indices are passed inwards, so that the samples that they leave out are never read."""
    kind = _wrapper_kind(dataset)
    if kind is None:
        leaf = leaf_of(dataset, indices, cache)
        whole = _Selection(leaf.native(), [leaf], lambda index: (leaf, index))
        return whole.subset(rows_within(indices, len(whole.native)))
    try:
        rows = rows_within(indices, len(dataset))
    except _core.UsageError:
        _select(dataset, None, cache)  # A dataset that runs as Python raises its own errors.
        raise
    return (
        _subset(dataset, rows, cache) if kind == "Subset" else _concatenation(dataset, rows, cache)
    )


def _subset(dataset: Dataset, rows: Rows, cache: Cache) -> _Selection:
    chosen = pick(dataset.indices, rows)
    indices = _integers(chosen)
    if len(indices) != len(chosen):
        raise NotNativeError("The Subset's indices are not plain integers.")
    return _select(dataset.dataset, indices, cache)


def _concatenation(dataset: Dataset, rows: Rows, cache: Cache) -> _Selection:
    parts, ends = dataset.datasets, list(dataset.cumulative_sizes)
    if ends != list(itertools.accumulate(map(size_of, parts))):
        raise NotNativeError("The ConcatDataset's parts have changed size since it was made.")
    if rows is None:
        return _joined([_select(part, None, cache) for part in parts])
    ascending, places = np.unique(rows, return_inverse=True)
    shares = np.split(ascending, np.searchsorted(ascending, ends[:-1]))
    starts = [0, *ends[:-1]]
    selections = [
        _select(part, share - start, cache)
        for part, share, start in zip(parts, shares, starts, strict=True)
    ]
    return _joined(selections).subset(places.astype(np.int64))


def _joined(parts: list[_Selection]) -> _Selection:
    try:
        native = _core.Dataset.concatenate([part.native for part in parts])
    except _core.UsageError as error:
        raise NotNativeError(str(error)) from None
    ends = list(itertools.accumulate(len(part.native) for part in parts))
    locators = [part.locate for part in parts]

    def locate(index: int) -> tuple[Leaf, int]:
        part = bisect.bisect_right(ends, index)
        return locators[part](index - (ends[part - 1] if part else 0))

    return _Selection(native, [leaf for part in parts for leaf in part.leaves], locate)


def _nowhere(index: int) -> tuple[Leaf, int]:
    raise LookupError("The core holds none of this dataset's samples.")


def _integers(indices: Indices | None) -> NDArray[np.int64]:
    """Empty unless they are all integers."""
    array = as_array(indices)
    plain = array.ndim == 1 and array.dtype.kind in "iu"
    return array.astype(np.int64) if plain else np.empty(0, np.int64)


def _wrapper_kind(dataset: Dataset) -> str | None:
    data = sys.modules.get("torch.utils.data")
    exact = data is not None and type(dataset) in (data.Subset, data.ConcatDataset)
    return type(dataset).__name__ if exact else None
