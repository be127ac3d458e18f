"""Steps that choose among a set of operations."""

import enum
from dataclasses import dataclass
from typing import Any

from stoker import _core
from stoker._core import Dialect, Step, UsageError
from stoker.transforms._arguments import (
    Fill,
    Interpolation,
    InterpolationMode,
    fill_of,
    filter_of,
    integer,
)
from stoker.transforms._base import Transform


class AutoAugmentPolicy(enum.Enum):
    """torchvision's members work too, as do these values."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


_POLICIES = {
    "imagenet": _core.imagenet_policy,
    "cifar10": _core.cifar10_policy,
    "svhn": _core.svhn_policy,
}


@dataclass(eq=False)
class RandAugment(Transform):
    """`num_ops` random operations, all at one magnitude."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = None

    def to_core(self, dialect: Dialect = Dialect.v1) -> Step:
        return Step.rand_augment(
            integer("num_ops", self.num_ops),
            integer("magnitude", self.magnitude),
            integer("num_magnitude_bins", self.num_magnitude_bins),
            options_of(self, dialect),
        )


@dataclass(eq=False)
class TrivialAugmentWide(Transform):
    """One random operation at a random magnitude."""

    num_magnitude_bins: int = 31
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = None

    def to_core(self, dialect: Dialect = Dialect.v1) -> Step:
        bins = integer("num_magnitude_bins", self.num_magnitude_bins)
        return Step.trivial_augment_wide(bins, options_of(self, dialect))


@dataclass(eq=False)
class AutoAugment(Transform):
    """A random pair of operations from a learned policy."""

    policy: enum.Enum | str = AutoAugmentPolicy.IMAGENET
    interpolation: Interpolation = InterpolationMode.NEAREST
    fill: Fill = None

    def to_core(self) -> Step:
        rows = _POLICIES.get(str(getattr(self.policy, "value", self.policy)))
        if rows is None:
            raise UsageError(f"policy must be IMAGENET, CIFAR10 or SVHN, not {self.policy!r:.60}.")
        return Step.auto_augment(rows(), options_of(self, Dialect.v1))


def options_of(step: Any, dialect: Dialect) -> _core.OperationOptions:
    return _core.OperationOptions(filter_of(step.interpolation), fill_of(step.fill), dialect)
