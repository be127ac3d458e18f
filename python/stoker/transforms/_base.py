"""What all steps share: they hold arguments, and can be called on one sample."""

from dataclasses import Field, dataclass, fields
from types import ModuleType
from typing import Any

import numpy as np

from stoker import _core
from stoker._base.images import draw_key, wrap_sample
from stoker._base.optional import optional_module
from stoker._base.pillow import compose, leaves_arithmetic_to_pillow
from stoker.transforms._arguments import dtype_name, filter_of

PACKAGE = "stoker.transforms"
V1 = "torchvision.transforms"
V2 = "torchvision.transforms.v2"

# The steps whose values come from Pillow's arithmetic. The others move pixels, or are torch's.
_COMPUTED_BY_PILLOW = {
    "AutoAugment",
    "ColorJitter",
    "Grayscale",
    "RandAugment",
    "RandomAffine",
    "RandomGrayscale",
    "RandomResizedCrop",
    "RandomRotation",
    "Resize",
    "TrivialAugmentWide",
}


@dataclass(eq=False)
class Transform:
    """Holds arguments under torchvision's names, so `to_core` reads its objects too."""

    def __post_init__(self) -> None:
        self.to_core()  # Wrong arguments are reported where they are written.

    def to_core(self) -> _core.Step:
        raise NotImplementedError

    def _version(self) -> str:
        """The module of torchvision's class of the same name and arithmetic."""
        return V1

    def __call__(self, image: object) -> Any:
        """Runs natively on an RGB or grey Pillow image; anything else goes to torchvision."""
        own = next(kind for kind in type(self).__mro__ if kind.__module__ == PACKAGE)
        if is_plain_image(image) and not needs_pillow(own):
            return run([self.to_core()], image)
        library = optional_module(self._version())
        if library is None:
            raise TypeError(
                f"{own.__name__} takes a Pillow image of mode RGB or L, not {image!r:.60}. "
                "Install torchvision for other inputs."
            )
        arguments = {
            field.name: _for_torchvision(field, getattr(self, field.name), library)
            for field in fields(own)
        }
        return getattr(library, own.__name__)(**arguments)(image)


def _for_torchvision(field: Field[Any], argument: object, library: ModuleType) -> Any:
    name = field.name
    value = getattr(argument, "value", argument)
    if name == "interpolation":
        return library.InterpolationMode(value if isinstance(value, str) else filter_of(value).name)
    if name == "policy":
        return library.AutoAugmentPolicy(value)
    if name == "dtype":
        return getattr(optional_module("torch"), dtype_name(argument))
    if name in ("brightness", "contrast", "saturation", "hue", "fill") and argument is None:
        return field.default  # On tensors, RandAugment's fill of None is not one of 0.
    return argument


def is_plain_image(image: Any) -> bool:
    return isinstance(getattr(image, "mode", None), str) and image.mode in ("RGB", "L")


def needs_pillow(kind: type) -> bool:
    """Whether only the installed Pillow can give the pixels of this class of step."""
    return kind.__name__ in _COMPUTED_BY_PILLOW and leaves_arithmetic_to_pillow()


def run(steps: list[_core.Step], image: object) -> Any:
    pixels = np.atleast_3d(np.asarray(image))
    return wrap_sample(*compose(steps).run_on_pixels(pixels, draw_key()))
