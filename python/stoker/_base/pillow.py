"""This interpreter's Pillow: whose arithmetic the core follows, and which decodes some formats.

A rule is the number of a release of Pillow whose pixels the core reproduces, or UNKNOWN.
"""

import contextlib
import functools
import importlib.util
import operator
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from stoker import _core
from stoker._base.arguments import warn
from stoker._base.pillow_probe import matching_rule

RULES: tuple[int, ...] = tuple(rule.value for rule in _core.PillowRule)
DEFAULT = 12
# The rule of a Pillow that matches none of RULES. It does its own arithmetic, in Python steps.
UNKNOWN = 0

# Pillow's names for the formats that the core decodes, by itself or through Pillow.
_FORMATS = {"JPEG", "MPO", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"}


class _Pin(threading.local):
    rule: int | None = None


_pin = _Pin()


def checked_rule(pillow: Any) -> int | None:
    """The value of a `pillow=` argument: one of RULES, or None for the installed Pillow's."""
    if pillow is None:
        return None
    with contextlib.suppress(TypeError):
        if operator.index(pillow) in RULES:
            return operator.index(pillow)
    raise _core.UsageError(
        f"pillow must be 11 (up to Pillow 12.1), 12, 13, or None to follow the installed Pillow, "
        f"not {pillow!r:.60}."
    )


@functools.cache
def installed_rule() -> int:
    """DEFAULT where Pillow cannot be imported. The first call imports it, and warns of UNKNOWN."""
    try:
        rule = matching_rule()
    except ImportError:
        return DEFAULT
    except Exception:  # A patched Pillow may refuse the probe's calls, and yet serve the user's.
        rule = None
    if rule is not None:
        return int(rule.value)
    library = sys.modules["PIL"]
    warn(
        f"The pixels of Pillow {library.__version__} in {library.__path__[0]} are not those of any "
        "release that Stoker knows. To keep them, steps that resize, warp or recolour run as "
        "Python, which is several times slower. For full speed, upgrade Stoker, or pass pillow=13 "
        "to the DataLoader to get the pixels of that release."
    )
    return UNKNOWN


@contextlib.contextmanager
def following(rule: int | None) -> Iterator[None]:
    """Makes this thread's plans and transforms follow a rule. None keeps the one in force."""
    before = _pin.rule
    _pin.rule = before if rule is None else rule
    try:
        yield
    finally:
        _pin.rule = before


def current_rule() -> int:
    return installed_rule() if _pin.rule is None else _pin.rule


def compose(steps: list[_core.Step]) -> _core.Compose:
    """The steps under the current rule, which they keep on any thread."""
    rule = current_rule()
    return _core.Compose(steps, _core.PillowRule(DEFAULT if rule == UNKNOWN else rule))


def leaves_arithmetic_to_pillow() -> bool:
    """Whether torchvision must run the steps that compute new pixels."""
    return current_rule() == UNKNOWN and _is_installed("torchvision")


def _is_installed(name: str) -> bool:
    return sys.modules.get(name) is not None or importlib.util.find_spec(name) is not None


def interpreter() -> str:
    """Empty where sys.executable is an application, and no Python."""
    return "" if getattr(sys, "frozen", False) else sys.executable or ""


def use_this_pillow() -> None:
    """Without importing it. If it is missing now, a helper looks for it when one is needed."""
    try:
        spec = importlib.util.find_spec("PIL")
    except (ImportError, ValueError):
        spec = None
    origin = spec.origin if spec and interpreter() else None
    folder = os.path.dirname(os.path.dirname(os.path.abspath(origin))) if origin else ""
    _core.configure_pillow(os.fsencode(interpreter()), os.fsencode(folder))


def foreign_extensions() -> tuple[str, ...]:
    """Those of the formats that Pillow and its plugins know, and Stoker does not."""
    extensions = importlib.import_module("PIL.Image").registered_extensions()
    return tuple(extension for extension, name in extensions.items() if name not in _FORMATS)
