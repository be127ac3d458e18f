"""Checks of the loader's arguments."""

import contextlib
import operator
from typing import Any

from stoker._core import UsageError


def integer(name: str, value: Any) -> int:
    """Any integer of Python, NumPy or torch, but no bool."""
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise UsageError(f"{name} must be an integer, not {value!r:.60}.")


def count(name: str, value: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    number = integer(name, value)
    if number < least:
        raise UsageError(f"{name} must be at least {least}, not {number}.")
    if number > most:
        raise UsageError(f"{name} must be at most {most}, not {number}.")
    return number


def flag(name: str, value: Any) -> bool:
    """None counts as False. A string, which would always be true, is refused."""
    if value not in (None, False, True):
        raise UsageError(f"{name} must be True or False, not {value!r:.60}.")
    return bool(value)


def refuse(name: str, given: bool, advice: str) -> None:
    if given:
        raise UsageError(f"stoker.DataLoader does not support {name}. {advice}")
