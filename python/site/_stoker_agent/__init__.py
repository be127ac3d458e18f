"""Tells the supervisor of `stoker run` how a Python process starts and ends, and where it stands.

It runs before the script, also where Stoker is not installed, so it loads nothing that could change
what the script loads. The rest of Stoker comes only after torch or mpi4py.
src/stoker/watch/rank/agent.h describes the messages.
"""

import os
import sys

from _stoker_agent.connection import dump_stacks_on_signal, supervisor
from _stoker_agent.ending import at_script_end, watch_exit
from _stoker_agent.features import AfterImport, start_features, start_watching_mpi
from _stoker_agent.stacks import frames_from, innermost_frames, is_library, short_name

__all__ = [
    "at_script_end",
    "dump_stacks_on_signal",
    "frames_from",
    "innermost_frames",
    "is_library",
    "short_name",
    "start",
    "start_features",
    "supervisor",
]


def _after_fork() -> None:
    """A forked process says hello only if it becomes a rank."""
    supervisor.close()
    supervisor.__init__()  # type: ignore[misc]


def start() -> None:
    if os.environ.get("STOKER_FEATURES"):
        sys.meta_path.insert(0, AfterImport("torch", start_features))
        sys.meta_path.insert(0, AfterImport("mpi4py.MPI", start_watching_mpi))
    if supervisor.open():
        os.register_at_fork(after_in_child=_after_fork)
        watch_exit()
