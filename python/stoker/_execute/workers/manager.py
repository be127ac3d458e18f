"""A loader's workers, from pass to pass."""

import os
import sys
from collections.abc import Callable
from typing import Any, Protocol

from stoker import _core
from stoker._execute.executors import Executor
from stoker._execute.workers.fingerprint import Fingerprint
from stoker._execute.workers.group import WorkerGroup, context_of
from stoker._execute.workers.local import LocalExecutor, LocalStream
from stoker._execute.workers.recipe import Recipe, StreamPlan
from stoker._execute.workers.remote import Lease, RemoteExecutor, RemoteStream
from stoker._execute.workers.repeats import RepeatWatch


class Stream(Protocol):
    """One pass over an iterable dataset. Dropping it closes it."""

    def take(self, timeout: float) -> Any:
        """The next batch or its error. After TimeoutError or Ctrl-C, the same batch is still due.

        A timeout of 0 is no limit. Raises StopIteration at the end.
        """

    def close(self) -> None: ...


class WorkerManager:
    """Starts nothing before the first pass. Each live pass has workers of its own."""

    def __init__(
        self,
        dataset: Any,
        *,
        collate_fn: Callable[[Any], Any] | None,
        batched: bool,
        num_workers: int,
        worker_init_fn: Callable[[int], None] | None,
        multiprocessing_context: Any,
        persistent: bool,
        prefetch: int,
        threads: int | None,
        output: str,
        substitutes: bytes | None,
        meter: _core.WorkMeter,
        trace: bytes | None,
        pillow: int | None,
        keys_rows: bool,
    ) -> None:
        processes = max(1, num_workers)
        threads = max(1, (threads or _core.rank_cpus()) // processes)
        self._recipe = Recipe(
            dataset,
            collate_fn,
            worker_init_fn,
            batched,
            output,
            prefetch,
            threads,
            processes,
            substitutes,
            trace,
            pillow,
            keys_rows,
        )
        self._pool = _core.BufferPool(prefetch)
        self._pool.count_in(meter)
        self._meter = meter
        self._count = num_workers
        self._context = context_of(multiprocessing_context)
        self._persistent = persistent
        self._idle: list[WorkerGroup] = []  # at most one
        self._repeats = RepeatWatch(dataset, num_workers)

    def start(self, epoch_key: int, native: _core.Dataset | None) -> Executor:
        if self._count == 0:
            return LocalExecutor(self._recipe, self._pool, self._meter)
        lease = self._lease(epoch_key, None)
        return RemoteExecutor(lease, self._recipe.prefetch, native, self._pool, self._persistent)

    def stream(self, plan: StreamPlan, skip: int) -> Stream:
        """A pass over an iterable dataset, which makes and drops the first `skip` batches."""
        if self._count == 0:
            return LocalStream(self._recipe, plan, skip, self._meter)
        datapipe = getattr(sys.modules.get("torch.utils.data"), "IterDataPipe", ())
        if self._count > 1 and isinstance(self._recipe.dataset, datapipe):
            raise _core.UsageError(
                "A DataPipe leaves its sharding to torch's DataLoader, so each worker would repeat "
                "it. Pass num_workers=1, or use an IterableDataset that asks get_worker_info()."
            )
        lease = self._lease(plan, self._recipe.worker_init_fn and plan.init_keys)
        return RemoteStream(lease, self._recipe.prefetch, skip, self._repeats)

    def _lease(self, plan: int | StreamPlan, start: object) -> Lease:
        """Persistent workers serve again unless what they were given or `start` has changed."""
        recipe, fingerprint = self._recipe, None
        if self._persistent:
            fingerprint = start, Fingerprint(recipe.dataset, recipe.collate_fn)
        team = self._idle.pop() if self._idle else None
        if team is not None and not (
            team.owner == os.getpid()
            and team.fingerprint == fingerprint
            and team.stop.still_active()
            and team.pool.first_dead() is None
        ):
            team.stop()
            team = None
        team = team or WorkerGroup(self._recipe, self._count, self._context, fingerprint)
        return Lease(team, self._give_back, plan, self._meter)

    def _give_back(self, team: WorkerGroup) -> None:
        if self._persistent and not self._idle:
            self._idle.append(team)
        else:
            team.stop()
