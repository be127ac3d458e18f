"""This process's journal, and a thread that looks around while the script's threads wait."""

import os
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from stoker import _core
from stoker._job.watch.agent import agent
from stoker._job.watch.threads import survey

_PERIOD = 0.25


class Monitor:
    _current: ClassVar["Monitor | None"] = None

    def __init__(self) -> None:
        self.journal = _core.Journal()
        # Each is called four times a second, and is told whether no call has come since the last.
        self.looks: list[Callable[[bool], None]] = []
        self.is_rank = False
        self._latest_call = -1
        thread = threading.Thread(target=self._keep_watch, name="stoker-watch", daemon=True)
        thread.start()
        native_id = thread.native_id if agent.dump_stacks_on_signal() else 0
        agent.supervisor.send("journal", native_id, descriptor=self.journal.descriptor)

    @classmethod
    def get(cls) -> "Monitor | None":
        """Starts it at the first call. None if there is no supervisor."""
        with agent.supervisor.lock:
            if cls._current is None and agent.supervisor.open():
                cls._current = cls()
        return cls._current

    @classmethod
    def forget(cls) -> None:
        """In a forked child, which shares the journal's memory and lacks the thread."""
        if cls._current is not None:
            cls._current.journal.disown()
        cls._current = None

    def _keep_watch(self) -> None:
        supervisor = agent.supervisor
        while supervisor.is_open():
            time.sleep(_PERIOD)
            try:
                with supervisor.in_native_code:
                    self.journal.beat()
                    if supervisor.is_open():
                        self._look()
                supervisor.obey()
            except Exception as error:
                self.journal.go_blind(repr(error))

    def _look(self) -> None:
        earlier, self._latest_call = self._latest_call, self.journal.latest_call()
        is_quiet = earlier == self._latest_call
        for look in self.looks:
            look(is_quiet)
        if is_quiet and self.is_rank:
            self.journal.threads(survey())


def tell_unseen(sentence: str) -> None:
    agent.supervisor.send("unseen", sentence)


os.register_at_fork(after_in_child=Monitor.forget)
