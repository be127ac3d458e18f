"""Starts a set of workers for the core to supervise, and sees that they end."""

import contextlib
import errno
import functools
import multiprocessing
import multiprocessing.forkserver
import multiprocessing.resource_tracker
import multiprocessing.util
import os
import pickle
import signal
import socket
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import Any

from stoker import _core
from stoker._execute.workers import child
from stoker._execute.workers.recipe import Recipe
from stoker._execute.workers.transport import pack_for_spawn

# multiprocessing hears of a death a moment after the core does.
_REAPING_SECONDS = 0.5

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

_processes: weakref.WeakSet[BaseProcess] = weakref.WeakSet()


def context_of(choice: object) -> Any:
    """torch's `multiprocessing_context`, checked. None stands for the default until it is used."""
    if choice is None or isinstance(choice, multiprocessing.context.BaseContext):
        return choice
    methods = multiprocessing.get_all_start_methods()
    if choice not in methods:
        raise _core.UsageError(
            f"multiprocessing_context must be a context or one of {', '.join(methods)}, not "
            f"{choice!r:.60}."
        )
    return multiprocessing.get_context(choice)


class WorkerGroup:
    """Its workers end at stop(), when it is collected, or when this process exits."""

    def __init__(self, given: object = None) -> None:
        """`given` stands for all that the workers hold copies of."""
        self._given = given
        self.owner = os.getpid()
        self.pool = _core.WorkerPool()
        self.processes: list[BaseProcess] = []
        # Unlike atexit, this also runs in multiprocessing's own children, and before it joins any.
        self.stop = multiprocessing.util.Finalize(
            self, _stop, (self.pool, self.processes), exitpriority=20
        )
        _wait_for_workers_at_exit(self.owner)

    @classmethod
    def serving(cls, recipe: Recipe, context: Any, given: object) -> "WorkerGroup":
        if multiprocessing.current_process().daemon:
            raise _core.UsageError(
                "A daemonic process, such as one of a Pool, cannot have workers. Pass "
                "num_workers=0."
            )
        group, count, context = cls(given), recipe.workers, context or multiprocessing.get_context()
        method = context.get_start_method()
        try:
            for worker in range(count):
                parcel = None if method == "fork" else _Parcel(recipe, method)
                arguments = worker, count, parcel or recipe
                group.start(context, child.main, arguments, f"stoker-worker-{worker}")
                if parcel is not None:
                    group.pool.notify(worker, parcel.pickled)
        except BaseException as error:
            group.stop()
            if isinstance(error, OSError) and error.errno in _SHORTAGES:
                raise OSError(
                    error.errno,
                    f"Cannot start more than {len(group.processes)} of {count} workers: "
                    f"{os.strerror(error.errno)}. Lower num_workers, or raise the limit (see "
                    "ulimit -a).",
                ) from None
            raise
        return group

    def can_serve(self, given: object) -> bool:
        is_ours = self.owner == os.getpid() and self.stop.still_active()
        return bool(is_ours and self._given == given and self.pool.first_dead() is None)

    def notify_all(self, notices: Sequence[object]) -> None:
        for notice in map(pickle.dumps, notices):
            for worker in range(len(self.processes)):
                self.pool.notify(worker, notice)

    def start(
        self, context: Any, main: Callable[..., None], arguments: Sequence[object], name: str | None
    ) -> BaseProcess:
        """Adds a worker. `main` gets its end of the socket, this process's id and the arguments."""
        ours, theirs = socket.socketpair()
        with ours, theirs, _without_ctrl_c(context.get_start_method()):
            process: BaseProcess = context.Process(
                target=main, args=(theirs, self.owner, *arguments), name=name, daemon=True
            )
            process.start()
            _processes.add(process)
            self.processes.append(process)
            assert process.pid is not None
            self.pool.adopt(process.pid, ours.detach())
        return process


class _Parcel:
    """Pickles the recipe while the process starts, as locks demand, but does not send it.

    multiprocessing would block until the child had read it, and so start one worker at a time.
    """

    def __init__(self, recipe: Recipe, method: str) -> None:
        self._recipe, self._method = recipe, method
        self.pickled = b""

    def __reduce__(self) -> Any:
        try:
            self.pickled = pack_for_spawn(replace(self._recipe, context=None))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise _core.UsageError(
                f"Workers that start by {self._method} get the dataset, collate_fn and "
                f"worker_init_fn pickled, which failed: {error}. Define classes and functions at "
                'the top of a module, or pass multiprocessing_context="fork" or num_workers=0.'
            ) from error
        return _nothing, ()


def _nothing() -> None:
    return None


@contextlib.contextmanager
def _without_ctrl_c(method: str) -> Iterator[None]:
    """A worker inherits the mask, which covers it until it can ignore the signal."""
    # Started any later, multiprocessing's helpers would inherit the mask or reset it.
    if method == "spawn":
        multiprocessing.resource_tracker.ensure_running()
    elif method == "forkserver":
        multiprocessing.forkserver.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def exit_status(process: BaseProcess) -> int | None:
    """Reaps the process, if it has ended or is about to."""
    # Not join(), which has no deadline once the process has closed its files.
    deadline = time.monotonic() + _REAPING_SECONDS
    while process.exitcode is None and time.monotonic() < deadline:
        time.sleep(0.002)
    status: int | None = process.exitcode
    return status


def _stop(pool: _core.WorkerPool, processes: list[BaseProcess]) -> None:
    # At exit, unloading torch takes a second or two, during which the workers end.
    if not multiprocessing.util.is_exiting():
        pool.wait_for_idle_workers()
    for process in processes:
        _disown(process)
    pool.stop()


@functools.cache
def _wait_for_workers_at_exit(process: int) -> None:
    """The children of multiprocessing leave through _exit(), which the core does not see."""
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _core.WorkerPool.wait_for_stopped, exitpriority=19)


def _disown(process: BaseProcess) -> None:
    """At exit, multiprocessing signals and joins the children that it knows, with no deadline."""
    multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]  # noqa: SLF001


def _disown_inherited() -> None:
    for process in _processes:
        _disown(process)


os.register_at_fork(after_in_child=_disown_inherited)
