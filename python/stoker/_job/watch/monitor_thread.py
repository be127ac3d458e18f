"""A thread that looks at the rank while the script's own threads wait in native code."""

import os
import pickle
import sys
import sysconfig
import threading
import time
from types import FrameType
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from stoker import _core
from stoker._job.watch import agent
from stoker._job.watch import rank as ranks

_PERIOD = 0.25
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
# A thread that runs nothing but these and the standard library never communicates.
_QUIET_PACKAGES = tuple(
    f"/{name}/"
    for name in (
        "stoker/_execute/workers",
        "torch/_inductor",
        "torch/multiprocessing",
        "torch/utils/data",
        "torch/utils/tensorboard",
        "clearml",
        "comet_ml",
        "fsspec",
        "grpc",
        "huggingface_hub",
        "mlflow",
        "neptune",
        "rich",
        "sentry_sdk",
        "tensorboard",
        "tensorboardX",
        "tqdm",
        "urllib3",
        "wandb",
    )
)
# An idle thread of these may yet call the script's code, when a timer or a client says so.
_EVENT_LOOPS = tuple(
    _STANDARD_LIBRARY + name for name in ("asyncio/", "socketserver.py", "sched.py")
)
# Where torch waits for operations without Work.wait().
_WAITING_FILES = tuple(
    _TORCH + name
    for name in (
        "autograd/",
        "distributed/_functional_collectives",
        "distributed/algorithms/",
        "distributed/fsdp/",
        "distributed/tensor/",
        "distributed/utils.py",
        "nn/parallel/distributed.py",
    )
)


def _is_quiet(path: str) -> bool:
    if "-packages/" in path:
        return any(package in path for package in _QUIET_PACKAGES)
    return path.startswith((_STANDARD_LIBRARY, "<frozen"))


def _is_harmless(thread: threading.Thread | None, top: FrameType) -> bool:
    paths = [frame.f_code.co_filename for frame in agent().frames_from(top)]
    # fsspec's loop has no frame of its own.
    is_of_a_package = any("-packages/" in path for path in paths) or (
        thread is not None and thread.name == "fsspecIO"
    )
    may_call_back = not is_of_a_package and any(path.startswith(_EVENT_LOOPS) for path in paths)
    return not may_call_back and all(map(_is_quiet, paths))


def _kind_of(thread: threading.Thread | None, top: FrameType) -> _core.ThreadKind:
    operator = _TORCH + "_ops.py"
    caller = top.f_back if top.f_code.co_filename == operator and top.f_back else top
    if caller.f_code.co_filename.startswith(_WAITING_FILES):
        return _core.ThreadKind.IN_TORCH
    if thread is threading.main_thread() or isinstance(thread, threading.Timer):
        return _core.ThreadKind.FREE
    return _core.ThreadKind.HARMLESS if _is_harmless(thread, top) else _core.ThreadKind.FREE


def _survey() -> list[tuple[int, str, _core.ThreadKind]]:
    threads = {thread.ident: thread for thread in threading.enumerate()}
    tops = sys._current_frames()
    # Or this frame would hold itself, and with it the frames and tensors of the script.
    del tops[threading.get_ident()]
    return [
        (ident, threads[ident].name if ident in threads else "", _kind_of(threads.get(ident), top))
        for ident, top in tops.items()
    ]


def device_status() -> dict[str, dict[str, Any]]:
    """The flight recorder's counts. Asking for its entries would query CUDA events, which breaks a
    graph's capture; so would asking a Work. Under TORCH_NCCL_BLOCKING_WAIT they stay at -1.
    """
    dump = getattr(torch._C._distributed_c10d, "_dump_nccl_trace", None)
    return dict(pickle.loads(dump(False, False, True)).get("pg_status", {})) if dump else {}


def _report_backlogs(rank: ranks.Rank) -> None:
    busy = [(group, lane) for group, lane in rank.device_lanes if lane.is_busy]
    for _, lane in busy:
        lane.is_busy = False
    # Before the counts, which lack a call that has begun and is not enqueued yet.
    latest = {lane.number: lane.enqueued for _, lane in busy}
    statuses = device_status() if any(lane.recorder_id is not None for _, lane in busy) else {}
    for group, lane in busy:
        status = statuses.get(str(lane.recorder_id))
        backlog = 0
        if status is not None and group() in c10d._world.pg_group_ranks:
            done = max(int(status["last_completed_collective"]), 0)
            backlog = max(int(status["last_enqueued_collective"]), 0) - done
            # NCCL numbers collectives and messages apart, and reports both in these two fields.
            if lane.has_collectives and lane.has_messages:
                backlog = int(backlog != 0)
        rank.journal.backlog(lane.number, latest[lane.number], max(backlog, 0))
        lane.is_busy |= backlog > 0


def _keep_watch(rank: ranks.Rank) -> None:
    latest = -1
    handed: dict[int, int] = {}

    def look() -> None:
        nonlocal latest, handed
        was_quiet, latest = latest == rank.journal.latest_call(), rank.journal.latest_call()
        for thread, key in handed.items():
            if was_quiet and id(rank.handed.get(thread)) == key:
                rank.handed.pop(thread, None)
        handed = {thread: id(work) for thread, work in rank.handed.copy().items()}
        rank.poll()
        _report_backlogs(rank)
        if was_quiet:
            rank.journal.threads(_survey())

    line = agent().line
    while line.is_open():
        time.sleep(_PERIOD)
        try:
            with line.in_native_code:
                rank.journal.beat()
                if rank.world is not None and line.is_open():
                    look()
            line.obey()
        except Exception as error:
            rank.go_blind(error)


def start(rank: ranks.Rank) -> None:
    thread = threading.Thread(target=_keep_watch, args=(rank,), name="stoker-watch", daemon=True)
    thread.start()
    takes_signal = agent().dump_stacks_on_signal()
    agent().line.send(
        "journal", thread.native_id if takes_signal else 0, descriptor=rank.journal.descriptor
    )
