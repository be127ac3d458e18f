"""Lets the supervisor see a trainer wait for its loader's workers, and ask for their stacks."""

import functools
import itertools
import os
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import FrameType

from stoker._job.watch.agent import agent
from stoker._job.watch.monitor import Monitor
from stoker._job.watch.threads import busy_thread

# The modules of the functions that workers run.
_WORKERS = ("torch.utils.data._utils.worker", "stoker._execute.workers.", "stoker._job.feed.worker")
# The functions in which a trainer waits for one batch, each with its module.
_WAITS = {"_get_data": "torch.utils.data.dataloader", "wait": "stoker._execute.workers.remote"}
_DEEPEST_WAIT = 12
_INTRODUCTION = "_stoker_introduction"


class _Waits:
    """Samples the main thread, so that a batch that comes in time costs nothing."""

    def __init__(self) -> None:
        self._is_loading = False

    def __call__(self, _is_quiet: bool) -> None:
        frame = _waiting_frame()
        # To hold the frame would keep its loader alive. So it gets a mark, by a flag that only a
        # debugger reads.
        is_loading = frame is not None and not frame.f_trace_lines
        if frame is not None:
            frame.f_trace_lines = False
        if is_loading != self._is_loading:
            self._is_loading = is_loading
            agent.supervisor.send("loading", int(is_loading))


def _waiting_frame() -> FrameType | None:
    top = agent.innermost_frames().get(threading.main_thread().ident or 0)
    for frame in itertools.islice(agent.frames_from(top), _DEEPEST_WAIT):
        if _WAITS.get(frame.f_code.co_name, "") == frame.f_globals.get("__name__"):
            return frame
    return None


def _starting(original: Callable[[BaseProcess], None]) -> Callable[[BaseProcess], None]:
    @functools.wraps(original)
    def start(process: BaseProcess) -> None:
        target = vars(process).get("_target")
        if not str(getattr(target, "__module__", "")).startswith(_WORKERS):
            return original(process)
        vars(process)[_INTRODUCTION] = os.getpid(), busy_thread()
        original(process)
        try:
            monitor = Monitor.get()
        except (OSError, RuntimeError):  # The process may have no more files or threads.
            return None
        if monitor is not None and not any(type(look) is _Waits for look in monitor.looks):
            monitor.looks.append(_Waits())
        return None

    return start


def _running(original: Callable[[BaseProcess], None]) -> Callable[[BaseProcess], None]:
    installer = os.getpid()

    @functools.wraps(original)
    def run(process: BaseProcess) -> None:
        introduction = vars(process).get(_INTRODUCTION)
        if introduction is not None and agent.supervisor.open() and agent.dump_stacks_on_signal():
            trainer, thread = introduction
            was_forked = os.getppid() == trainer and installer != os.getpid()
            agent.supervisor.send("worker", trainer, int(was_forked), thread)
        original(process)

    return run


def install() -> None:
    BaseProcess.start = _starting(BaseProcess.start)  # type: ignore[method-assign, assignment]
    BaseProcess.run = _running(BaseProcess.run)  # type: ignore[method-assign, assignment]
