"""The part of `stoker run` that lives in a rank: it tells the supervisor what torch is asked to do.

No failure here may reach the script. One that could leave the record incomplete makes the rank
blind, and a blind rank takes part in no proof.
"""

import sys
from collections.abc import Callable
from typing import Any

Observer = Callable[[str, int, int, bool], None]

observers: list[Observer] = []


def agent() -> Any:
    """python/site/_stoker_agent, or None outside `stoker run`."""
    return sys.modules.get("_stoker_agent")


def start() -> None:
    import torch

    if agent() is not None and agent().line.is_open() and torch.distributed.is_available():
        from stoker._job.watch import membership

        membership.install()


def observe(observer: Observer) -> None:
    """Has `observer(name, began_ns, ended_ns, is_wait)` called, on any thread, for each operation
    once it is seen to end, and for each wait that Python sees. Times are time.monotonic_ns().
    """
    observers.append(observer)


def note(name: str, text: str) -> None:
    """Gives `text` to the supervisor that judges, in place of any earlier note of that name."""
    if agent() is not None and agent().line.open():
        agent().line.send("note", name, text)
