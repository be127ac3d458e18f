"""Steps made of other steps, which may be any callables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from stoker import _core
from stoker._base.images import draw_key
from stoker.transforms._arguments import number
from stoker.transforms._base import is_plain_image, run
from stoker.transforms._recognize import flatten, split


@dataclass(eq=False)
class Compose:
    """Steps in a row. Grouping steps in another Compose changes no result."""

    transforms: Sequence[Any]

    def __call__(self, image: object) -> Any:
        return _call(self.transforms, image)


@dataclass(eq=False)
class RandomApply:
    """All of the steps, with probability `p`, or none."""

    transforms: Sequence[Any]
    p: float = 0.5

    def __post_init__(self) -> None:
        _core.Step.random_apply([], number("p", self.p))

    def __call__(self, image: object) -> Any:
        return _call(self.transforms, image) if draw_key() / 2**63 < self.p else image


def _call(transforms: Iterable[Any], image: object) -> Any:
    steps = list(flatten(transforms))
    if is_plain_image(image) and (parts := split(steps)).native:
        image, steps = run(parts.native, image), parts.python
    for step in steps:
        image = step(image)
    return image
