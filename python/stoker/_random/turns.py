"""A lock for the global generators that cannot deadlock.

The loader holds the generators while the user's code runs. That code may wait for another thread
that runs a loader too, so a thread borrows them from a holder that has stopped moving.
"""

import sys
import threading
import time
from types import CodeType
from typing import Generic, TypeVar

_Holder = TypeVar("_Holder")
# A thread, and the code and the instruction that it is at.
_Place = tuple[int, CodeType | None, int]

_LOOK_SECONDS = 0.002
# How long a holder may stay at one place: in a wait of the threading module, and anywhere else.
_PATIENCE_IN_A_WAIT, _PATIENCE = 0.1, 2.0
# For a holder that waits by spinning.
_LONGEST_TURN = 30.0


class Turns(Generic[_Holder]):
    """A stack of holders, of which the top one has its turn. A thread may nest its own."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        # Both guarded by _changed.
        self._stack: list[tuple[int, _Holder]] = []
        self._known_waits: set[_Place] = set()

    def take(self, holder: _Holder) -> None:
        with self._changed:
            self._wait_for_other_threads()
            self._stack.append((threading.get_ident(), holder))

    def wait_for_borrowers(self) -> None:
        with self._changed:
            self._wait_for_other_threads()

    def borrower_of(self, holder: _Holder) -> _Holder | None:
        """The holder that has taken its turn straight after this one, and still has it."""
        with self._changed:
            holders = [one for _, one in self._stack]
        return next(iter(holders[holders.index(holder) + 1 :]), None)

    def leave(self, holder: _Holder) -> None:
        with self._changed:
            self._stack = [entry for entry in self._stack if entry[1] is not holder]
            self._changed.notify_all()

    def _wait_for_other_threads(self) -> None:
        turn = place = None
        turn_began = place_reached = 0.0
        while self._stack and (top := self._stack[-1])[0] != threading.get_ident():
            now, here = time.monotonic(), _place_of(top[0])
            if top is not turn:
                turn, turn_began, place = top, now, None
            if here != place:
                place, place_reached = here, now
            elif here in self._known_waits or now - place_reached > _patience_at(here):
                self._known_waits.add(here)
                return
            if now - turn_began > _LONGEST_TURN:
                return
            self._changed.wait(_LOOK_SECONDS)


def _place_of(thread: int) -> _Place:
    frame = sys._current_frames().get(thread)
    return (thread, None, 0) if frame is None else (thread, frame.f_code, frame.f_lasti)


def _patience_at(place: _Place) -> float:
    code = place[1]
    in_a_wait = code is None or code.co_filename == threading.__file__
    return _PATIENCE_IN_A_WAIT if in_a_wait else _PATIENCE
