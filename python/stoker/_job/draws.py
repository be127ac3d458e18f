"""Finds the lines that draw from one global generator, for a trace of `stoker repro`."""

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from stoker._job.ledger.generators import state_of
from stoker._job.ledger.values import Values, unobserved


class DrawWatch:
    """Looks at the generator's state after each line of the user's code on this thread."""

    def __init__(
        self, generator: str, is_users: Callable[[str], bool], note: Callable[[str, int, int], None]
    ) -> None:
        """`note` gets a file, a line, and the fingerprint of the state that the line has left."""
        self._generator, self._is_users, self._note = generator, is_users, note
        self._state: bytes | None = None
        self._line = "", 0
        self._process = os.getpid()

    def begin(self) -> None:
        self.note_line()
        frame: FrameType | None = sys._getframe()
        self._move_to(frame)
        while frame is not None:
            if self._is_users(frame.f_code.co_filename):
                frame.f_trace = self._on_event
            frame = frame.f_back
        sys.settrace(self._on_event)

    def end(self) -> None:
        sys.settrace(None)

    def change(self) -> int | None:
        """The state's fingerprint, if it has changed since the last call."""
        with unobserved():
            state = state_of(self._generator)
        if state == self._state:
            return None
        self._state = state
        return Values.of_bytes([state]).result()[0]

    def note_line(self) -> None:
        """Lays any change at the line that is running."""
        if (state := self.change()) is not None:
            self._note(*self._line, state)

    def _on_event(self, frame: FrameType, event: str, value: object) -> Any:
        if not self._is_users(frame.f_code.co_filename) or os.getpid() != self._process:
            return None
        self.note_line()
        self._move_to(frame.f_back if event == "return" else frame)
        return self._on_event

    def _move_to(self, frame: FrameType | None) -> None:
        while frame is not None and not self._is_users(frame.f_code.co_filename):
            frame = frame.f_back
        self._line = ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno or 0)
