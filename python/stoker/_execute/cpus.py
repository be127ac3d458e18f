"""Tells the core of the process group, whose ranks on this host divide its CPUs."""

import os
from functools import lru_cache

from stoker import _core
from stoker._order.ranks import process_group


def follow_process_group() -> None:
    """Call it before threads are counted. It waits for no other rank."""
    group = process_group()
    _note(os.getpid(), 0 if group is None else group[1])


@lru_cache(maxsize=1)
def _note(process: int, size: int) -> None:
    """Once for each process and group, because the core may look at all of the host's processes."""
    _core.note_process_group(size)
