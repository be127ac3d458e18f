"""What went wrong in a worker, retold in the trainer."""

import contextlib
import pickle
import signal
import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._base.types import Index, Indices

# In place of a row of the batch.
STARTING, READING, COLLATING, SENDING = -1, -2, -3, -4
_LISTED_INDICES = 8


def activity(row: int, indices: Indices | None) -> str:
    """Completes "while ...". An iterable dataset has no indices: its rows count its items."""
    if row == STARTING:
        return "starting"
    if row >= 0:
        if indices is None:
            return f"loading item {row} of its stream"
        return f"loading sample {_plain(indices[row])!r:.200}"
    verb = {READING: "loading", COLLATING: "collating", SENDING: "sending"}[row]
    if indices is None:
        return f"{verb} a batch"
    listed = ", ".join(f"{_plain(index)!r:.60}" for index in indices[:_LISTED_INDICES])
    more = len(indices) - _LISTED_INDICES
    return f"{verb} the batch of samples {listed}" + (f" and {more} more" if more > 0 else "")


def _plain(index: Index) -> Any:
    return index.item() if isinstance(index, np.generic) else index


def ends_a_wait(kind: type[BaseException]) -> bool:
    """From a dataset, these would pass for the end of the epoch or for the loader's timeout."""
    return issubclass(kind, (StopIteration, TimeoutError))


class _Verbatim(str):
    """KeyError shows the repr of its argument, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Failure:
    """An exception in a form that can always be sent and received."""

    row: int
    name: str
    trace: str
    pickled_kind: bytes
    pickled_error: bytes

    @classmethod
    def of(cls, error: BaseException, row: int) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        return cls(row, type(error).__name__, trace, _try_dump(type(error)), _try_dump(error))

    def error(self, worker: int, indices: Indices | None) -> Exception:
        """Of the original type, if that can be made here."""
        message = (
            f"{self.name} in DataLoader worker {worker}, while {activity(self.row, indices)}.\n"
            f"{self.trace.rstrip()}"
        )
        kind, original = _try_load(self.pickled_kind), _try_load(self.pickled_error)
        if kind is None or not issubclass(kind, Exception) or ends_a_wait(kind):
            return RuntimeError(message)
        with contextlib.suppress(Exception):
            retold: Exception = kind(_Verbatim(message))
            if message in str(retold):
                if isinstance(original, OSError) and isinstance(retold, OSError):
                    retold.errno = original.errno
                return retold
        if isinstance(original, Exception):
            original.__cause__ = RuntimeError(message)
            return original
        return RuntimeError(message)


def _try_dump(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:
        return b""


def _try_load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return None


def death(worker: int, pid: int | None, status: int | None, doing: str) -> str:
    """`status` is multiprocessing's exit code."""
    advice = "See its output above, or run with num_workers=0 to debug it."
    if status is None:
        how = "ended"
    elif status >= 0:
        how = f"exited with status {status}"
    else:
        how = f"was killed by {next((s.name for s in signal.Signals if s == -status), -status)}"
        if -status == signal.SIGKILL:
            advice = "The system may be out of memory: lower num_workers or prefetch_factor."
    return f"DataLoader worker {worker} (pid {pid}) {how} while {doing}. {advice}"
