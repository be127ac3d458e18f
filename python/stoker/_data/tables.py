"""The core's copy of the images and labels that a dataset keeps in Python, where they may change.

A pass compares only the rows that it will read with the copy, and makes a new copy only if they
differ. So any number of subsets of one dataset share one copy, and each pays for its own rows.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.types import Dataset
from stoker._data.cache import Cache
from stoker._data.fields import FieldDecoder, Record
from stoker._data.labels import label_array

# Indices from 0 to the dataset's length, or None for all of them in order.
Rows = NDArray[np.int64] | None


@dataclass(frozen=True, eq=False)
class Table:
    """A dataset's images and labels, as they were at one time."""

    catalog: _core.Catalog
    labels: NDArray[Any] | None
    """In place of the catalog's."""
    label_at: Callable[[int], Any] | None
    """None where labels are read with their samples."""
    has_plain_labels: bool = True
    """Whether the core holds what torch would collate."""

    @cached_property
    def labelled(self) -> _core.Catalog:
        """Kept, so that the labels are not copied for each subset and pass."""
        return self.catalog if self.labels is None else self.catalog.with_labels(self.labels)

    @cached_property
    def decoder(self) -> FieldDecoder:
        return FieldDecoder(self.catalog)

    def label(self, index: int, record: Record | None) -> Any:
        """`record` is what the core has read with the sample."""
        if self.label_at is not None:
            return self.label_at(index)
        assert record is not None
        return self.decoder.label(index, record)

    def behind(self, cache: Cache) -> "Table":
        """The same table, with a loader's cache unless it has one of its own or is in memory."""
        if not cache.folder or self.catalog.kind() == "array" or self.catalog.cache_counts():
            return self
        if cache not in self._cached:
            self._cached[cache] = replace(self, catalog=cache.serve(self.catalog.copy()))
        return self._cached[cache]

    @cached_property
    def _cached(self) -> dict[Cache, "Table"]:
        return {}


class Columns(Protocol):
    """How to read one dataset's attributes as they are now."""

    def __len__(self) -> int: ...
    def container(self) -> Any:
        """The object that holds the images. Shallow copies of the dataset have the same one."""

    def targets(self, rows: Rows) -> Any:
        """A list, an array or a tensor that no later edit of the dataset's own changes."""

    def copy_images(self) -> tuple[_core.Catalog, Any]:
        """The images for the core, and what `has_images` needs to recognize them."""

    def has_images(self, copied: object, rows: Rows) -> bool: ...


@dataclass(frozen=True, eq=False)
class _Copy:
    table: Table
    images: Any
    targets: Any


_by_dataset: dict[int, _Copy] = {}
_by_container: "weakref.WeakValueDictionary[int, _Copy]" = weakref.WeakValueDictionary()


def table_of(dataset: Dataset, columns: Columns, rows: Rows) -> Table:
    """A table in which at least `rows` are as in the dataset."""
    known = _by_dataset.get(id(dataset)), _by_container.get(id(columns.container()))
    copies = [
        copy for copy in dict.fromkeys(known) if copy and len(copy.table.catalog) == len(columns)
    ]
    chosen = next((copy for copy in copies if _is_current(copy, columns, rows)), None)
    if chosen is None:
        relabelled = next((one for one in copies if columns.has_images(one.images, None)), None)
        chosen = _by_container[id(columns.container())] = _copy_of(columns, relabelled)
    if id(dataset) not in _by_dataset:
        weakref.finalize(dataset, _by_dataset.pop, id(dataset), None)
    _by_dataset[id(dataset)] = chosen
    return chosen.table


def has_table(dataset: Dataset) -> bool:
    return id(dataset) in _by_dataset


def pick(column: Any, rows: Rows) -> Any:
    """Those rows of a sequence, an array or a tensor, at a cost that follows their number."""
    if rows is None:
        return column
    if hasattr(column, "detach"):
        return column[rows]
    if hasattr(column, "__array__"):
        return np.asarray(column)[rows]
    return [column[row] for row in rows.tolist()]


def as_array(column: object) -> NDArray[Any]:
    return np.asarray(column.detach().cpu() if hasattr(column, "detach") else column)


def are_same_objects(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))


def rows_within(indices: Rows, size: int) -> Rows:
    """As in a list, a negative index counts from the end."""
    if indices is None:
        return None
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise _core.UsageError(
            f"A subset names sample {indices[outside][0]} of a dataset of {size}. Mend its indices."
        )
    return np.where(indices < 0, indices + size, indices)


def _copy_of(columns: Columns, same_images: _Copy | None) -> _Copy:
    if same_images is None:
        catalog, images = columns.copy_images()
    else:
        catalog, images = same_images.table.catalog, same_images.images
    targets = columns.targets(None)
    labels = _numbers(targets)
    table = Table(catalog, labels, targets.__getitem__, _are_plain(labels, targets))
    return _Copy(table, images, targets)


def _is_current(copy: _Copy, columns: Columns, rows: Rows) -> bool:
    if rows is not None and len(rows) == 0:
        return True
    if not columns.has_images(copy.images, rows):
        return False
    targets, table = columns.targets(rows), copy.table
    if table.labels is None:
        return are_same_objects(targets, pick(copy.targets, rows))
    old, new = pick(table.labels, rows), _numbers(targets)
    if new is None or not np.array_equal(old, new, equal_nan=True):
        return False
    if old.dtype == new.dtype and _are_plain(new, targets) == table.has_plain_labels:
        return True
    # Some rows of a list may have a narrower dtype than all of them together.
    return are_same_objects(targets, pick(copy.targets, rows))


def _numbers(targets: object) -> NDArray[Any] | None:
    try:
        labels = label_array(targets)
    except _core.UsageError:
        return None
    return None if labels.dtype == object else labels


def _are_plain(labels: NDArray[Any] | None, targets: Any) -> bool:
    """torch collates a label that is a list into a list of columns."""
    if labels is None:
        return False
    return labels.ndim == 1 or len(labels) == 0 or not isinstance(targets[0], (list, tuple))
