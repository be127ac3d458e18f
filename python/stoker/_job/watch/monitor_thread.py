"""A thread that looks at the rank while the script's own threads wait in native code."""

import os
import pickle
import sysconfig
import threading
import time
from types import FrameType

import torch

from stoker import _core
from stoker._job.watch.agent import agent
from stoker._job.watch.rank import Rank, ranks_of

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
    paths = [frame.f_code.co_filename for frame in agent.frames_from(top)]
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
    tops = agent.innermost_frames()
    # Without this, the frame would refer to itself, and keep the script's frames and tensors alive.
    del tops[threading.get_ident()]
    return [
        (ident, threads[ident].name if ident in threads else "", _kind_of(threads.get(ident), top))
        for ident, top in tops.items()
    ]


def device_status() -> dict[str, dict[str, int | str]]:
    """Each group's counts of enqueued and completed operations, from NCCL's flight recorder.

    Asking for the recorder's entries, or asking a Work, would query CUDA events, which breaks the
    capture of a CUDA graph. Under TORCH_NCCL_BLOCKING_WAIT the counts stay at -1.
    """
    dump = getattr(torch._C._distributed_c10d, "_dump_nccl_trace", None)  # noqa: SLF001
    return dict(pickle.loads(dump(False, False, True)).get("pg_status", {})) if dump else {}


def _report_backlogs(rank: Rank) -> None:
    busy = [backend for backend in rank.device_backends if backend.is_busy]
    for backend in busy:
        backend.is_busy = False
    # Read these before the recorder's counts, which lack a call that is not enqueued yet.
    latest = {backend.number: backend.enqueued for backend in busy}
    statuses = device_status() if any(backend.recorder_id is not None for backend in busy) else {}
    for backend in busy:
        status = statuses.get(str(backend.recorder_id))
        backlog = 0
        if status is not None and ranks_of(backend.group()) is not None:
            done = max(int(status["last_completed_collective"]), 0)
            backlog = max(int(status["last_enqueued_collective"]), 0) - done
            # NCCL numbers collectives and messages apart, and reports both in these two fields.
            if backend.has_collectives and backend.has_messages:
                backlog = int(backlog != 0)
        rank.journal.backlog(backend.number, latest[backend.number], max(backlog, 0))
        backend.is_busy |= backlog > 0


def _keep_watch(rank: Rank) -> None:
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

    supervisor = agent.supervisor
    while supervisor.is_open():
        time.sleep(_PERIOD)
        try:
            with supervisor.in_native_code:
                rank.journal.beat()
                if rank.world is not None and supervisor.is_open():
                    look()
            supervisor.obey()
        except Exception as error:
            rank.go_blind(error)


def start(rank: Rank) -> None:
    thread = threading.Thread(target=_keep_watch, args=(rank,), name="stoker-watch", daemon=True)
    thread.start()
    takes_signal = agent.dump_stacks_on_signal()
    agent.supervisor.send(
        "journal", thread.native_id if takes_signal else 0, descriptor=rank.journal.descriptor
    )
