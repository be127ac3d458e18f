"""Finds the lines of the user's code that need pixels, and those that take the time."""

import functools
import os
import sys
import sysconfig
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from stoker import _core
from stoker._defer.tally import Tally

# The methods by which libraries call a transform.
_STEP_METHODS = {"__call__", "forward", "transform", "apply"}
# A stretch is timed only in so many events, and the rest of it goes to the last line.
_MOST_EVENTS = 4000
# The first samples import modules and fill caches. The next few are all timed.
_UNTIMED, _ALL_TIMED = 2, 10
# After those, the timed stretches take this share of the time.
_TIMED_SHARE = 0.005

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Where the loaders call the user's code.
_CALLERS = (f"{_PACKAGE}_execute", f"{_PACKAGE}_job")


@functools.cache
def _is_users(file: str) -> bool:
    libraries = (_PACKAGE, sysconfig.get_path("stdlib") + os.sep, "<frozen")
    return not file.startswith(libraries) and f"-packages{os.sep}" not in file


def _line_of(frame: FrameType) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _name_of(code: CodeType) -> str:
    return str(getattr(code, "co_qualname", code.co_name))


def caller(frame: FrameType | None) -> tuple[str, str]:
    """The function of Pillow's that was called from outside, and the user's line that led there."""
    call, outside = "Pillow", None
    while frame is not None and not frame.f_code.co_filename.startswith(_CALLERS):
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module.startswith("PIL.") and outside is None:
            name = _name_of(frame.f_code)
            call = name if "." in name else f"{module[4:]}.{name}"
        elif not file.startswith(_PACKAGE):
            outside = outside or frame
            if _is_users(file):
                outside = frame
                break
        frame = frame.f_back
    call = "an array" if call.endswith("__array_interface__") else call
    return call, "" if outside is None else _line_of(outside)


class LineTimer:
    """Traces a few samples and collations, line by line. A debugger's tracer has precedence."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._stretches = 0
        self._due = 0.0
        self._is_on = False
        # For each traced frame, innermost last: its line if it is the user's, and the step.
        self._places: list[tuple[str, str]] = []
        self._seconds: dict[tuple[str, str], float] = {}
        self._events = 0
        self._started = self._since = self._pixels = self._pixels_at_start = 0.0
        self._weight = 1.0

    def rows_to_time(self, rows: int) -> range:
        """Of the next batch. Its collation is timed with them."""
        if self._stretches < _ALL_TIMED:
            first = max(_UNTIMED - self._stretches, 0)
            end = min(rows, _ALL_TIMED - self._stretches)
            self._stretches += end
            return range(first, end)
        if perf_counter() < self._due:
            return range(0)
        self._stretches += 1
        return range(self._stretches % rows, self._stretches % rows + 1)

    def start(self, weight: float) -> None:
        """`weight` makes a stretch of work on a whole batch count as much as its timed rows."""
        if sys.gettrace() is not None:
            return
        self._is_on, self._events, self._weight = True, 0, weight
        self._places, self._seconds = [("", "")], {}
        self._pixels = self._pixels_at_start = _core.seconds_on_pixels()
        self._started = self._since = perf_counter()
        sys.settrace(self._enter)

    def stop(self) -> None:
        if not self._is_on:
            return
        self._end_tracing()
        self._charge()
        self._is_on = False
        weight = self._weight
        self._tally.add(
            Tally.SECONDS, Tally.PIXELS, weight * (self._pixels - self._pixels_at_start)
        )
        for (line, step), seconds in self._seconds.items():
            place = f"{line} ({step})" if line and step else line or step or None
            self._tally.add(Tally.SECONDS, place, weight * seconds)
        now = perf_counter()
        since = now if self._stretches <= _ALL_TIMED else max(self._due, now)
        self._due = since + (now - self._started) / _TIMED_SHARE

    def discard(self) -> None:
        """The stretch that is being timed is not typical."""
        if self._is_on:
            self._end_tracing()
            self._is_on = False

    def _end_tracing(self) -> None:
        if sys.gettrace() == self._enter:
            sys.settrace(None)

    def _charge(self) -> None:
        now, pixels, place = perf_counter(), _core.seconds_on_pixels(), self._places[-1]
        own = max(now - self._since - (pixels - self._pixels), 0)
        self._seconds[place] = self._seconds.get(place, 0) + own
        self._pixels = pixels

    def _enter(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        is_users = _is_users(code.co_filename)
        if not is_users and code.co_name not in _STEP_METHODS:
            return None
        if not is_users and str(frame.f_globals.get("__name__")).startswith(("PIL.", "stoker._")):
            return None
        self._charge()
        frame.f_trace_lines = is_users
        step = _name_of(code).rpartition(".")[0]
        self._places.append((_line_of(frame), "") if is_users else (self._places[-1][0], step))
        self._since = perf_counter()
        return self._follow

    def _follow(self, frame: FrameType, event: str, _: object) -> Any:
        if not self._is_on or len(self._places) == 1:
            return None
        self._charge()
        if event == "return":
            self._places.pop()
        elif event == "line":
            self._places[-1] = _line_of(frame), ""
        self._events += 1
        if self._events > _MOST_EVENTS:
            self._end_tracing()
        self._since = perf_counter()
        return self._follow
