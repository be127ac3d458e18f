"""What each of the process's threads may yet do."""

import os
import sysconfig
import threading
from types import FrameType

from stoker import _core
from stoker._job.watch.agent import agent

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
# An idle thread of these may yet call the script's code, when a timer, a client or a task says so.
_EVENT_LOOPS = tuple(
    _STANDARD_LIBRARY + name
    for name in (
        "asyncio/",
        "socketserver.py",
        "sched.py",
        "concurrent/futures/process.py",
        "multiprocessing/pool.py",
    )
)
_THREAD_POOL = _STANDARD_LIBRARY + "concurrent/futures/thread.py"
# Where torch waits for operations without Work.wait().
_WAITING_MODULES = (
    "torch.autograd",
    "torch.distributed._functional_collectives",
    "torch.distributed.algorithms",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
    "torch.distributed.utils",
    "torch.nn.parallel.distributed",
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
    # A pool's thread that is at work may have callbacks and further tasks.
    has_task = _THREAD_POOL in paths and top.f_code.co_name != "_worker"
    is_a_loop = any(path.startswith(_EVENT_LOOPS) for path in paths)
    may_call_back = not is_of_a_package and (is_a_loop or has_task)
    return not may_call_back and all(map(_is_quiet, paths))


def _kind_of(thread: threading.Thread | None, top: FrameType) -> _core.ThreadKind:
    caller = top.f_back if top.f_globals.get("__name__") == "torch._ops" and top.f_back else top
    if str(caller.f_globals.get("__name__")).startswith(_WAITING_MODULES):
        return _core.ThreadKind.IN_TORCH
    if thread is threading.main_thread() or isinstance(thread, threading.Timer):
        return _core.ThreadKind.FREE
    return _core.ThreadKind.HARMLESS if _is_harmless(thread, top) else _core.ThreadKind.FREE


def survey() -> list[tuple[int, str, _core.ThreadKind]]:
    threads = {thread.ident: thread for thread in threading.enumerate()}
    tops = agent.innermost_frames()
    # Without this, the frame would refer to itself, and keep the script's frames and tensors alive.
    del tops[threading.get_ident()]
    return [
        (ident, threads[ident].name if ident in threads else "", _kind_of(threads.get(ident), top))
        for ident, top in tops.items()
    ]


def busy_thread() -> str:
    """Names another thread that may hold a lock, with its line. Empty if none does."""
    tops = agent.innermost_frames()
    del tops[threading.get_ident()]
    for thread in threading.enumerate():
        top = tops.get(thread.ident or 0)
        if top is None or thread.name.startswith("stoker-") or _is_harmless(thread, top):
            continue
        frames = agent.frames_from(top)
        frame = next((one for one in frames if not agent.is_library(one.f_code.co_filename)), top)
        place = f"{agent.short_name(frame.f_code.co_filename)}:{frame.f_lineno}"
        return f'thread "{thread.name}" at {place}'
    return ""
