"""Reads torchvision's objects, where their attributes or meaning differ from those of ours."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stoker import _core
from stoker._core import Dialect, Scale, Step, UsageError
from stoker.transforms import _auto_augment, _colour, _geometry, _tensors
from stoker.transforms._arguments import floats, integer, number, range_of
from stoker.transforms._base import V2, Transform

KINDS: dict[str, Any] = {
    name: kind
    for module in (_auto_augment, _colour, _geometry, _tensors)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and Transform in kind.__bases__
}

V2_ONLY: dict[str, Callable[[], Step]] = {
    "Identity": Step.identity,
    "RGB": Step.rgb,
    "ToPureTensor": Step.identity,
}


def step_of(step: Any, library: str) -> Step:
    """Raises UsageError for what the core does not reproduce."""
    name = type(step).__name__
    if name in V2_ONLY:
        return V2_ONLY[name]()
    dialect = Dialect.v2 if library == V2 else Dialect.v1
    arguments = SimpleNamespace(**vars(step))
    if dialect == Dialect.v2:
        _translate_v2(name, arguments)
    if name == "AutoAugment":
        policy = [[_policy_step(*item) for item in row] for row in arguments.policies]
        return Step.auto_augment(policy, _auto_augment.options_of(arguments, dialect))
    if name == "ColorJitter":
        # Here only None leaves a change out. A hue of (0, 0) still passes through HSV.
        ranges = {key: vars(step)[key] for key in ("brightness", "contrast", "saturation", "hue")}
        return Step.color_jitter([pair and range_of(key, pair) for key, pair in ranges.items()])
    if name == "ConvertImageDtype" and dialect == Dialect.v2:
        return _tensors.dtype_step(step.dtype, Scale.multiplied)
    if name == "Normalize" and any(map(_has_axes, (step.mean, step.std))):
        raise UsageError("Normalize's mean and std must be flat: one number for each channel.")
    extra = [dialect] if name in ("RandAugment", "TrivialAugmentWide") else []
    made: Step = KINDS[name].to_core(arguments, *extra)
    return made


def _translate_v2(name: str, arguments: SimpleNamespace) -> None:
    if hasattr(arguments, "_fill"):
        arguments.fill = _image_fill(arguments._fill)  # noqa: SLF001
    if hasattr(arguments, "_log_ratio"):
        # v2 takes the logarithms once, and misses a ratio that is assigned later.
        used = [math.exp(value) for value in floats("ratio", arguments._log_ratio)]  # noqa: SLF001
        pairs = zip(used, range_of("ratio", arguments.ratio), strict=True)
        if not all(math.isclose(*pair, rel_tol=1e-5) for pair in pairs):
            raise UsageError(f"{name}'s ratio was changed after it was made, which v2 ignores.")
    if name == "AutoAugment":
        arguments.policies = arguments._policies  # noqa: SLF001
    elif name == "RandomErasing" and arguments.value is None:
        arguments.value = "random"
    elif name == "RandomCrop" and arguments.padding is not None:
        left, right, top, bottom = arguments.padding
        arguments.padding = [left, top, right, bottom]
        mirrors = arguments.padding_mode in ("reflect", "symmetric")
        if arguments.pad_if_needed and (mirrors or min(arguments.padding) < 0):
            raise UsageError(
                "v2 adds pad_if_needed to a mirrored or negative padding in one go, where Stoker "
                "pads twice as v1 does."
            )


def _image_fill(fills: dict[Any, Any]) -> Any:
    """v2 chooses a fill by the sample's type."""
    others = fills.get("others")
    for kind, fill in fills.items():
        if getattr(kind, "__name__", None) in ("Image", "Tensor") and fill != others:
            raise UsageError("Its fill depends on the type of the image; give one fill.")
    return others


def _policy_step(operation: str, probability: float, magnitude: int | None) -> _core.PolicyStep:
    if operation not in _core.Operation.__members__:
        raise UsageError(f"AutoAugment has no operation {operation!r:.40}.")
    return _core.PolicyStep(
        _core.Operation[operation], number("p", probability), integer("magnitude", magnitude or 0)
    )


def _has_axes(values: object) -> bool:
    """Whether torch would spread the values over rows or columns rather than channels."""
    shape = tuple(getattr(values, "shape", ()))
    if isinstance(values, list | tuple):
        return any(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in values)
    return len(shape) > 1 and shape[1:] != (1, 1)
