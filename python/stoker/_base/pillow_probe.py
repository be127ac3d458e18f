"""Finds the release of Pillow that the installed one computes like, by comparing pixels.

A version number cannot tell: Pillow-SIMD and patched builds round in their own ways.
"""

import importlib
import random
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from stoker._core import Compose, Filter, PillowRule, Size, Step

# From (width, height) to (width, height). They lie on both sides of each rule's condition for
# filtering vertically first.
RESIZES = [
    ((29, 16), (11, 13)),
    ((9, 7), (14, 16)),
    ((16, 24), (12, 16)),
    ((16, 25), (12, 16)),
    ((9, 17), (14, 16)),
    ((3, 300), (5, 40)),
    ((3, 301), (5, 40)),
]

Case = tuple[Step, Any, Any]  # A step, an image, and what Pillow makes of it.


def matching_rule() -> PillowRule | None:
    """None if no rule gives Pillow's pixels. Raises ImportError without Pillow."""
    library = importlib.import_module("PIL.Image")
    cases = [*_resizes(library), *_warps(library), *_recolourings(library)]
    return next((rule for rule in PillowRule if all(_agrees(rule, *case) for case in cases)), None)


def _agrees(rule: PillowRule, step: Step, image: object, wanted: Any) -> bool:
    pixels, _ = Compose([step], rule).run_on_pixels(np.asarray(image), 0)
    return bool(pixels.tobytes() == wanted.tobytes())


def _noise(library: ModuleType, size: tuple[int, int]) -> Any:
    return library.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1]))


def _resizes(library: ModuleType) -> Iterator[Case]:
    for size, resized in RESIZES:
        image = _noise(library, size)
        for how in Filter:
            wanted = image.resize(resized, getattr(library, how.name.upper()))
            yield Step.resize(Size(*resized), how), image, wanted


def _warps(library: ModuleType) -> Iterator[Case]:
    image = _noise(library, (13, 11))
    for how in (Filter.nearest, Filter.bilinear, Filter.bicubic):
        wanted = image.rotate(17, getattr(library, how.name.upper()))
        yield Step.random_rotation((17, 17), how, False, None, [0]), image, wanted


def _recolourings(library: ModuleType) -> Iterator[Case]:
    enhance = importlib.import_module("PIL.ImageEnhance")
    image = _noise(library, (13, 11))
    # In the order of color_jitter's ranges: brightness, contrast, saturation and hue.
    changes = [
        (1.375, enhance.Brightness(image).enhance(1.375)),
        (0.625, enhance.Contrast(image).enhance(0.625)),
        (1.375, enhance.Color(image).enhance(1.375)),
        (0.0, image.convert("HSV").convert("RGB")),
    ]
    for place, (amount, wanted) in enumerate(changes):
        ranges = [(amount, amount) if other == place else None for other in range(len(changes))]
        yield Step.color_jitter(ranges), image, wanted
