"""Asks torch's flight recorders how many of a group's operations the device has yet to finish.

Asking a Work would query CUDA events, which breaks the capture of a CUDA graph.
"""

import os
import pickle
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as native
from torch.distributed import distributed_c10d as c10d

_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_ENQUEUED, _COMPLETED = "last_enqueued_collective", "last_completed_collective"


class Recorder(Protocol):
    def backlog(self, is_mixed: bool) -> int | None:
        """None if that is unknown. `is_mixed` says that it has had collectives and messages."""


def turn_on() -> None:
    """Older releases record nothing by default. NCCL's first group reads the variable."""
    if not any(map(os.environ.get, _SIZES)):
        # The release that brought this function also brought the newer name.
        os.environ[_SIZES[0] if hasattr(native, "_dump_fr_trace") else _SIZES[1]] = "2000"


def recorder_of(group: dist.ProcessGroup, device: str) -> Recorder | None:
    try:
        backend: Any = group._get_backend(torch.device(device))  # noqa: SLF001
    except RuntimeError:  # a group that is written in Python
        return None
    if hasattr(backend, "uid") and hasattr(native, "_dump_nccl_trace"):
        return _OwnRecorder(backend.uid)
    if group in getattr(c10d._world, "pg_flight_recorder_hooks", ()):  # noqa: SLF001
        return _HookRecorder(backend.name(), group.group_name)
    return None


class _OwnRecorder:
    """That of ProcessGroupNCCL before torch 2.15, which is "nccl-legacy" since."""

    def __init__(self, uid: int) -> None:
        self._key = str(uid)

    def backlog(self, is_mixed: bool) -> int | None:
        dump = vars(native)["_dump_nccl_trace"](False, False, True)
        status = pickle.loads(dump).get("pg_status", {}).get(self._key)
        # Under TORCH_NCCL_BLOCKING_WAIT the counts stay at -1.
        if status is None or int(status[_ENQUEUED]) < 0:
            return None
        behind = int(status[_ENQUEUED]) - max(int(status[_COMPLETED]), 0)
        # It numbers collectives and messages apart, and reports both in these two fields.
        return int(behind != 0) if is_mixed else max(behind, 0)


class _HookRecorder:
    """FlightRecorderHook, since torch 2.15. It numbers a group's operations in one series."""

    def __init__(self, backend: str, group: str) -> None:
        self._backend, self._group = backend, group
        self._key: str | None = None
        self._first = 0

    def backlog(self, is_mixed: bool) -> int | None:
        # Only the entries tell a group's key. Those of a hook hold no events that could be queried.
        dump = vars(native)["_dump_fr_trace"](self._key is None, False, False, self._backend)
        trace = pickle.loads(dump)
        for entry in trace.get("entries", ()):
            if self._key is None and entry["process_group"][0] == self._group:
                self._key, self._first = str(entry["pg_id"]), entry["op_id"]
        if (status := trace.get("pg_status", {}).get(self._key)) is None:
            return None
        return int(status[_ENQUEUED]) - max(int(status[_COMPLETED]), self._first - 1)
