"""What the stack of a call tells: the user's line, the library's function, loops and conditions.

Each stack is studied once. src/stoker/watch/rank/journal.h describes the text that results.
"""

import ast
import contextlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from stoker import _core
from stoker._core import Purpose
from stoker._job.watch.agent import agent
from stoker._job.watch.source import Loop, Outline, outline_at

_TORCH, _STOKER = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/"
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"
# A framework's modules that only pass a collective on.
_PLUMBING = ("/strategies/", "/utilities/", "/utils/", "/plugins/", "/state.py", "/contextlib.py")
_MOST_STACKS, _MOST_LABELS, _LONGEST_LABEL = 8192, 2048, 60

ReadLabel = Callable[[FrameType], object]


class _Level(NamedTuple):
    """One frame of a stack."""

    frame: FrameType
    depth: int
    is_users: bool
    outline: Outline

    @property
    def path(self) -> str:
        return self.frame.f_code.co_filename

    @property
    def name(self) -> str:
        return str(getattr(self.frame.f_code, "co_qualname", self.frame.f_code.co_name))

    def at(self, line: int) -> str:
        return f"{agent.short_name(self.path)}:{line}"


class _Origin(NamedTuple):
    text: int
    label: tuple[int, ReadLabel] | None
    """How many frames up it is, and how to read it there."""
    codes: list[object]
    """Kept, so that no others take their addresses, which the stack's key is made of."""


class Origins:
    def __init__(self, journal: _core.Journal) -> None:
        self._journal = journal
        self._known: dict[int, _Origin] = {}
        self._labels: dict[str, int] = {}

    def of(self, frame: FrameType | None) -> tuple[int, int]:
        """The journal's numbers for the stack's text, and for its label at this moment."""
        origin = self._known.get(key := _core.stack_key(frame))
        if origin is None:
            if len(self._known) == _MOST_STACKS:
                self._known.clear()
            origin = self._known[key] = self._study(agent.frames_from(frame))
        if origin.label is None:
            return origin.text, 0
        depth, read = origin.label
        label = read(agent.frames_from(frame)[depth])
        if type(label) is not str:
            return origin.text, 0
        if label not in self._labels and len(self._labels) < _MOST_LABELS:
            self._labels[label] = self._journal.intern(label[-_LONGEST_LABEL:])
        return origin.text, self._labels.get(label, 0)

    def _study(self, frames: list[FrameType]) -> _Origin:
        stack = list(_levels(frames))[::-1]
        libraries = [one for one in stack if not one.path.startswith(_TORCH)]
        named = [one for one in stack if one.is_users] or libraries
        codes: list[object] = [frame.f_code for frame in frames]
        if not named:
            return _Origin(0, None, codes)
        below = [one for one in stack if one.depth < named[-1].depth]
        purpose, label = _purpose_and_label(stack, below)
        fields = [named[-1].at(named[-1].frame.f_lineno), _through(below), _guard(stack)]
        fields.append(str(int(purpose)))
        for level in stack:
            for loop in level.outline.loops:
                fields += level.at(loop.lines.start), f"{level.is_users:d}{loop.can_be_left:d}"
        return _Origin(self._journal.intern("\0".join(fields)), label, codes)


def _levels(frames: list[FrameType]) -> Iterator[_Level]:
    """Leaves out the frames of Python itself and of Stoker."""
    for depth, frame in enumerate(frames):
        code, outline = frame.f_code, Outline([], [])
        path = code.co_filename
        is_pythons = path.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages/" not in path
        if is_pythons or path.startswith(_STOKER) or "/_stoker_agent" in path:
            continue
        if not path.startswith(_TORCH):
            outline = outline_at(path, code.co_firstlineno, frame.f_lineno or 0)
        is_users = not agent.is_library(path) and not path.startswith(_TORCH)
        yield _Level(frame, depth, is_users, outline)


