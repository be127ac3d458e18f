"""Steps that make tensors, and those that follow them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stoker._core import Scale, Step, UsageError
from stoker.transforms._arguments import dtype_name, floats, number, range_of
from stoker.transforms._base import V2, Transform


@dataclass(eq=False)
class ToTensor(Transform):
    """From an image to float32 values from 0 to 1, channels first."""

    def to_core(self) -> Step:
        return Step.to_tensor()


@dataclass(eq=False)
class PILToTensor(Transform):
    """From an image to its uint8 values, channels first."""

    def to_core(self) -> Step:
        return Step.pil_to_tensor()


@dataclass(eq=False)
class Normalize(Transform):
    """(value - mean) / std, for each channel."""

    mean: Any
    std: Any
    inplace: bool = False

    def to_core(self) -> Step:
        return Step.normalize(floats("mean", self.mean), floats("std", self.std))


@dataclass(eq=False)
class ToImage(Transform):
    """Like PILToTensor, but it lets a tensor through."""

    def to_core(self) -> Step:
        return Step.to_image()

    def _version(self) -> str:
        return V2


@dataclass(eq=False)
class ToDtype(Transform):
    """To float32 or uint8. With `scale`, bytes become floats from 0 to 1, as v2 computes them."""

    dtype: Any
    scale: bool = False

    def to_core(self) -> Step:
        return dtype_step(self.dtype, Scale.multiplied if self.scale else Scale.whole)

    def _version(self) -> str:
        return V2


@dataclass(eq=False)
class ConvertImageDtype(Transform):
    """To float32 or uint8. Bytes become the floats that ToTensor makes."""

    dtype: Any

    def to_core(self) -> Step:
        return dtype_step(self.dtype, Scale.divided)


@dataclass(eq=False)
class RandomErasing(Transform):
    """Fills a box with a number, one for each channel, or "random" normal noise."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    inplace: bool = False

    def to_core(self) -> Step:
        is_noise = isinstance(self.value, str) and self.value == "random"
        return Step.random_erasing(
            number("p", self.p),
            range_of("scale", self.scale),
            range_of("ratio", self.ratio),
            None if is_noise else floats("value", self.value),
        )


def dtype_step(dtype: object, to_floats: Scale) -> Step:
    name = dtype_name(dtype)
    if name not in ("float32", "uint8"):
        raise UsageError(
            f"Stoker's steps make float32 or uint8, not {dtype!r:.60}; for 16-bit batches, give "
            "the loader dtype=."
        )
    return Step.to_dtype(to_floats if name == "float32" else Scale.none)
