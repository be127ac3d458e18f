"""Steps that change an image's values."""

from collections.abc import Sequence
from dataclasses import dataclass

from stoker._core import Size, Step
from stoker.transforms._arguments import SizeLike, floats, integer, integers, number, range_of
from stoker.transforms._base import Transform

Jitter = float | Sequence[float] | None


@dataclass(eq=False)
class ColorJitter(Transform):
    """Four changes in a random order, each by up to so much either way or by (least, most)."""

    brightness: Jitter = 0
    contrast: Jitter = 0
    saturation: Jitter = 0
    hue: Jitter = 0

    def to_core(self) -> Step:
        factors = [
            _jitter_range(name, getattr(self, name), 1, 0)
            for name in ("brightness", "contrast", "saturation")
        ]
        return Step.color_jitter([*factors, _jitter_range("hue", self.hue, 0, -float("inf"))])


def _jitter_range(
    name: str, jitter: Jitter, neutral: float, floor: float
) -> tuple[float, float] | None:
    values = [0.0] if jitter is None else floats(name, jitter)
    if len(values) == 1:
        values = [max(neutral - values[0], floor), neutral + values[0]]
    return None if values == [neutral, neutral] else range_of(name, values)


@dataclass(eq=False)
class Grayscale(Transform):
    num_output_channels: int = 1

    def to_core(self) -> Step:
        return Step.grayscale(integer("num_output_channels", self.num_output_channels))


@dataclass(eq=False)
class RandomGrayscale(Transform):
    """Keeps the number of channels."""

    p: float = 0.1

    def to_core(self) -> Step:
        return Step.random_grayscale(number("p", self.p))


@dataclass(eq=False)
class GaussianBlur(Transform):
    """`kernel_size` is odd: one side, or (width, height). Within one level of torchvision's."""

    kernel_size: SizeLike
    sigma: float | Sequence[float] = (0.1, 2.0)

    def to_core(self) -> Step:
        sides = integers("kernel_size", self.kernel_size, (1, 2))
        sigma = floats("sigma", self.sigma)
        return Step.gaussian_blur(
            Size(width=sides[0], height=sides[-1]),
            range_of("sigma", sigma * 2 if len(sigma) == 1 else sigma),
        )
