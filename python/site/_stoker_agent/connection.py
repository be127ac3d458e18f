"""The connection to the supervisor, and the answers to its orders."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys
import threading

from _stoker_agent import stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

SEND_LIMIT = 2.0


def _as_bytes(field: object) -> bytes:
    """Encodes a field. A file name keeps its own bytes, and NUL, which ends a field, is escaped."""
    text = str(field).replace("\0", "\\x00")
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace")


class _Connection:
    """One process's connection to its supervisor. No failure of it reaches the script."""

    def __init__(self) -> None:
        self.socket: _socket.socket | None = None
        self.lock = threading.RLock()
        # A thread that Python's shutdown finds inside torch aborts the process.
        self.in_native_code = threading.Lock()
        self.is_leaving = False
        self.has_tried = False
        self.inode = 0
        self.exit_code = ""

    def open(self) -> bool:
        address = os.environ.get("STOKER_RUN")
        if address and not self.has_tried:
            self.has_tried = True
            stacks.note_folder()
            try:
                self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
                self.inode = os.fstat(self.socket.fileno()).st_ino
                self.socket.settimeout(SEND_LIMIT)
                self.socket.connect("\0" + address[1:] if address[0] == "@" else address)
            except OSError:
                self.close()
            places = ("RANK", "SIZE", "SLURM_")
            names = [name for name in os.environ if any(part in name for part in places)]
            self.send("hello", *(f"{name}={os.environ[name]}" for name in names))
        return self.is_open()

    def is_open(self) -> bool:
        """Checks the inode too: a daemon may have closed the descriptor and reused its number."""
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
        stop_dumping_stacks()
        if self.is_open() and self.socket is not None:
            self.socket.close()
        self.socket = None

    def send(self, kind: str, *fields: object, descriptor: int | None = None) -> None:
        body = b"\0".join(map(_as_bytes, fields))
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
                        self.socket.settimeout(SEND_LIMIT)
                if not orders:
                    self.close()
        except (OSError, AttributeError):
            return
        self.is_leaving = self.is_leaving or b"x" in orders
        if b"s" in orders or b"f" in orders:
            main = main or stacks.innermost_frames().get(threading.main_thread().ident or 0)
            if self.exit_code:
                self.send("holders", *stacks.exit_holders(stacks.frames_from(main)))
            self.send("stacks", *stacks.of_all_threads(main))
        if b"f" in orders:
            _flush_output()


supervisor = _Connection()
_dumps_stacks = False


def dump_stacks_on_signal() -> bool:
    """Makes SIGURG dump all stacks to the supervisor, which works even while the GIL is held.

    SIGURG is ignored by default. Returns False if the script has a handler of its own for it.
    """
    global _dumps_stacks
    import faulthandler

    if supervisor.socket is not None and _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
        faulthandler.register(_signal.SIGURG, supervisor.socket.fileno(), all_threads=True)
        _dumps_stacks = True
    return _dumps_stacks


def stop_dumping_stacks() -> None:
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
