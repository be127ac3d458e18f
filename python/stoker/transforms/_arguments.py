"""The forms that torchvision accepts for an argument, as the one that the core takes."""

import enum
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._core import UsageError


class InterpolationMode(enum.Enum):
    """torchvision's members work too, as do Pillow's constants and these values."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    LANCZOS = "lanczos"


Interpolation = enum.Enum | int | str
SizeLike = int | Sequence[int]
Fill = float | Sequence[float] | None

# Pillow has one nearest filter, and numbers for names.
_FILTER_NAMES = {
    "nearest-exact": "nearest",
    0: "nearest",
    1: "lanczos",
    2: "bilinear",
    3: "bicubic",
}


def filter_of(interpolation: Any) -> _core.Filter:
    value = getattr(interpolation, "value", interpolation)
    try:
        return _core.Filter[_FILTER_NAMES.get(value, value)]
    except (KeyError, TypeError):
        raise UsageError(
            f"interpolation must be NEAREST, BILINEAR, BICUBIC or LANCZOS, not {interpolation!r}."
        ) from None


def integers(name: str, value: Any, lengths: tuple[int, ...]) -> list[int]:
    """One whole number, or a sequence of one of these lengths."""
    try:
        items = list(value) if np.iterable(value) else [value]
        numbers = [int(item) if isinstance(item, float) else operator.index(item) for item in items]
    except (TypeError, ValueError, OverflowError):
        items = numbers = []
    if len(numbers) not in lengths or numbers != items or max(map(abs, numbers)) >= 2**31:
        counts = " or ".join(str(length) for length in lengths if length > 1)
        several = f", or {counts} of them" if counts else ""
        raise UsageError(f"{name} must be a whole number of pixels{several}, not {value!r:.60}.")
    return numbers


def integer(name: str, value: object) -> int:
    whole = number(name, value)
    if not (abs(whole) < 2**31 and whole.is_integer()):
        raise UsageError(f"{name} must be a whole number, not {value!r:.60}.")
    return int(whole)


def floats(name: str, value: Any, length: int | None = None) -> list[float]:
    """One number, or a sequence, array or tensor of them."""
    try:
        plain = value.tolist() if hasattr(value, "tolist") else value
        numbers = [float(item) for item in np.ravel(plain)]
    except (TypeError, ValueError):
        numbers = []
    if not numbers or length not in (None, len(numbers)):
        wanted = {None: "a number, or one for each channel", 1: "a number", 2: "two numbers"}
        raise UsageError(f"{name} must be {wanted[length]}, not {value!r:.60}.")
    return numbers


def number(name: str, value: object) -> float:
    return floats(name, value, 1)[0]


def range_of(name: str, value: object) -> tuple[float, float]:
    least, most = floats(name, value, 2)
    return least, most


def angles_of(name: str, value: object) -> tuple[float, float]:
    """From the most either way, or (least, most)."""
    angles = floats(name, value)
    return (-angles[0], angles[0]) if len(angles) == 1 else range_of(name, value)


def center_of(center: object) -> tuple[float, float] | None:
    return None if center is None else range_of("center", center)


def fill_of(fill: object) -> list[float]:
    return floats("fill", 0 if fill is None else fill)


def dtype_name(dtype: object) -> str:
    """From torch's type, NumPy's, or the name."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def size_of(size: object) -> _core.Size:
    """From a square's side, or (height, width)."""
    sides = integers("size", size, (1, 2))
    return _core.Size(width=sides[-1], height=sides[0])


def padding_of(padding: object, fill: object, mode: object) -> _core.Padding:
    """From all sides' padding, (left and right, top and bottom), or (left, top, right, bottom)."""
    sides = integers("padding", 0 if padding is None else padding, (1, 2, 4))
    left, top, right, bottom = sides * (4 // len(sides))
    if not isinstance(mode, str) or mode not in _core.PaddingMode.__members__:
        raise UsageError(
            f"padding_mode must be constant, edge, reflect or symmetric, not {mode!r:.60}."
        )
    return _core.Padding(left, top, right, bottom, _core.PaddingMode[mode], fill_of(fill))
