"""Tells the supervisor of `stoker run` how a Python process starts and ends, and where it stands.

It runs before the script, also where Stoker is not installed, so it loads nothing that could change
what the script loads. The rest of Stoker comes only after torch. src/stoker/watch/agent.h describes
the messages.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType, ModuleType
    from typing import Any, NoReturn

_SEND_LIMIT = 2.0
_DEEPEST_STACK = 100
_WORDS_OF_A_LOST_PEER = ("gloo/transport", "NCCL error", "NCCL communicator", "MPI error")

# Called when the script is over.
at_script_end: list[Callable[[], None]] = []


class _Leave(BaseException):
    """Ends the wait that keeps the process from exiting."""


class _Line:
    """The connection of one process. No failure of it reaches the script."""

    def __init__(self) -> None:
        self.socket: _socket.socket | None = None
        self.lock = threading.RLock()
        # A thread that Python's shutdown finds inside torch aborts the process.
        self.in_native_code = threading.Lock()
        self.is_leaving = False
        self.has_tried = False
        self.inode = 0
        self.folder = "/"
        self.exit_code = ""

    def open(self) -> bool:
        address = os.environ.get("STOKER_RUN")
        if address and not self.has_tried:
            self.has_tried = True
            try:  # noqa: SIM105
                self.folder = os.path.join(os.getcwd(), "")
            except OSError:
                pass
            try:
                self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
                self.inode = os.fstat(self.socket.fileno()).st_ino
                self.socket.settimeout(_SEND_LIMIT)
                self.socket.connect("\0" + address[1:] if address[0] == "@" else address)
            except OSError:
                self.close()
            places = ("RANK", "SIZE", "SLURM_")
            names = [name for name in os.environ if any(part in name for part in places)]
            self.send("hello", *(f"{name}={os.environ[name]}" for name in names))
        return self.is_open()

    def is_open(self) -> bool:
        """A daemon may have closed the descriptor, and opened a file under its number."""
        socket = self.socket
        if socket is None:
            return False
        try:
            if os.fstat(socket.fileno()).st_ino == self.inode:
                return True
        except OSError:
            pass
        self.socket = None
        socket.detach()
        return False

    def close(self) -> None:
        _stop_dumping_stacks()
        if self.is_open() and self.socket is not None:
            self.socket.close()
        self.socket = None

    def send(self, kind: str, *fields: object, descriptor: int | None = None) -> None:
        body = "\0".join(map(str, fields)).encode("utf-8", "backslashreplace")
        message = memoryview(f"\x1e{kind} {len(body)}\n".encode() + body)
        extra = []
        if descriptor is not None:
            extra = [
                (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))
            ]
        with self.lock:
            try:
                while message and self.is_open() and self.socket is not None:
                    sent = self.socket.sendmsg(
                        [message], extra, getattr(_socket, "MSG_NOSIGNAL", 0)
                    )
                    message, extra = message[sent:], []
            except OSError:
                self.close()

    def obey(self, main: FrameType | None = None) -> None:
        """Does what the supervisor has asked for. It waits for nothing."""
        try:
            orders = b""
            if self.is_open() and self.socket is not None:
                with self.lock:
                    self.socket.settimeout(0)
                    try:
                        orders = self.socket.recv(64)
                    finally:
                        self.socket.settimeout(_SEND_LIMIT)
                if not orders:
                    self.close()
        except (OSError, AttributeError):
            return
        self.is_leaving = self.is_leaving or b"x" in orders
        if b"s" in orders or b"f" in orders:
            _send_stacks(main)
        if b"f" in orders:
            _flush_output()


line = _Line()
_dumps_stacks = False


def short_name(path: str) -> str:
    return path[len(line.folder) :] if path.startswith(line.folder) and line.folder != "/" else path


def is_library(path: str) -> bool:
    if path in ("<string>", "<stdin>"):
        return False
    inside = ("site-packages/", "dist-packages/", os.path.dirname(os.__file__) + "/")
    return path == __file__ or path.startswith("<") or any(part in path for part in inside)


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """The innermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def dump_stacks_on_signal() -> bool:
    """For when the GIL is held. The signal's default action is to do nothing."""
    global _dumps_stacks
    import faulthandler

    if line.socket is not None and _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
        faulthandler.register(_signal.SIGURG, line.socket.fileno(), all_threads=True)
        _dumps_stacks = True
    return _dumps_stacks


def _stop_dumping_stacks() -> None:
    global _dumps_stacks
    if _dumps_stacks:
        _dumps_stacks = False
        sys.modules["faulthandler"].unregister(_signal.SIGURG)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass


def _stack_fields(thread: str, places: Iterable[tuple[FrameType, int]]) -> list[str]:
    """`places` has the outermost first."""
    frames = [
        f" {short_name(frame.f_code.co_filename)}:{number} in {frame.f_code.co_name}"
        for frame, number in places
        if frame.f_code.co_filename != __file__
        and "/stoker/_watch/" not in frame.f_code.co_filename
    ]
    return [f"#{thread}", *frames[-_DEEPEST_STACK:]]


def _send_stacks(main: FrameType | None) -> None:
    tops = sys._current_frames()
    main = main or tops.get(threading.main_thread().ident or 0)
    fields = []
    for thread in sorted(threading.enumerate(), key=lambda one: one is not threading.main_thread()):
        top = main if thread is threading.main_thread() else tops.get(thread.ident or 0)
        if not thread.name.startswith("stoker-"):
            places = [(frame, frame.f_lineno) for frame in reversed(frames_from(top))]
            fields += _stack_fields(thread.name, places)
    if line.exit_code:
        line.send("holders", *_exit_holders(frames_from(main)))
    line.send("stacks", *fields)


