"""Where the process stands, in the user's terms."""

from __future__ import annotations

import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from multiprocessing.process import BaseProcess
    from types import FrameType

_DEEPEST_STACK = 100
_OURS = os.path.join(os.path.dirname(__file__), "")

_folder = "/"


def note_folder() -> None:
    """Files are named from the folder in which the process began."""
    global _folder
    try:  # noqa: SIM105
        _folder = os.path.join(os.getcwd(), "")
    except OSError:
        pass


def short_name(path: str) -> str:
    return path[len(_folder) :] if path.startswith(_folder) and _folder != "/" else path


def is_library(path: str) -> bool:
    if path in ("<string>", "<stdin>"):
        return False
    inside = ("site-packages/", "dist-packages/", os.path.dirname(os.__file__) + "/")
    return path.startswith((_OURS, "<")) or any(part in path for part in inside)


def innermost_frames() -> dict[int, FrameType]:
    """The frame that each thread is running, by the thread's ident."""
    return sys._current_frames()


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """`frame` and its callers, the innermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def of_thread(thread: str, places: Iterable[tuple[FrameType, int]]) -> list[str]:
    """One thread's fields for the message "stacks". `places` has the outermost frame first."""
    frames = [
        f" {short_name(frame.f_code.co_filename)}:{number} in {frame.f_code.co_name}"
        for frame, number in places
        if not frame.f_code.co_filename.startswith(_OURS)
        and "/stoker/_job/watch/" not in frame.f_code.co_filename
    ]
    return [f"#{thread}", *frames[-_DEEPEST_STACK:]]


def of_all_threads(main: FrameType | None) -> list[str]:
    """The main thread, whose innermost frame is `main`, comes first."""
    tops = innermost_frames()
    fields = []
    for thread in sorted(threading.enumerate(), key=lambda one: one is not threading.main_thread()):
        top = main if thread is threading.main_thread() else tops.get(thread.ident or 0)
        if not thread.name.startswith("stoker-"):
            places = [(frame, frame.f_lineno) for frame in reversed(frames_from(top))]
            fields += of_thread(thread.name, places)
    return fields


def exit_holders(main_frames: list[FrameType]) -> list[str]:
    """Names the threads, processes and exit handlers that keep the process from exiting."""
    processes = sys.modules.get("multiprocessing.process")

    def name(holder: threading.Thread | BaseProcess) -> str:
        if isinstance(holder, threading.Thread):
            return f'thread "{holder.name}"'
        return f'process "{holder.name}" (pid {holder.pid})'

    kinds = (threading.Thread, processes.BaseProcess) if processes else threading.Thread
    for frame in main_frames:
        if frame.f_code.co_name == "join" and isinstance(frame.f_locals.get("self"), kinds):
            return [name(frame.f_locals["self"])]
    holders = [*threading.enumerate(), *(processes._children if processes else ())]  # noqa: SLF001
    names = [name(one) for one in holders if not one.daemon and one is not threading.main_thread()]
    if main_frames and not main_frames[-1].f_code.co_filename.startswith(_OURS):
        code, number = main_frames[-1].f_code, main_frames[-1].f_lineno
        names.insert(
            0, f"the exit handler {code.co_name} at {short_name(code.co_filename)}:{number}"
        )
    return names
