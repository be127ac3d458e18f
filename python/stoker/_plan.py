"""Splits a transform into the steps that the core runs and those left to Python."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker import _core
from stoker.transforms import _flatten, _native_kind


class PlannedStep(NamedTuple):
    text: str
    native: bool
    reason: str | None  # One sentence, for a step that is not native.


@dataclass(frozen=True)
class Plan:
    native: _core.Compose  # The longest prefix that the core runs.
    python: list[Any]  # To be called in order on its result, a Pillow image or a tensor.
    steps: list[PlannedStep]


def plan(transform: Any) -> Plan:
    """Takes None, any callable, and the steps of Stoker or torchvision."""
    prefix, python, steps = [], [], []
    for step in _flatten([] if transform is None else [transform]):
        kind = _native_kind(step)
        if kind is not None and not python:
            prefix.append(kind._step(step))
            steps.append(PlannedStep(repr(step), True, None))
            continue
        reason = "It follows a Python step." if kind else "Stoker has no native form of it."
        python.append(step)
        steps.append(PlannedStep(repr(step), False, reason))
    return Plan(_core.Compose(prefix), python, steps)


def advice(step: Any) -> str | None:
    """Native steps to put in the place of a Python step's first ones, where there are any."""
    return None
