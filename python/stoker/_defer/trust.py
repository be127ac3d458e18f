"""Compares each kind of step with the installed library's, before the core first stands in for it.

Libraries change their arithmetic now and then, and people install forks or patch them.
"""

from collections.abc import Callable

from stoker._defer.current import current
from stoker._defer.tally import Tally


class Trust:
    """True if the comparison finds equal results. That is run once, with deferring off."""

    def __init__(self, name: str, compare: Callable[[], bool]) -> None:
        self._name, self._compare = name, compare
        self._verdict: bool | None = None

    def __bool__(self) -> bool:
        if self._verdict:
            return True
        work = current.work
        if self._verdict is None:
            current.work = None
            try:
                self._verdict = bool(self._compare())
            except Exception:  # The library may refuse these calls, and yet serve the user's.
                self._verdict = False
            finally:
                current.work = work
            if work is not None:
                work.lines.discard()
        if not self._verdict and work is not None:
            work.tally.add(Tally.DISTRUSTED, self._name)
        return self._verdict
