"""One sample outside the loader: its random key, and its pixels as torchvision would give them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._base.optional import optional_module


def draw_key() -> int:
    """From the generator that torchvision's transforms use, which torch seeds in each worker."""
    if torch := optional_module("torch"):
        return int(torch.randint(2**63 - 1, (), device="cpu"))
    return int(np.random.randint(2**63 - 1, dtype=np.int64))


def wrap_sample(pixels: NDArray[Any], is_tensor: bool) -> Any:
    """A torch tensor or a Pillow image; the array itself where that library is missing."""
    library = optional_module("torch" if is_tensor else "PIL.Image")
    if library is None:
        return pixels
    if is_tensor:
        return library.from_numpy(pixels)
    return library.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
