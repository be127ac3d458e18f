"""A group of Stoker's workers, which torch's loader takes for a multiprocessing context."""

import os
import pickle
import queue
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from stoker import _core
from stoker._execute.workers.failures import death
from stoker._execute.workers.group import WorkerGroup, exit_status
from stoker._job.feed import worker
from stoker._job.feed.accounts import Account

# How soon a wait notices what another thread has put.
_LOOK_SECONDS = 0.05


class Context:
    """For one iterator. torch asks for the queue of results first, then for each worker's."""

    def __init__(self, real: Any, count: int, account: Account) -> None:
        self._real, self._count, self._account = real, count, account
        self._group = WorkerGroup()
        self._results: _Results | None = None

    def Queue(self) -> "_Results | _Tasks":
        if self._results is None:
            self._results = _Results(self._group, self._account)
            return self._results
        return _Tasks(self._results, len(self._group.processes))

    def Event(self) -> threading.Event:
        return threading.Event()

    def Process(self, target: Callable[..., None], args: tuple[object, ...]) -> "_Process":
        roles = {_Tasks: worker.Role.TASKS, _Results: worker.Role.RESULTS}
        roles[threading.Event] = worker.Role.END
        arguments = target, [roles.get(type(one), one) for one in args]
        settings = self._account.deferral, self._count
        group, real = self._group, self._real
        return _Process(
            group, lambda: group.start(real, worker.main, (*arguments, *settings), None)
        )

    def stop(self) -> None:
        self._group.stop()


class _Process:
    """A group's workers end together, and are killed if they take too long."""

    def __init__(self, group: WorkerGroup, start: Callable[[], BaseProcess]) -> None:
        self._group = group
        self._start: Callable[[], BaseProcess] | None = start
        self.daemon = True

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_process"), name)

    def start(self) -> None:
        # The function holds the dataset.
        start, self._start = self._start, None
        assert start is not None
        self._process = start()

    def is_alive(self) -> bool:
        is_running = self._group.owner == os.getpid() and self._group.stop.still_active()
        return bool(is_running and self._process.is_alive())

    def join(self, timeout: float | None = None) -> None:
        if self._group.owner == os.getpid() and self._group.stop.still_active():
            self._group.stop()
            _core.WorkerPool.wait_for_stopped()

    def terminate(self) -> None:
        self._group.stop()


class _Queue:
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
        self._group.pool.submit(worker, pickle.dumps(task))
        self._awaited.release()

    def put(self, item: object) -> None:
        """By this, torch wakes its pinning thread to end it."""
        self._own.put(item)
        self._awaited.release()

    def get(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while self._awaited.acquire(timeout=max(deadline - time.monotonic(), 0)):
            try:
                reply = self._wait(deadline)
            except BaseException:
                self._awaited.release()
                raise
            if reply is None:
                return self._own.get()
            body, parts = reply
            self._account.meters.work.add_news(body)
            answers, sums = pickle.loads(body, buffers=parts)
            self._account.meters.tally.merge(sums)
            if answers:
                return answers[0]
        raise queue.Empty

    def _wait(self, deadline: float) -> tuple[bytes, list[Any]] | None:
        """None if there is an item of torch's own."""
        pool = self._group.pool
        while self._own.empty():
            left = min(max(deadline - time.monotonic(), 1e-6), _LOOK_SECONDS)
            try:
                if pool.wait(left):
                    return pool.take() or self._raise_for_death()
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
