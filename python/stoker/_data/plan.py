"""Splits a transform into the steps that the core runs and those left to Python."""

from typing import Any, NamedTuple

from stoker import _core
from stoker._base.pillow import compose
from stoker._base.types import Step
from stoker.transforms._recognize import UnknownStepError, flatten, native_step, split


class PlannedStep(NamedTuple):
    text: str
    native: bool
    reason: str | None  # One sentence, for a step that is not native.


class Plan:
    def __init__(self, steps: list[Any]) -> None:
        prefix, python, obstacle = split(steps)
        self._steps, self._native_count, self._reason = steps, len(prefix), str(obstacle)
        # The longest prefix that the core runs.
        self.native = compose(prefix)
        # To be called in order on its result, a Pillow image or a tensor. They are the last of
        # `steps`, after a repeat of v2's ToImage where they would get its subclass of Tensor.
        self.python = python

    @property
    def is_all_python(self) -> bool:
        return self._native_count == 0

    @property
    def steps(self) -> list[PlannedStep]:
        """Made on demand, since `dataset[i]` plans for each sample."""
        native, python = self._steps[: self._native_count], self._steps[self._native_count :]
        return [
            *(PlannedStep(repr(step), True, None) for step in native),
            *(PlannedStep(repr(step), False, self._reason) for step in python[:1]),
            *(PlannedStep(repr(step), False, _later_reason(step)) for step in python[1:]),
        ]


def plan(transform: Step | None) -> Plan:
    """Takes None, any callable, and the steps of Stoker, torchvision or albumentations.

    The plan keeps the rule of Pillow that is current now.
    """
    return Plan(list(flatten([] if transform is None else [transform])))


def _later_reason(step: object) -> str:
    try:
        native_step(step)
    except (UnknownStepError, _core.UsageError) as obstacle:
        return str(obstacle)
    return "It follows a Python step."
