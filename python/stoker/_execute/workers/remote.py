"""Passes on worker processes."""

import os
import pickle
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stoker import _core
from stoker._base.types import Batch, Indices
from stoker._defer.tally import Tally
from stoker._execute.executors import Reader
from stoker._execute.finisher import NOT_READY
from stoker._execute.workers.failures import STARTING, Failure, activity, death
from stoker._execute.workers.group import WorkerGroup, exit_status
from stoker._execute.workers.lookahead import Hints, Relay
from stoker._execute.workers.meters import Meters
from stoker._execute.workers.recipe import StreamPlan
from stoker._execute.workers.repeats import RepeatWatch
from stoker._order.requests import Request


class _Task(NamedTuple):
    ticket: int
    worker: int
    indices: Indices | None


class Lease:
    """A group, for the length of one pass. `give_back` gets it afterwards if it is still sound."""

    def __init__(
        self,
        group: WorkerGroup,
        give_back: Callable[[WorkerGroup], None],
        plan: int | StreamPlan,
        meters: Meters,
    ) -> None:
        self._meters = meters
        self.reads_ahead = False  # Whether a worker does, for a dataset that opens its own files.
        self._group: WorkerGroup | None = group
        self._give_back = give_back
        self._overdue = False  # The last wait was cut short, so a worker may be stuck.
        self._failed_to_start = False
        self._death: str | None = None
        self.size = len(group.processes)
        self.tasks: deque[_Task] = deque()
        group.notify_all([plan])

    def notify(self, worker: int, notice: bytes) -> None:
        if self._death is None:
            self._own_group().pool.notify(worker, notice)

    def submit(self, worker: int, task: bytes, indices: Indices | None) -> None:
        ticket = 0 if self._death else self._own_group().pool.submit(worker, task)
        self.tasks.append(_Task(ticket, worker, indices))

    def ready(self) -> bool:
        return self._death is not None or self._own_group().pool.ready()

    def wait(self, timeout: float) -> None:
        if self._death is not None:
            return
        group = self._own_group()
        self._overdue = True
        if not group.pool.wait(timeout):
            worker = self.tasks[0].worker
            raise TimeoutError(
                f"DataLoader timed out: no batch within {timeout} seconds from worker {worker}, "
                f"which is {self._doing(group, worker)}. Check that the dataset is not stuck, or "
                "raise timeout."
            )
        self._overdue = False

    def take(self) -> Batch:
        """After wait(). Uses up the oldest task."""
        if self._death is None:
            group = self._own_group()
            if reply := group.pool.take():
                return self._unpack(self.tasks.popleft(), *reply)
            self._death = self._bury(group)
        self.tasks.popleft()
        raise RuntimeError(self._death)

    def close(self) -> None:
        group, self._group = self._group, None
        if group is None or group.owner != os.getpid():
            return
        if self._overdue or self._failed_to_start:
            group.stop()
        else:
            group.pool.cancel()
            self._give_back(group)

    __del__ = close

    def _own_group(self) -> WorkerGroup:
        if self._group is None or self._group.owner != os.getpid():
            raise _core.UsageError(
                "This pass has ended, or its workers belong to the process that began it. Begin a "
                "new pass."
            )
        return self._group

    def _unpack(self, task: _Task, body: bytes, parts: list[Any]) -> Batch:
        result, sums = self._meters.open_reply(body, parts)
        self.reads_ahead |= (Tally.READING_AHEAD, None) in sums
        if isinstance(result, Failure):
            self._failed_to_start |= result.row == STARTING
            raise result.error(task.worker, task.indices)
        return result

    def _doing(self, group: WorkerGroup, worker: int) -> str:
        ticket, row = group.pool.place_of(worker)
        task = next((task for task in self.tasks if task.ticket == ticket), None)
        if task is not None:
            return activity(row, task.indices)
        if ticket:
            return "finishing a batch of an earlier pass"
        return "starting" if row == STARTING else "waiting for work"

    def _bury(self, group: WorkerGroup) -> str:
        worker = group.pool.first_dead()
        assert worker is not None
        process, doing = group.processes[worker], self._doing(group, worker)
        message = death(worker, process.pid, exit_status(process), doing)
        group.stop()
        return message


