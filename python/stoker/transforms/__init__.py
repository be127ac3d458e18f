"""torchvision's transforms, with its names and arguments, run by the core.

Given the same random parameters, each gives the bits that torchvision gives on Pillow images.
"""

from stoker.transforms._arguments import InterpolationMode
from stoker.transforms._auto_augment import (
    AutoAugment,
    AutoAugmentPolicy,
    RandAugment,
    TrivialAugmentWide,
)
from stoker.transforms._colour import ColorJitter, GaussianBlur, Grayscale, RandomGrayscale
from stoker.transforms._containers import Compose, RandomApply
from stoker.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from stoker.transforms._recognize import native as native
from stoker.transforms._tensors import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    RandomErasing,
    ToDtype,
    ToImage,
    ToTensor,
)

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "TrivialAugmentWide",
]

# Pickles name a class by its module, so they hold the public name.
for _name in __all__:
    globals()[_name].__module__ = __name__
