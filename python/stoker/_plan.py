"""Splits a transform into the steps that the core runs and those left to Python."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker import _core
from stoker._albumentations import advice as advice
from stoker.transforms._recognize import UnknownStepError, flatten, native_step, split


class PlannedStep(NamedTuple):
    text: str
    native: bool
    reason: str | None  # One sentence, for a step that is not native.


@dataclass(frozen=True)
class Plan:
    native: _core.Compose  # The longest prefix that the core runs.
    # To be called in order on its result, a Pillow image or a tensor. They are the last of `steps`,
    # after a repeat of v2's ToImage where they would get its subclass of Tensor.
    python: list[Any]
    steps: list[PlannedStep]


def plan(transform: Any) -> Plan:
    """Takes None, any callable, and the steps of Stoker, torchvision or albumentations."""
    steps = list(flatten([] if transform is None else [transform]))
    prefix, python, obstacle = split(steps)
    reasons: list[str | None] = [None] * len(prefix)
    if obstacle is not None:
        reasons += [str(obstacle), *map(_later_reason, steps[len(prefix) + 1 :])]
    planned = [
        PlannedStep(repr(step), reason is None, reason)
        for step, reason in zip(steps, reasons, strict=True)
    ]
    return Plan(_core.Compose(prefix), python, planned)


def _later_reason(step: Any) -> str:
    try:
        native_step(step)
    except (UnknownStepError, _core.UsageError) as obstacle:
        return str(obstacle)
    return "It follows a Python step."