def _through(below: list[_Level]) -> str:
    """The function that the user has called. If that runs the whole job, the step that it is at."""
    telling = [one for one in below if "<" not in one.name and "c10d" not in one.path]
    public = [one for one in telling if not one.frame.f_code.co_name.startswith("_")]
    if any(one.outline.loops for one in below[: len(below) // 2]) or (
        public and public[0].frame.f_code.co_name in ("fit", "train", "validate", "test")
    ):
        steps = [one for one in public if not any(part in one.path for part in _PLUMBING)]
        own = [one for one in steps if not one.path.startswith(_TORCH)]
        of_torch = [one for one in steps if own and one.depth < own[-1].depth]
        public = of_torch[:1] or own[-1:] or public
    return (public or telling)[0].name if telling else ""


def _guard(stack: list[_Level]) -> str:
    for level, inner in reversed(list(zip(stack, [*stack[1:], None], strict=True))):
        if level.is_users and level.outline.guards:
            return level.at(level.outline.guards[-1].start)
        # Lightning's decorator rank_zero_only.
        if level.path.endswith("/rank_zero.py") and inner is not None:
            return inner.at(inner.frame.f_code.co_firstlineno)
    return ""


def _purpose_and_label(
    stack: list[_Level], below: list[_Level]
) -> tuple[Purpose, tuple[int, ReadLabel] | None]:
    names = [one.frame.f_code.co_name for one in below]
    if "_engine_run_backward" in names:
        hooks = below[names.index("_engine_run_backward") + 1 :]
        is_ddps = all("ddp_comm_hooks" in one.path or "c10d" in one.path for one in hooks)
        return Purpose.GRADIENTS if is_ddps else Purpose.OTHER, None
    if "_sync_buffers" in names:
        return Purpose.BUFFERS, None
    for level in below[::-1]:
        if level.path.endswith("logger_connector/result.py") and _logged_key(level.frame):
            return Purpose.LOGGED_VALUE, (level.depth, _logged_key)
    looping = [one for one in stack if one.is_users and one.outline.loops]
    if not looping or (name := (loop := looping[-1].outline.loops[-1]).name) is None:
        return Purpose.OTHER, None
    frame, depth = looping[-1].frame, looping[-1].depth
    if not _is_over_a_set(loop, frame):
        return Purpose.OTHER, None
    return Purpose.SET_ELEMENT, (depth, lambda frame: _variable(name, frame))


def _logged_key(frame: FrameType) -> object:
    return getattr(getattr(_variable("self", frame), "meta", None), "name", None)


def _variable(name: str, frame: FrameType) -> Any:
    """Before Python 3.13, `f_locals` fills the dict that locals() gives, and that holds tensors."""
    if sys.version_info >= (3, 13) or not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return frame.f_locals.get(name, frame.f_globals.get(name))
    if {"locals", "vars", "eval", "exec"} & set(frame.f_code.co_names) or sys.gettrace():
        return None
    variables = frame.f_locals
    value = variables.get(name, frame.f_globals.get(name))
    # Unless the script holds it too, only the frame, this name and the argument do.
    if sys.getrefcount(variables) <= 3:
        variables.clear()
    return value


def _is_over_a_set(loop: Loop, frame: FrameType) -> bool:
    source = loop.source
    if isinstance(source, ast.Name):
        return isinstance(_variable(source.id, frame), (set, frozenset))
    if isinstance(source, ast.Attribute) and isinstance(source.value, ast.Name):
        with contextlib.suppress(TypeError):  # for an object with no dict
            owner = vars(_variable(source.value.id, frame))
            return isinstance(owner.get(source.attr), (set, frozenset))
    if isinstance(source, ast.Call):
        return getattr(source.func, "id", None) in ("set", "frozenset")
    is_algebra = isinstance(source, ast.BinOp) and not isinstance(source.op, (ast.Add, ast.Mult))
    return is_algebra or isinstance(source, (ast.Set, ast.SetComp))
