"""A loader's workers, from pass to pass."""

import sys
from collections.abc import Sequence

from stoker import _core
from stoker._execute.executors import Executor, Stream
from stoker._execute.workers.fingerprint import Fingerprint
from stoker._execute.workers.group import WorkerGroup, context_of
from stoker._execute.workers.local import LocalExecutor, LocalStream
from stoker._execute.workers.meters import Meters
from stoker._execute.workers.recipe import Recipe, StreamPlan
from stoker._execute.workers.remote import Lease, RemoteExecutor, RemoteStream
from stoker._execute.workers.repeats import RepeatWatch
from stoker._execute.workers.updates import Attributes, Update


class WorkerManager:
    """Starts nothing before the first pass. Each live pass has workers of its own."""

    def __init__(self, recipe: Recipe, meters: Meters) -> None:
        self._recipe, self._meters = recipe, meters
        self._context = context_of(recipe.context)
        self._pool = _core.BufferPool(recipe.prefetch)
        self._pool.count_in(meters.work)
        self._idle: list[WorkerGroup] = []  # at most one
        # Of an iterable dataset: as the latest pass found it, and how often it needed new workers.
        self._attributes: Attributes | None = None
        self._generation = 0
        self._repeats = RepeatWatch(recipe.dataset, recipe.workers)

    def serves(self, recipe: Recipe, meters: Meters) -> bool:
        return recipe == self._recipe and meters == self._meters

    def start(
        self, epoch_key: int, native: _core.Dataset | None, seeded: dict[str, int]
    ) -> Executor:
        """`seeded` has a key for each library that the script has seeded for this pass."""
        if self._recipe.workers == 0:
            return LocalExecutor(self._recipe, self._pool, self._meters, seeded)
        recipe = self._recipe
        given = Fingerprint(recipe.dataset, recipe.collate_fn) if recipe.persistent else None
        lease = self._lease(epoch_key, given)
        return RemoteExecutor(
            lease, self._recipe.prefetch, native, self._pool, self._recipe.persistent
        )

    def stream(self, plan: StreamPlan, skip: int) -> Stream:
        """A pass over an iterable dataset, which makes and drops the first `skip` batches."""
        if self._recipe.workers == 0:
            return LocalStream(self._recipe, plan, skip, self._meters)
        datapipe = getattr(sys.modules.get("torch.utils.data"), "IterDataPipe", ())
        if self._recipe.workers > 1 and isinstance(self._recipe.dataset, datapipe):
            raise _core.UsageError(
                "A DataPipe leaves its sharding to torch's DataLoader, so each worker would repeat "
                "it. Pass num_workers=1, or use an IterableDataset that asks get_worker_info()."
            )
        recipe = self._recipe
        if not recipe.persistent:
            return RemoteStream(self._lease(plan, None), recipe.prefetch, skip, self._repeats)
        before, self._attributes = self._attributes, Attributes(recipe.dataset)
        updates = before and self._attributes.updates_since(before)
        if updates is None or not self._idle:
            self._generation += 1
        start = recipe.worker_init_fn and plan.init_keys
        given = self._generation, start, Fingerprint(recipe.collate_fn)
        lease = self._lease(plan, given, updates or [])
        return RemoteStream(lease, recipe.prefetch, skip, self._repeats)

    def _lease(
        self, plan: int | StreamPlan, given: object, updates: Sequence[Update] = ()
    ) -> Lease:
        """Persistent workers get the updates and serve again, unless `given` has changed."""
        group = self._idle.pop() if self._idle else None
        if group is not None and group.can_serve(given):
            group.notify_all(updates)
        else:
            if group is not None:
                group.stop()
            group = WorkerGroup.serving(self._recipe, self._context, given)
        return Lease(group, self._give_back, plan, self._meters)

    def _give_back(self, group: WorkerGroup) -> None:
        if self._recipe.persistent and not self._idle:
            self._idle.append(group)
        else:
            group.stop()
