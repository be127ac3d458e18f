"""What the user sees of work that takes long."""

import sys
import time

_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 60


class Progress:
    """A line on a terminal that rewrites itself; in a log or a notebook, one line a minute."""

    def __init__(self, verb: str, things: str) -> None:
        self._verb, self._things = verb, things
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._due = time.monotonic() + (_QUIET_SECONDS if self._on_terminal else 20)
        self._width = 0

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        text = f"Stoker has {self._verb} {done:,} of {total:,} {self._things}"
        if self._on_terminal:
            self._width = max(self._width, len(text))
            print(f"\r{text:{self._width}}", end="", file=sys.stderr, flush=True)
        else:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(text, file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
