"""Tells how the script has ended, and breaks the wait of an exit when told to."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import sys
import threading

from _stoker_agent import stacks
from _stoker_agent.connection import SEND_LIMIT, stop_dumping_stacks, supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import NoReturn

_WORDS_OF_A_LOST_PEER = ("gloo/transport", "NCCL error", "NCCL communicator", "MPI error")

# Called when the script is over.
at_script_end: list[Callable[[], None]] = []
_last_exit_code = 0


class _Leave(BaseException):
    """Ends the wait that keeps the process from exiting."""


def _on_signal_at_exit(_number: int, frame: FrameType | None) -> None:
    try:
        supervisor.obey(frame)
    except Exception:
        return
    if supervisor.is_leaving:
        supervisor.is_leaving = False
        raise _Leave


def _send_exception(error: BaseException) -> None:
    from _stoker_agent.secrecy import without_secrets

    places = []
    trace = error.__traceback__
    while trace is not None:
        places.append((trace.tb_frame, trace.tb_lineno))
        trace = trace.tb_next
    sites = [
        f"{stacks.short_name(frame.f_code.co_filename)}:{number}"
        for frame, number in places
        if not stacks.is_library(frame.f_code.co_filename)
    ]
    text = str(error)
    is_of_a_peer = any(kind.__name__ == "DistError" for kind in type(error).__mro__) or any(
        words in text for words in _WORDS_OF_A_LOST_PEER
    )
    quoted = [without_secrets(first)[:160] for first in text.strip().splitlines()[:1]]
    summary = ": ".join([type(error).__name__, *quoted])
    supervisor.send("stacks", *stacks.of_thread(threading.main_thread().name, places))
    supervisor.send("raised", summary, sites[-1] if sites else "", int(is_of_a_peer))


def _uncaught_error() -> BaseException | None:
    """The error that ended the script. sys.last_value may also hold one that pytest has handled."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error is None or error.__traceback__ is None:
        return None
    frame = error.__traceback__.tb_frame
    is_script = frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return error if is_script and frame.f_back is None else None


def _script_is_over() -> None:
    for callback in at_script_end:
        callback()
    error = _uncaught_error()
    if error is not None:
        _send_exception(error)
    supervisor.exit_code = str(_last_exit_code) if error is None else "1"
    stop_dumping_stacks()
    takes_signal = _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL
    if takes_signal:
        _signal.signal(_signal.SIGURG, _on_signal_at_exit)
    supervisor.send("over", supervisor.exit_code, int(takes_signal))


def _watch_exit_code() -> None:
    """Python gives no hook the SystemExit that ends a script, but it reads that one's `code`."""
    import gc

    own = vars(SystemExit)["code"]

    def read(error: SystemExit) -> object:
        global _last_exit_code
        code = own.__get__(error)
        if sys._getframe().f_back is None and not supervisor.exit_code:
            _last_exit_code = int(code) if isinstance(code, int) else int(code is not None)
        return code

    # A built-in class refuses setattr, so this takes the dict behind its vars().
    gc.get_referents(vars(SystemExit))[0]["code"] = property(read, own.__set__, own.__delete__)


def watch_exit() -> None:
    """Tells the supervisor of each stage of the exit.

    atexit alone would not do: Python joins threads before it runs exit handlers, and does not tell
    the handlers the exit status.
    """
    join_threads = threading._shutdown  # type: ignore[attr-defined]  # noqa: SLF001
    exit_with = sys.exit

    def tell(step: Callable[[], None] | None = None) -> None:
        try:
            if supervisor.is_open():
                if step is not None and not supervisor.exit_code:
                    step()
                supervisor.send("holders", *stacks.exit_holders([]))
        except Exception:
            pass

    def _shutdown() -> None:
        tell(_script_is_over)
        try:  # noqa: SIM105
            join_threads()
        except _Leave:
            pass
        tell()

    def exit(status: str | int | None = None, /) -> NoReturn:
        # Before Python 3.12, only catching the exception makes an object of it.
        try:
            exit_with(status)
        except SystemExit:
            raise

    def finish() -> None:
        supervisor.send("final")
        supervisor.close()
        if supervisor.in_native_code.acquire(timeout=SEND_LIMIT):
            supervisor.in_native_code.release()

    exit.__doc__, exit.__module__, exit.__qualname__ = exit_with.__doc__, "sys", "exit"
    threading._shutdown = _shutdown  # type: ignore[attr-defined]  # noqa: SLF001
    sys.exit = exit
    _watch_exit_code()
    atexit.register(finish)
