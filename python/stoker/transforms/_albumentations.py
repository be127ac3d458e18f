"""albumentations' pipelines as steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False, repr=False)
class Adapter:
    """Calls a pipeline as torchvision calls a step."""

    pipeline: Any

    def __call__(self, image: object) -> Any:
        # A copy, because the array that Pillow lends is read-only.
        pixels = image if isinstance(image, np.ndarray) else np.array(image)
        return self.pipeline(image=pixels)["image"]

    def __repr__(self) -> str:
        return repr(self.pipeline)


def is_pipeline(value: object) -> bool:
    """Whether it is one of albumentations' transforms or groups of them."""
    return any(_name_of(kind) in ("BaseCompose", "BasicTransform") for kind in type(value).__mro__)


def _name_of(kind: type) -> str | None:
    return kind.__name__ if kind.__module__.startswith("albumentations.") else None