class RemoteExecutor:
    """Deals requests out in turn, as torch does. Those that only storage may start on wait here."""

    def __init__(
        self,
        lease: Lease,
        prefetch: int,
        native: _core.Dataset | None,
        pool: _core.BufferPool,
        persistent: bool,
    ) -> None:
        self._lease, self._native, self._pool = lease, native, pool
        self._most = prefetch * lease.size
        self._ahead: Hints | Relay = Hints(lease.notify, lease.size, guesses=persistent)
        self._waiting: deque[tuple[int, Request]] = deque()  # each with its worker
        self._submitted = 0
        self._rows: deque[int] = deque()  # of each request that is not taken

    def wants_more(self) -> bool:
        if len(self._rows) < self._most:
            return True
        return (self._native is not None or self._lease.reads_ahead) and self._ahead.wants_more()

    def submit(self, request: Request) -> None:
        native, first = self._native, self._submitted == 0
        if first and native and any(_core.lies_in_shards(native, run[0]) for run in request.runs):
            self._ahead = Relay(native, self._pool)
        worker = self._submitted % self._lease.size
        self._ahead.add(request, worker, waits=len(self._rows) >= self._most)
        self._waiting.append((worker, request._replace(runs=())))
        self._submitted += 1
        self._rows.append(len(request.indices))
        self._deal()

    def reader(self) -> Reader | None:
        return None if self._native is None else self._ahead.reader()

    def ready(self) -> bool:
        return bool(self._lease.tasks) and self._lease.ready()

    def wait(self, timeout: float) -> None:
        while self._has_room() and not self.ready():
            self._ahead.wait(timeout)
            self._deal()
        try:
            self._lease.wait(timeout)
        except TimeoutError as error:
            indices = self._lease.tasks[0].indices
            if self._native and isinstance(indices, np.ndarray):
                name = _core.name_of(self._native, indices[0] % len(self._native))
                error.args = (f"{error} The batch begins with {name}.",)
            raise

    def take(self, timeout: float) -> Batch:
        self.wait(timeout)
        self._ahead.retire(self._rows.popleft())
        try:
            return self._lease.take()
        finally:
            self._deal()

    def close(self) -> None:
        vars(self).pop("_ahead", None)
        self._lease.close()

    def _has_room(self) -> bool:
        return bool(self._waiting) and len(self._lease.tasks) < self._most

    def _deal(self) -> None:
        while self._has_room() and self._ahead.ready():
            worker, request = self._waiting[0]
            task = pickle.dumps((request, self._ahead.take()), pickle.HIGHEST_PROTOCOL)
            self._waiting.popleft()
            self._lease.submit(worker, task, request.indices)


class RemoteStream:
    """Takes a batch from each worker in turn, and passes over those that have run out."""

    def __init__(self, lease: Lease, prefetch: int, skip: int, repeats: RepeatWatch) -> None:
        self._lease, self._repeats = lease, repeats
        repeats.begin_pass()
        self._skip = skip
        self._live = set(range(lease.size))
        for turn in range(prefetch * lease.size):
            lease.submit(turn % lease.size, b"", None)

    def take(self, timeout: float, waits: bool = True) -> Batch:
        while self._live:
            if not waits and not self._lease.ready():
                return NOT_READY
            self._lease.wait(timeout)
            worker = self._lease.tasks[0].worker
            try:
                fetched = self._lease.take()
                if not isinstance(fetched, tuple):
                    self._live.discard(worker)
            finally:
                if worker in self._live:
                    self._lease.submit(worker, b"", None)
            if not isinstance(fetched, tuple):
                self._repeats.see_end(worker, fetched)
                continue
            self._repeats.see_batch(worker, fetched[0])
            if self._skip == 0:
                return fetched[0]
            self._skip -= 1
        self.close()
        raise StopIteration

    def close(self) -> None:
        self._live.clear()
        self._lease.close()
