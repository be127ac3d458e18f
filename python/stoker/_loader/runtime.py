"""What a loader keeps within one process, from pass to pass."""

import itertools
import os
from collections.abc import Callable
from functools import partial

from stoker import _core
from stoker._base.pillow import following
from stoker._data.sources import Source, resolve, size_of
from stoker._defer.batch import Deferral
from stoker._defer.guesses import Recollection
from stoker._execute import devices
from stoker._execute.cpus import follow_process_group
from stoker._execute.executors import Buffers, Executor, LabellingExecutor, NativeExecutor
from stoker._execute.finisher import Finisher
from stoker._execute.labelling import Labeller
from stoker._execute.passes import MapPass, StreamPass
from stoker._execute.replacing import Reporter, candidates_of, check_policy, check_source
from stoker._execute.workers.manager import WorkerManager
from stoker._execute.workers.meters import Meters
from stoker._execute.workers.recipe import Recipe, StreamPlan
from stoker._loader.info import BatchInfo
from stoker._loader.options import Options
from stoker._loader.stats import Monitor
from stoker._order.order import Order
from stoker._order.progress import Progress
from stoker._order.state import DatasetIdentity

_numbers = itertools.count()


class Runtime:
    """Buffers, read-ahead, workers and statistics. A copy of the loader gets a new one."""

    def __init__(self, prefetch: int) -> None:
        self.bad_files = _core.BadFileLog()
        self.has_warned_of_padding = False
        # About the latest batch, for a framework that iterates a subclass's own __iter__.
        self.latest_info = BatchInfo()
        self._number = next(_numbers)
        self._buffers = Buffers(prefetch)
        self._recollection = Recollection()
        self._workers: WorkerManager | None = None
        self._monitor: Monitor | None = None
        # Both describe the pass that is under way, so that saving its state stays cheap.
        self._source: Source | None = None
        self._description: str | None = None

    def __reduce__(self) -> tuple[type["Runtime"], tuple[int]]:
        return Runtime, (1,)

    def for_preview(self) -> "Runtime":
        """One that shares the buffers and the bad files, but no workers and no statistics."""
        twin = Runtime(1)
        vars(twin).update(bad_files=self.bad_files, _buffers=self._buffers, _number=self._number)
        return twin

    @property
    def has_run(self) -> bool:
        return self._monitor is not None

    def monitor(self, options: Options) -> Monitor:
        if self._monitor is None or self._monitor.process != os.getpid():
            self._monitor = Monitor(options)
        return self._monitor

    def source(self, options: Options, progress: Progress) -> Source:
        """Looks at the dataset anew."""
        with following(progress.pillow):
            return resolve(options.dataset, options.chosen_cache(), options.num_workers > 0)

    def identify(self, options: Options, progress: Progress, anew: bool) -> DatasetIdentity:
        if anew or self._source is None or self._source.dataset is not options.dataset:
            self._source, self._description = self.source(options, progress), None
        return DatasetIdentity(size_of(options.dataset), self._source.identity)

    def describe(self, order: Order) -> str:
        self._description = self._description or order.description()
        return self._description

    def begin_pass(
        self, options: Options, order: Order, progress: Progress, least_lead: int, tells_last: bool
    ) -> MapPass | StreamPass:
        """A sampler of the user's runs at least `least_lead` batches ahead."""
        follow_process_group()
        options.check_divided(order)
        source = self._source = self.source(options, progress)
        self._description = None
        monitor = self.monitor(options)
        monitor.follow(source, order, options)
        self._buffers.pool.count_in(monitor.work)
        check_policy(options.on_error, options.max_bad_share)
        if replaces := options.on_error == "replace":
            check_source(source)
        native = source.native if source.is_native and not options.python_collation() else None
        finisher = _finisher(options, is_native=native is not None)

        walk = progress.begin(order)
        if order.is_stream:
            keys = progress.stream_keys(order, walk)
            progress.has_begun(order, walk)
            persists = options.persistent_workers and options.num_workers > 0
            init_keys = keys.first_keys if persists else keys.keys
            plan = StreamPlan(
                keys.keys, init_keys, keys.epoch, options.batch_size, options.drop_last
            )
            workers = self._workers_for(options, order, progress, None)
            return StreamPass(walk, workers.stream(plan, walk.offset), finisher)

        lead = max(least_lead, options.num_workers * options.prefetch_factor)
        requests = progress.requests(order, walk, lead, tells_last)
        runs_python = native is None or bool(source.steps)
        is_evaluated_here = runs_python and options.num_workers == 0 and not order.may_vary
        seeded = progress.seeds.seeded_libraries() if is_evaluated_here else {}
        progress.has_begun(order, walk)
        substitutes = candidates_of(order, requests, len(options.dataset)) if replaces else None
        make_executor: Callable[[], Executor]
        if native is None:
            workers = self._workers_for(options, order, progress, substitutes)
            make_executor = partial(workers.start, walk.workers_key, source.native, seeded)
        else:
            kind: Callable[..., Executor] = NativeExecutor
            if source.has_python_labels:
                kind = partial(LabellingExecutor, Labeller(source, options.output.library, seeded))
            make_executor = partial(
                kind,
                native,
                self._buffers,
                options.output,
                threads=options.threads or 0,
                prefetch=options.prefetch_factor,
                pinned=finisher.pins,
                substitutes=substitutes,
            )
        report = Reporter(self.bad_files, size_of(options.dataset), options.max_bad_share)
        return MapPass(walk, requests, make_executor, finisher, report)

    def _workers_for(
        self, options: Options, order: Order, progress: Progress, substitutes: bytes | None
    ) -> WorkerManager:
        """The same as for the last pass, unless the user has changed a setting since."""
        monitor, processes = self.monitor(options), max(1, options.num_workers)
        recipe = Recipe(
            dataset=options.dataset,
            collate_fn=options.collate_fn,
            worker_init_fn=options.worker_init_fn,
            batched=options.is_batched,
            output=options.output.library,
            workers=options.num_workers,
            context=options.multiprocessing_context,
            persistent=options.persistent_workers,
            prefetch=options.prefetch_factor,
            threads=max(1, (options.threads or _core.rank_cpus()) // processes),
            substitutes=substitutes,
            trace=monitor.trace,
            pillow=progress.pillow,
            keys_rows=progress.seeds.current(order).explicit,
            loader=self._number,
            deferral=Deferral(options.defers(), options.chosen_cache(), self._recollection),
        )
        recipe.deferral.prepare(options.dataset)
        meters = Meters(monitor.work, monitor.deferred.tally)
        if self._workers is None or not self._workers.serves(recipe, meters):
            self._workers = WorkerManager(recipe, meters)
        return self._workers


def _finisher(options: Options, is_native: bool) -> Finisher:
    device = devices.device_of(options.device)
    wants_pinning = options.pin_memory if device is None else device.type == "cuda"
    pins = wants_pinning and options.output.library == "torch" and devices.can_pin()
    from_workers = not is_native and options.num_workers > 0
    # The core writes its batches in their final format.
    return Finisher(
        (lambda batch: batch) if is_native else options.output.format, pins, device, from_workers
    )
