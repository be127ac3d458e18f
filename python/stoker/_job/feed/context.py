"""A group of Stoker's workers, which torch's loader takes for a multiprocessing context."""

import os
import queue
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from stoker import _core
from stoker._execute.workers.failures import death
from stoker._execute.workers.group import WorkerGroup, exit_status
from stoker._job.feed import worker
from stoker._job.feed.accounts import Account
from stoker._job.feed.parcel import open_parcel

# How soon a wait notices what another thread has put.
_LOOK_SECONDS = 0.05


class Context:
    """For one iterator. torch asks for the queue of results first, then for each worker's."""

    def __init__(self, real: Any, count: int, account: Account) -> None:
        self._real, self._count, self._account = real, count, account
        self._group = WorkerGroup()
        self._results: _Results | None = None
        self._is_over = threading.Event()

    def Queue(self) -> "_Results | _Tasks":
        if self._results is None:
            self._results = _Results(self._group, self._account)
            return self._results
        return _Tasks(self._results, len(self._group.processes))

    def Event(self) -> threading.Event:
        return self._is_over

    def Process(self, target: Callable[..., None], args: tuple[object, ...]) -> "_Process":
        roles = {_Tasks: worker.Role.TASKS, _Results: worker.Role.RESULTS}
        roles[threading.Event] = worker.Role.END
        arguments = target, [roles.get(type(one), one) for one in args]
        settings = self._account.deferral, self._count
        group, real = self._group, self._real
        return _Process(
            group,
            self._is_over,
            lambda: group.start(real, worker.main, (*arguments, *settings), None),
        )

    def stop(self) -> None:
        self._group.stop()


class _Process:
    """A group's workers end together, and are killed if they take too long."""

    def __init__(
        self, group: WorkerGroup, is_over: threading.Event, start: Callable[[], BaseProcess]
    ) -> None:
        self._group, self._is_over = group, is_over
        self._start: Callable[[], BaseProcess] | None = start
        self.daemon = True

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_process"), name)

    def start(self) -> None:
        # The function holds the dataset.
        start, self._start = self._start, None
        assert start is not None
        self._process = start()

    @property
    def exitcode(self) -> int | None:
        """The core reaps the workers that it has stopped."""
        return self._process.exitcode if self._group.stop.still_active() else 0

    def is_alive(self) -> bool:
        is_running = self._group.owner == os.getpid() and self._group.stop.still_active()
        return bool(is_running and self._process.is_alive())

    def join(self, timeout: float | None = None) -> None:
        if not self._is_over.is_set():
            self._process.join(timeout)
        elif self._group.owner == os.getpid() and self._group.stop.still_active():
            self._group.stop()
            _core.WorkerPool.wait_for_stopped()

    def terminate(self) -> None:
        self._group.stop()


class _Queue:
    """Nothing waits in it: tasks go straight to their workers, and answers are fetched in turn."""

    def qsize(self) -> int:
        return 0

    def empty(self) -> bool:
        return True

    def cancel_join_thread(self) -> None:
        pass

    def close(self) -> None:
        pass


class _Results(_Queue):
    """The workers' answers, in the order of the tasks. torch may ask from its pinning thread."""

    def __init__(self, group: WorkerGroup, account: Account) -> None:
        self._group, self._account = group, account
        self._awaited = threading.Semaphore(0)  # counts the tasks that have no answer yet
        self._own: queue.SimpleQueue[object] = queue.SimpleQueue()

    def submit(self, worker: int, task: object) -> None:
        self._group.pool.submit(worker, bytes(ForkingPickler.dumps(task)))
        self._awaited.release()

    def put(self, item: object) -> None:
        """By this, torch wakes its pinning thread to end it."""
        self._own.put(item)
        self._awaited.release()

    def get(self, timeout: float) -> Any:
        while self._awaited.acquire(timeout=timeout):
            try:
                reply = self._wait(timeout)
            except BaseException:
                self._awaited.release()
                raise
            if reply is None:
                return self._own.get()
            answer, _ = self._account.meters.open_reply(*reply)
            if answer:
                return open_parcel(answer)
        raise queue.Empty

    def _wait(self, timeout: float) -> tuple[bytes, list[Any]] | None:
        """None if there is an item of torch's own. As in torch, any answer restarts the clock."""
        pool, deadline = self._group.pool, time.monotonic() + timeout
        tickets: list[int] = []
        while self._own.empty():
            left = min(max(deadline - time.monotonic(), 1e-6), _LOOK_SECONDS)
            try:
                if pool.wait(left):
                    return pool.take() or self._raise_for_death()
                earlier = tickets
                tickets = [pool.place_of(one)[0] for one in range(len(self._group.processes))]
                if any(old not in (0, new) for old, new in zip(earlier, tickets, strict=False)):
                    deadline = time.monotonic() + timeout
            except _core.UsageError:  # The process is exiting, and has stopped its workers.
                time.sleep(left)
            if time.monotonic() >= deadline:
                raise queue.Empty
        return None

    def _raise_for_death(self) -> NoReturn:
        """torch adds which of its workers are gone."""
        number = self._group.pool.first_dead()
        assert number is not None
        process = self._group.processes[number]
        raise RuntimeError(death(number, process.pid, exit_status(process), "making a batch"))


class _Tasks(_Queue):
    def __init__(self, results: _Results, worker: int) -> None:
        self._results, self._worker = results, worker

    def put(self, task: object) -> None:
        # None tells a worker to end, but one that ends alone would count as dead.
        if task is not None:
            self._results.submit(self._worker, task)
