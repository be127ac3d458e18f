"""Checks of users' arguments, and warnings that blame the user's line."""

import contextlib
import operator
import sys
import warnings
from typing import Any

from stoker._core import UsageError


def integer(name: str, value: Any) -> int:
    """Any integer of Python, NumPy or torch, but no bool."""
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise UsageError(f"{name} must be an integer, not {value!r:.60}.")


def count(name: str, value: object, least: int = 0, most: int = 2**31 - 1) -> int:
    number = integer(name, value)
    if number < least:
        raise UsageError(f"{name} must be at least {least}, not {number}.")
    if number > most:
        raise UsageError(f"{name} must be at most {most}, not {number}.")
    return number


def flag(name: str, value: object) -> bool:
    """None counts as False. A string, which would always be true, is refused."""
    if value not in (None, False, True):
        raise UsageError(f"{name} must be True or False, not {value!r:.60}.")
    return bool(value)


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and _is_ours(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "stoker"
