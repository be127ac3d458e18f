"""torchvision's transforms, with its names and arguments, run by the core.

Given the same random parameters, each gives the bits that torchvision gives on Pillow images.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker import _core
from stoker._core import Step, UsageError
from stoker._images import draw_key, wrap_sample
from stoker._optional import optional_module
from stoker._transform_arguments import (
    Fill,
    Interpolation,
    InterpolationMode,
    SizeLike,
    filter_of,
    floats,
    integers,
    padding_of,
    range_of,
    size_of,
)

__all__ = [
    "CenterCrop",
    "Compose",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToTensor",
]


@dataclass(eq=False)
class _Transform:
    """Holds arguments under torchvision's names, so `_step` reads its objects too."""

    def __post_init__(self) -> None:
        self._step()  # Wrong arguments are reported where they are written.

    def _step(self) -> Step:
        raise NotImplementedError

    def __call__(self, image: Any) -> Any:
        """Runs natively on an RGB or grey Pillow image; anything else goes to torchvision."""
        if _is_plain_image(image):
            return _run(_core.Compose([self._step()]), image)
        library = optional_module("torchvision.transforms")
        if library is None:
            raise TypeError(
                f"{type(self).__name__} takes a Pillow image of mode RGB or L, not "
                f"{image!r:.60}. Install torchvision for other inputs."
            )
        arguments = dataclasses.asdict(self)
        if "interpolation" in arguments:
            name = filter_of(arguments["interpolation"]).name
            given = getattr(arguments["interpolation"], "value", None)
            arguments["interpolation"] = library.InterpolationMode(
                given if isinstance(given, str) else name
            )
        own = next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)
        return getattr(library, own.__name__)(**arguments)(image)


@dataclass(eq=False)
class Compose:
    """Steps in a row. Grouping steps in another Compose changes no result."""

    transforms: Sequence[Any]

    def __call__(self, image: Any) -> Any:
        steps = list(_flatten(self.transforms))
        if _is_plain_image(image) and all(map(_native_kind, steps)):
            return _run(native(Compose(steps)), image)
        for step in steps:
            image = step(image)
        return image


@dataclass(eq=False)
class Resize(_Transform):
    """To (height, width), or so that the short side is `size`. Pillow always antialiases."""

    size: SizeLike
    interpolation: Interpolation = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def _step(self) -> Step:
        sides, how = integers("size", self.size, (1, 2)), filter_of(self.interpolation)
        if len(sides) == 1:
            limit = None if self.max_size is None else integers("max_size", self.max_size, (1,))[0]
            return Step.resize_short_side(sides[0], how, limit)
        if self.max_size is not None:
            raise UsageError("Resize takes max_size only where size is one number, the short side.")
        return Step.resize(size_of(sides), how)


@dataclass(eq=False)
class RandomResizedCrop(_Transform):
    """A crop of a random share of the area and a random ratio, resized to `size`."""

    size: SizeLike
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = InterpolationMode.BILINEAR
    antialias: bool | None = True

    def _step(self) -> Step:
        scale, ratio = range_of("scale", self.scale), range_of("ratio", self.ratio)
        how = filter_of(self.interpolation)
        return Step.random_resized_crop(size_of(self.size), scale, ratio, how)


@dataclass(eq=False)
class CenterCrop(_Transform):
    """Pads with black where the image is smaller than `size`."""

    size: SizeLike

    def _step(self) -> Step:
        return Step.center_crop(size_of(self.size))


@dataclass(eq=False)
class RandomCrop(_Transform):
    """A crop of `size` at a random place in the padded image."""

    size: SizeLike
    padding: SizeLike | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def _step(self) -> Step:
        padding = padding_of(self.padding, self.fill, self.padding_mode)
        return Step.random_crop(size_of(self.size), padding, bool(self.pad_if_needed))


@dataclass(eq=False)
class RandomHorizontalFlip(_Transform):
    p: float = 0.5

    def _step(self) -> Step:
        return Step.random_horizontal_flip(floats("p", self.p, 1)[0])


@dataclass(eq=False)
class RandomVerticalFlip(_Transform):
    p: float = 0.5

    def _step(self) -> Step:
        return Step.random_vertical_flip(floats("p", self.p, 1)[0])


@dataclass(eq=False)
class ToTensor(_Transform):
    """From an image to float32 values from 0 to 1, channels first."""

    def _step(self) -> Step:
        return Step.to_tensor()


@dataclass(eq=False)
class PILToTensor(_Transform):
    """From an image to its uint8 values, channels first."""

    def _step(self) -> Step:
        return Step.pil_to_tensor()


@dataclass(eq=False)
class Normalize(_Transform):
    """(value - mean) / std, for each channel."""

    mean: Any
    std: Any
    inplace: bool = False

    def _step(self) -> Step:
        return Step.normalize(floats("mean", self.mean), floats("std", self.std))


_TORCHVISION = "torchvision.transforms.transforms"
_KINDS = {kind.__name__: kind for kind in _Transform.__subclasses__()}


def native(transform: Any) -> _core.Compose:
    """The core's form of a transform: None, or steps of this module or of torchvision's v1."""
    steps = []
    for step in _flatten([] if transform is None else [transform]):
        kind = _native_kind(step)
        if kind is None:
            raise TypeError(
                f"Stoker cannot run the step {step!r:.100}. It runs {', '.join(sorted(_KINDS))}, "
                "from stoker.transforms or torchvision.transforms. Apply other steps to the batch."
            )
        steps.append(kind._step(step))
    return _core.Compose(steps)


def _native_kind(step: Any) -> type[_Transform] | None:
    """A subclass may compute anything, so only the classes themselves count."""
    kind = type(step)
    return _KINDS.get(kind.__name__) if kind.__module__ in (__name__, _TORCHVISION) else None


def _flatten(steps: Sequence[Any]) -> Iterator[Any]:
    for step in steps:
        kind = type(step)
        if kind.__name__ == "Compose" and kind.__module__ in (__name__, _TORCHVISION):
            yield from _flatten(step.transforms)
        else:
            yield step


def _is_plain_image(image: Any) -> bool:
    return isinstance(getattr(image, "mode", None), str) and image.mode in ("RGB", "L")


def _run(steps: _core.Compose, image: Any) -> Any:
    return wrap_sample(*steps.run_on_pixels(np.atleast_3d(np.asarray(image)), draw_key()))
