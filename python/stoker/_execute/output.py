"""The form in which the user wants batches: the library, the images' dtype and their layout."""

import contextlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._base.optional import optional_module
from stoker._base.types import Batch
from stoker._core import UsageError

_IMAGE_DTYPES = ("uint8", "float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Output:
    library: str
    dtype: str | None
    """None leaves the transform's."""
    channels_last: bool

    def __post_init__(self) -> None:
        self._module()  # A missing library is reported here, not at first use.

    def wrap(self, array: NDArray[Any]) -> Any:
        """One of the core's arrays as the user's library has it, with no copy."""
        return self._module().from_numpy(array) if self.library == "torch" else array

    def wrap_images(self, array: NDArray[Any]) -> Any:
        """The core hands bfloat16 over as int16, which NumPy knows."""
        images = self.wrap(array)
        return images.view(self._module().bfloat16) if self.dtype == "bfloat16" else images

    def format(self, batch: Batch) -> Batch:
        """Does to a batch from Python steps what the core does to its own."""
        if self.dtype is None and not self.channels_last:
            return batch
        if type(batch) not in (list, tuple) or not batch or getattr(batch[0], "ndim", 0) != 4:
            raise UsageError(
                "dtype and channels_last apply to batches that are [images, ...], with images of "
                "four dimensions. Leave them out, and convert in collate_fn."
            )
        return type(batch)([self._convert(batch[0]), *batch[1:]])

    def _convert(self, images: Any) -> Any:
        dtype = self.dtype
        if dtype == "uint8" and "uint8" not in str(images.dtype):
            raise UsageError(f"dtype=uint8 cannot hold the transform's {images.dtype}.")
        if isinstance(images, np.ndarray):
            if dtype is not None:
                images = images.astype(dtype, copy=False)
            if self.channels_last:
                images = np.ascontiguousarray(images.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
            return images
        torch = sys.modules["torch"]
        layout = torch.channels_last if self.channels_last else torch.preserve_format
        return images.to(getattr(torch, dtype) if dtype else images.dtype, memory_format=layout)

    def _module(self) -> Any:
        """The library that has the batches' dtype."""
        if self.library not in ("torch", "numpy"):
            raise UsageError(f'output must be "torch" or "numpy", not {self.library!r}.')
        if self.library == "numpy" and self.dtype != "bfloat16":
            return np
        name = "torch" if self.library == "torch" else "ml_dtypes"
        if (module := sys.modules.get(name) or optional_module(name)) is None:
            raise UsageError(
                'torch is not installed. Install it, or pass output="numpy".'
                if name == "torch"
                else "NumPy has no bfloat16 of its own. Install ml_dtypes, or choose another dtype."
            )
        return module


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