def _exit_holders(main_frames: list[FrameType]) -> list[str]:
    """What the main thread waits for now, or will."""
    processes = sys.modules.get("multiprocessing.process")

    def name(holder: Any) -> str:
        if isinstance(holder, threading.Thread):
            return f'thread "{holder.name}"'
        return f'process "{holder.name}" (pid {holder.pid})'

    kinds = (threading.Thread, processes.BaseProcess) if processes else threading.Thread
    for frame in main_frames:
        if frame.f_code.co_name == "join" and isinstance(frame.f_locals.get("self"), kinds):
            return [name(frame.f_locals["self"])]
    holders = [*threading.enumerate(), *(processes._children if processes else ())]
    names = [name(one) for one in holders if not one.daemon and one is not threading.main_thread()]
    if main_frames and main_frames[-1].f_code.co_filename != __file__:
        code, number = main_frames[-1].f_code, main_frames[-1].f_lineno
        names.insert(
            0, f"the exit handler {code.co_name} at {short_name(code.co_filename)}:{number}"
        )
    return names


def _on_signal_at_exit(_number: int, frame: FrameType | None) -> None:
    try:
        line.obey(frame)
    except Exception:
        return
    if line.is_leaving:
        line.is_leaving = False
        raise _Leave


def _send_exception(error: BaseException) -> None:
    places = []
    trace = error.__traceback__
    while trace is not None:
        places.append((trace.tb_frame, trace.tb_lineno))
        trace = trace.tb_next
    sites = [
        f"{short_name(frame.f_code.co_filename)}:{number}"
        for frame, number in places
        if not is_library(frame.f_code.co_filename)
    ]
    text = str(error)
    is_of_a_peer = any(kind.__name__ == "DistError" for kind in type(error).__mro__) or any(
        words in text for words in _WORDS_OF_A_LOST_PEER
    )
    summary = ": ".join([type(error).__name__, *text.strip()[:160].splitlines()[:1]])
    line.send("stacks", *_stack_fields(threading.main_thread().name, places))
    line.send("raised", summary, sites[-1] if sites else "", int(is_of_a_peer))


def _script_is_over() -> None:
    for callback in at_script_end:
        callback()
    error = getattr(sys, "last_value", None)
    # pytest and IPython keep errors that they have handled there too.
    is_uncaught = error and error.__traceback__ and not error.__traceback__.tb_frame.f_back
    is_uncaught = is_uncaught and error.__traceback__.tb_frame.f_code.co_name in (  # type: ignore[union-attr]
        "<module>",
        "_run_module_as_main",
    )
    if error and is_uncaught:
        _send_exception(error)
    line.exit_code = "1" if is_uncaught else str(_last_exit_code)
    _stop_dumping_stacks()
    takes_signal = _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL
    if takes_signal:
        _signal.signal(_signal.SIGURG, _on_signal_at_exit)
    line.send("over", line.exit_code, int(takes_signal))


def _watch_exit() -> None:
    """Python joins threads before it runs exit handlers, and tells neither of the exit status."""
    join_threads = threading._shutdown  # type: ignore[attr-defined]
    exit_with = sys.exit

    def tell(step: Callable[[], None] | None = None) -> None:
        try:
            if line.is_open():
                if step is not None and not line.exit_code:
                    step()
                line.send("holders", *_exit_holders([]))
        except Exception:
            pass

    def _shutdown() -> None:
        tell(_script_is_over)
        try:  # noqa: SIM105
            join_threads()
        except _Leave:
            pass
        tell()

    def exit(status: Any = None, /) -> NoReturn:
        global _last_exit_code
        if threading.current_thread() is threading.main_thread():
            _last_exit_code = int(status) if isinstance(status, int) else int(status is not None)
        exit_with(status)

    def finish() -> None:
        line.send("final")
        line.close()
        if line.in_native_code.acquire(timeout=_SEND_LIMIT):
            line.in_native_code.release()

    exit.__doc__, exit.__module__, exit.__qualname__ = exit_with.__doc__, "sys", "exit"
    threading._shutdown = _shutdown  # type: ignore[attr-defined]
    sys.exit = exit
    atexit.register(finish)


_last_exit_code = 0


def start_features() -> None:
    import importlib

    for name in filter(None, os.environ.get("STOKER_FEATURES", "").split(",")):
        try:
            importlib.import_module(name).start()
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "stoker":
                reason = f"Stoker is not installed in {sys.executable}, so torch goes unwatched."
                line.send("say", reason)
                return
            line.send("say", f"{name} cannot start, and the job goes on without it: {error!r}")


class _AfterTorch:
    """A finder that finds nothing by itself, and notices the end of torch's import."""

    is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
        finally:
            self.is_searching = False
        loader: Any = getattr(spec, "loader", None)
        if not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                start_features()

        loader.exec_module = exec_module
        return spec


def _after_fork() -> None:
    """A forked process says hello only if it becomes a rank."""
    line.close()
    line.__init__()  # type: ignore[misc]


def start() -> None:
    if os.environ.get("STOKER_FEATURES"):
        sys.meta_path.insert(0, _AfterTorch())
    if line.open():
        os.register_at_fork(after_in_child=_after_fork)
        _watch_exit()
