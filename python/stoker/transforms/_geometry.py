"""Steps that move pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from stoker._core import AffineRanges, Step, UsageError
from stoker.transforms._arguments import (
    Fill,
    Interpolation,
    InterpolationMode,
    SizeLike,
    angles_of,
    center_of,
    fill_of,
    filter_of,
    floats,
    integer,
    integers,
    number,
    padding_of,
    range_of,
    size_of,
)
from stoker.transforms._base import V1, V2, Transform


@dataclass(eq=False)
class Resize(Transform):
    """To (height, width), or so that the short side is `size`. Pillow always antialiases.

    Where `size` is None, the long side becomes `max_size`.
    """

    size: SizeLike | None
    interpolation: Interpolation = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def to_core(self) -> Step:
        how = filter_of(self.interpolation)
        limit = None if self.max_size is None else integer("max_size", self.max_size)
        if self.size is None and limit is not None:
            return Step.resize_long_side(limit, how)
        sides = integers("size", self.size, (1, 2))
        if len(sides) == 1:
            return Step.resize_short_side(sides[0], how, limit)
        if self.max_size is not None:
            raise UsageError("Resize takes max_size only where size is one number, the short side.")
        return Step.resize(size_of(sides), how)

    def _version(self) -> str:
        return V2 if self.size is None else V1


@dataclass(eq=False)
class RandomResizedCrop(Transform):
    """A crop of a random share of the area and a random ratio, resized to `size`."""

    size: SizeLike
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def to_core(self) -> Step:
        scale, ratio = range_of("scale", self.scale), range_of("ratio", self.ratio)
        how = filter_of(self.interpolation)
        return Step.random_resized_crop(size_of(self.size), scale, ratio, how)


@dataclass(eq=False)
class CenterCrop(Transform):
    """Pads with 0 where the image is smaller than `size`."""

    size: SizeLike

    def to_core(self) -> Step:
        return Step.center_crop(size_of(self.size))


@dataclass(eq=False)
class RandomCrop(Transform):
    """A crop of `size` at a random place in the padded image."""

    size: SizeLike
    padding: SizeLike | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def to_core(self) -> Step:
        padding = padding_of(self.padding, self.fill, self.padding_mode)
        return Step.random_crop(size_of(self.size), padding, bool(self.pad_if_needed))


@dataclass(eq=False)
class RandomHorizontalFlip(Transform):
    p: float = 0.5

    def to_core(self) -> Step:
        return Step.random_horizontal_flip(number("p", self.p))


@dataclass(eq=False)
class RandomVerticalFlip(Transform):
    p: float = 0.5

    def to_core(self) -> Step:
        return Step.random_vertical_flip(number("p", self.p))


@dataclass(eq=False)
class Pad(Transform):
    """On all sides, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: SizeLike
    fill: Fill = 0
    padding_mode: str = "constant"

    def to_core(self) -> Step:
        return Step.pad(padding_of(self.padding, self.fill, self.padding_mode))


@dataclass(eq=False)
class RandomRotation(Transform):
    """Counter-clockwise, by up to `degrees` either way or by (least, most)."""

    degrees: float | Sequence[float]
    interpolation: Interpolation = InterpolationMode.NEAREST
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def to_core(self) -> Step:
        return Step.random_rotation(
            angles_of("degrees", self.degrees),
            filter_of(self.interpolation),
            bool(self.expand),
            center_of(self.center),
            fill_of(self.fill),
        )


@dataclass(eq=False)
class RandomAffine(Transform):
    """Shears, scales, turns clockwise and moves the image, and keeps its size."""

    degrees: float | Sequence[float]
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = 0
    center: Sequence[float] | None = None

    def to_core(self) -> Step:
        shear = [0.0] if self.shear is None else floats("shear", self.shear)
        shear_x, shear_y = (shear[:2], shear[2:]) if len(shear) == 4 else (shear, 0)
        ranges = AffineRanges(
            angles_of("degrees", self.degrees),
            (0, 0) if self.translate is None else range_of("translate", self.translate),
            (1, 1) if self.scale is None else range_of("scale", self.scale),
            angles_of("shear", shear_x),
            angles_of("shear", shear_y),
        )
        how = filter_of(self.interpolation)
        return Step.random_affine(ranges, how, fill_of(self.fill), center_of(self.center))
