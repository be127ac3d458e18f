"""From labels as users have them to one array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._core import UsageError

_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_RULE = "A label is a number, or a vector of numbers of one length"


def label_array(labels: Any) -> NDArray[Any]:
    """One row a label, with the dtype that torch's default_collate would give."""
    try:
        array = np.asarray(labels.detach().cpu() if hasattr(labels, "detach") else labels)
        if array.dtype == object and array.ndim > 0:  # as a pandas column of lists is
            array = np.asarray(array.tolist())
        elif array.ndim == 0 and hasattr(labels, "__next__"):
            array = np.asarray(list(labels))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The labels do not form a table ({error}). {_RULE}.") from None

    if array.ndim == 0:
        raise UsageError(f"labels must have an entry for each image, but it is {labels!r:.60}.")
    if array.dtype.kind in "US":
        raise UsageError(
            f"The labels are text. {_RULE}: number the classes first, for example with "
            "classes, labels = numpy.unique(labels, return_inverse=True)."
        )
    if array.dtype == object:
        raise UsageError(
            f"Some labels are missing, too large or no numbers. {_RULE}: drop or fill those rows."
        )
    if array.dtype.name not in _DTYPES:
        raise UsageError(
            f"Labels cannot be {array.dtype}. Convert them to one of {', '.join(_DTYPES)}."
        )
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise UsageError(f"Each label has the shape {list(array.shape[1:])}. {_RULE}.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def python_label(label: Any) -> Any:
    """A row of such an array, as a Python number where that collates to the same dtype."""
    is_plain = label.ndim == 0 and label.dtype.name in ("bool", "int64", "float64")
    return label.item() if is_plain else label
