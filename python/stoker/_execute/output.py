"""From the core's arrays to what the user asked for, with no copy."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._base.optional import optional_module
from stoker._core import UsageError

_IMAGE_DTYPES = ("uint8", "float32", "float16", "bfloat16")

Converter = Callable[[list[NDArray[Any]]], list[Any]]


def image_dtype_name(dtype: Any) -> str | None:
    """The name of a torch dtype, a NumPy dtype or a string; None stays None."""
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.")
    if name not in _IMAGE_DTYPES:
        with contextlib.suppress(TypeError):
            name = np.dtype(dtype).name
    if name not in _IMAGE_DTYPES:
        raise UsageError(f"dtype must be one of {', '.join(_IMAGE_DTYPES)}, not {name}.")
    return name


def converter(output: str, dtype: str | None) -> Converter:
    """Converts a batch's arrays, of which the images come first. Imports what it needs."""
    wrap: Callable[[NDArray[Any]], Any]
    if output == "torch":
        library = optional_module("torch")
        if library is None:
            raise UsageError('torch is not installed. Install it, or pass output="numpy".')
        wrap = library.from_numpy
    elif output == "numpy":
        library = optional_module("ml_dtypes") if dtype == "bfloat16" else np
        if library is None:
            raise UsageError(
                "NumPy has no bfloat16 of its own. Install ml_dtypes, or choose another dtype."
            )
        wrap = np.asarray
    else:
        raise UsageError(f'output must be "torch" or "numpy", not {output!r}.')

    def convert(arrays: list[NDArray[Any]]) -> list[Any]:
        results = [wrap(array) for array in arrays]
        if dtype == "bfloat16":
            results[0] = results[0].view(library.bfloat16)
        return results

    return convert
