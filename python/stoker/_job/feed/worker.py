"""One of Stoker's workers, in which torch's own loop runs."""

import enum
import pickle
import socket
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from torch._utils import ExceptionWrapper
from torch.utils.data import _DatasetKind

from stoker import _core
from stoker._defer.batch import Deferral
from stoker._defer.tally import Tally
from stoker._execute.workers.child import life_of_a_worker
from stoker._execute.workers.collate import collate_into
from stoker._execute.workers.failures import READING
from stoker._execute.workers.fetch import Progress
from stoker._execute.workers.meters import Meters
from stoker._execute.workers.transport import pack
from stoker._job.feed.fetcher import Fetcher
from stoker._job.feed.parcel import Parcel


class Role(enum.Enum):
    """Marks those of the loop's arguments that the worker supplies."""

    TASKS = enum.auto()
    RESULTS = enum.auto()
    END = enum.auto()


def main(
    end: socket.socket,
    trainer: int,
    loop: Callable[..., None],
    arguments: list[object],
    deferral: Deferral,
    count: int,
) -> None:
    with life_of_a_worker(trainer):
        port = _core.WorkerPort(end.detach())
        collate_into(port.allocate)
        link = _Link(port, deferral, count)
        _DatasetKind.create_fetcher = link.surrounding(_DatasetKind.create_fetcher)  # type: ignore[method-assign]
        loop(*(link if isinstance(one, Role) else one for one in arguments))


class _Link:
    """Both queues, and the event that ends the loop. Each task gets exactly one reply."""

    def __init__(self, port: _core.WorkerPort, deferral: Deferral, count: int) -> None:
        self._port, self._deferral, self._count = port, deferral, count
        self._meters = Meters(_core.WorkMeter(), Tally())
        self._waiting: deque[tuple[int, Any]] = deque()
        self._fetcher: Fetcher | None = None
        self._ticket = 0  # of the task that is still to be answered
        self._answer: Parcel | None = None
        self._has_ended = False

    def surrounding(self, create: Callable[..., Any]) -> Callable[..., Any]:
        def create_fetcher(*arguments: Any, **options: Any) -> Any:
            torchs = create(*arguments, **options)
            # The dataset may have a loader of its own inside.
            is_the_loops = sys._getframe(1).f_globals["__name__"].endswith("_utils.worker")
            if not is_the_loops or not Fetcher.suits(torchs):
                return torchs
            self._fetcher = Fetcher(torchs, self._deferral, Progress(), self._count, self._meters)
            return self._fetcher

        return create_fetcher

    def get(self, timeout: float | None = None) -> Any:
        if self._ticket:
            self._reply()
        # The read-ahead gets every task that has arrived.
        while not self._waiting or self._port.has_message():
            if (message := self._port.receive()) is None:
                return self._end()
            task = pickle.loads(message[1])
            self._waiting.append((message[0], task))
            if self._fetcher is not None and type(task) is tuple:
                self._fetcher.expect(task[-1])
        self._ticket, task = self._waiting.popleft()
        return task if self._port.work_on(self._ticket, READING) else self._end()

    def put(self, result: tuple[object, object]) -> None:
        """The reply goes out at the loop's next get(), by when the loop has dropped the batch."""
        try:
            self._answer = Parcel(result)
        except Exception:
            failure = ExceptionWrapper(where="while a DataLoader worker pickled its batch")  # type: ignore[no-untyped-call]
            self._answer = Parcel((result[0], failure))

    def is_set(self) -> bool:
        return self._has_ended

    def cancel_join_thread(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _end(self) -> None:
        self._port.work_on(0, 0)
        self._has_ended = True

    def _reply(self) -> None:
        ticket, answer, self._ticket, self._answer = self._ticket, self._answer, 0, None
        body, parts = pack((answer and answer.seal(), self._meters.tally.take()))
        self._port.reply(ticket, body + self._meters.work.news(), parts)
