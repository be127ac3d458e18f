"""What other features of `stoker run` use: the agent, notes and the times of collectives."""

import sys
from typing import TYPE_CHECKING, Protocol

# The agent is python/site/_stoker_agent, which is loaded first in each Python of a watched job.
if TYPE_CHECKING:
    import _stoker_agent as agent
else:
    agent = sys.modules.get("_stoker_agent")

__all__ = ["agent", "note", "observers"]


class Observer(Protocol):
    def __call__(self, name: str, began: int, ended: int, is_wait: bool, /) -> None:
        """Is called on any thread, for each operation once it is seen to end, and for each wait
        that Python sees. Times are those of time.monotonic_ns().
        """


observers: list[Observer] = []


def note(name: str, text: str) -> None:
    """Gives `text` to the supervisor that judges, in place of any earlier note of that name."""
    if agent.supervisor.open():
        agent.supervisor.send("note", name, text)
