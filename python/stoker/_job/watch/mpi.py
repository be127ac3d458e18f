"""Watches mpi4py. The core does the work, without the GIL."""

import ctypes
import functools
import os
import sys
from typing import Any

from stoker import _core
from stoker._job.watch.agent import agent
from stoker._job.watch.monitor import Monitor, tell_unseen

_BOTH = "mpi4py's calls go unwatched in a process that has joined a group of torch.distributed."

_recorder: _core.MpiRecorder | None = None
_has_yielded = False


def start() -> None:
    """`stoker run` calls this once mpi4py.MPI is imported."""
    global _recorder
    if _has_yielded:
        return tell_unseen(_BOTH)
    if (monitor := Monitor.get()) is None:
        return None
    client = os.fsencode(sys.modules["mpi4py.MPI"].__file__ or "")
    try:
        recorder = _recorder = _core.MpiRecorder.interpose(client, monitor.journal)
    except (_core.UsageError, OSError) as error:
        return tell_unseen(f"mpi4py's calls go unwatched: {error}.")

    def look(_is_quiet: bool = False) -> None:
        for sentence in recorder.take_remarks():
            tell_unseen(sentence)

    _notice_lookups(recorder)
    monitor.is_rank = True
    monitor.looks.append(look)
    agent.at_script_end.append(look)
    return None


def _notice_lookups(recorder: _core.MpiRecorder) -> None:
    """A function that ctypes has looked up, as numba-mpi does, is called past the recorder."""
    library: Any = ctypes.CDLL
    look_up = library.__getitem__

    @functools.wraps(look_up)
    def __getitem__(self: ctypes.CDLL, name: object) -> object:
        if type(name) is str and name.startswith(("MPI_", "PMPI_")):
            recorder.distrust("The script calls MPI through ctypes, which Stoker does not see.")
        return look_up(self, name)

    library.__getitem__ = __getitem__


def yield_to_torch() -> None:
    """A journal tells of one world at a time."""
    global _has_yielded
    if not _has_yielded and _recorder is not None:
        _recorder.stop()
        if _recorder.has_joined():
            tell_unseen(_BOTH)
    _has_yielded = True
