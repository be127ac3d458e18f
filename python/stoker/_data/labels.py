"""From labels as users have them to one array."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._core import UsageError

_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


def label_array(labels: Any, keeps_lists: bool = False) -> NDArray[Any]:
    """One row a label, with the dtype that torch's default_collate would give.

    Labels that are not numbers, or vectors of one length, stay as they are, with dtype object.
    With `keeps_lists`, so do vectors that are Python's lists or tuples.
    """
    if hasattr(labels, "__next__"):
        labels = list(labels)
    if isinstance(labels, (str, bytes, Mapping, set)) or not _has_rows(labels):
        raise UsageError(f"labels must have an entry for each image, but it is {labels!r:.60}.")
    are_lists = keeps_lists and isinstance(next(iter(labels), None), (list, tuple))
    array = None if are_lists else _as_table(labels)
    if array is None or array.dtype.kind in "USO" or array.ndim > 2 or 0 in array.shape[1:]:
        return _objects(labels)
    if array.dtype.name not in _DTYPES:
        raise UsageError(
            f"Labels cannot be {array.dtype}. Convert them to one of {', '.join(_DTYPES)}."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def python_label(label: Any) -> Any:
    """A row of such an array, as a Python number where that collates to the same dtype."""
    is_number = isinstance(label, np.generic)
    return label.item() if is_number and label.dtype.name in ("bool", "int64", "float64") else label


def _has_rows(labels: Any) -> bool:
    return hasattr(labels, "__len__") and getattr(labels, "ndim", 1) > 0


def _as_table(labels: Any) -> NDArray[Any] | None:
    # NumPy would give each text the room of the longest.
    if isinstance(next(iter(labels), None), (str, bytes, Mapping)):
        return None
    try:
        array = np.asarray(labels.detach().cpu() if hasattr(labels, "detach") else labels)
        # A pandas column of lists has the dtype object.
        return np.asarray(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError):
        return None


def _objects(labels: Any) -> NDArray[Any]:
    is_text = isinstance(labels, np.ndarray) and labels.dtype.kind in "US"
    is_frame = hasattr(labels, "columns")  # which would give its columns' names
    rows = labels.tolist() if is_text else labels.to_numpy().tolist() if is_frame else list(labels)
    if all(
        row is None or isinstance(row, Number) or type(row).__name__ == "NAType" for row in rows
    ):
        raise UsageError(
            "Some labels are missing or too large, where the others are numbers. Drop or fill "
            "those rows."
        )
    return np.fromiter(rows, object, len(rows))
