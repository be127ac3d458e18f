"""The life of a worker process."""

import contextlib
import faulthandler
import gc
import pickle
import signal
import socket
import sys
from collections import deque
from collections.abc import Iterator

from stoker import _core
from stoker._base.types import Batch
from stoker._base.worker_info import WorkerInfo, set_worker_info
from stoker._data.sources import is_iterable
from stoker._execute.workers.collate import collate_into
from stoker._execute.workers.failures import READING, SENDING, STARTING, Failure
from stoker._execute.workers.fetch import MapFetcher, Progress, worker_seed
from stoker._execute.workers.lookahead import Hint
from stoker._execute.workers.meters import WorkerMeters
from stoker._execute.workers.open_files import unshare_offsets
from stoker._execute.workers.recipe import Recipe, StreamPlan
from stoker._execute.workers.stream import StreamFetcher, StreamSeeding, stream_seed
from stoker._execute.workers.transport import pack
from stoker._execute.workers.updates import Update
from stoker._random.keyed import KeyedRngs


def main(end: socket.socket, trainer: int, worker: int, count: int, recipe: Recipe | None) -> None:
    """A worker that is not forked gets its recipe as the first notice."""
    with life_of_a_worker(trainer):
        # The only worker of a stream may read on where the last epoch's has stopped.
        if recipe is not None and (count > 1 or not is_iterable(recipe.dataset)):
            unshare_offsets(recipe.dataset)
        _Worker(_core.WorkerPort(end.detach()), worker, count, recipe).serve()


@contextlib.contextmanager
def life_of_a_worker(trainer: int) -> Iterator[None]:
    _core.keep_freed_memory()
    _core.end_with(trainer)
    # The trainer answers Ctrl-C, and a handler that it installed is not meant for a worker.
    # SIG_IGN would pass on to the programs that the dataset starts.
    signal.signal(signal.SIGINT, _carry_on)
    signal.siginterrupt(signal.SIGINT, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    faulthandler.enable(2)
    # Collecting the trainer's objects would copy their pages and run their finalizers.
    gc.freeze()
    yield
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _carry_on(*_: object) -> None:
    pass


class _Unwanted(BaseException):
    """The pass was abandoned."""


class _SharedProgress(Progress):
    def __init__(self, port: _core.WorkerPort) -> None:
        self._work_on = port.work_on
        self.ticket = 0

    def at(self, row: int) -> None:
        self.row = row
        if not self._work_on(self.ticket, row):
            raise _Unwanted


class _Worker:
    """Each pass is a notice, with its epoch's key or its StreamPlan, and then tasks and hints."""

    def __init__(self, port: _core.WorkerPort, id: int, count: int, recipe: Recipe | None) -> None:
        self._port, self._id, self._count, self._recipe = port, id, count, recipe
        self._progress = _SharedProgress(port)
        self._initialized = False
        self._seeding = StreamSeeding(id)
        self._fetcher: MapFetcher | StreamFetcher | None = None
        self._pool = _core.BufferPool(1)
        self._meters = WorkerMeters(is_forked=recipe is not None)
        self._broken: Failure | None = None
        # Each ticket, with its failure if that is known already.
        self._tasks: deque[tuple[int, Failure | None]] = deque()

    def serve(self) -> None:
        while True:
            # Native steps read ahead, so they get every request that has arrived.
            while not self._tasks or self._port.has_message():
                message = self._port.receive()
                if message is None:
                    return
                ticket, body = message
                if ticket:
                    self._tasks.append((ticket, self._broken or self._accept(body)))
                elif self._broken is None:
                    self._hear(body)
            try:
                self._answer(*self._tasks.popleft())
            except _Unwanted:
                self._port.work_on(0, 0)
                self._fetcher = None

    def _hear(self, notice: bytes) -> None:
        try:
            if self._recipe is None:
                self._port.work_on(0, STARTING)
                self._recipe = _load_recipe(notice)
            elif isinstance(news := pickle.loads(notice), Update):
                news.apply(self._recipe.dataset)
            elif not isinstance(news, Hint):
                self._port.work_on(0, STARTING)
                self._begin(self._recipe, news)
            elif isinstance(self._fetcher, MapFetcher):
                self._fetcher.expect(news)
        except Exception as error:
            self._broken = Failure.of(error, STARTING)
        self._port.work_on(0, 0)

    def _begin(self, recipe: Recipe, plan: int | StreamPlan) -> None:
        self._tasks.clear()
        self._fetcher = None
        if not self._initialized:
            if recipe.output == "torch":
                import torch  # noqa: F401
            if "torch" in sys.modules:
                sys.modules["torch"].set_num_threads(1)
            collate_into(self._port.allocate)
            self._meters.begin(recipe, self._id, self._pool)
        initialize = None if self._initialized else recipe.worker_init_fn
        self._initialized = True
        if isinstance(plan, StreamPlan):
            if initialize is not None:
                self._introduce(recipe, stream_seed(plan.init_keys.torch, self._id))
                self._seeding.initialize(initialize, plan.init_keys)
            self._introduce(recipe, stream_seed(plan.keys.torch, self._id))
            rngs = self._seeding.rngs_for(plan)
            self._fetcher = StreamFetcher(recipe, self._progress, plan, rngs, self._meters.tally)
            return
        key = worker_seed(plan, self._id)
        self._introduce(recipe, key)
        if initialize is not None:
            with KeyedRngs() as seed:
                seed(key)
                initialize(self._id)
        self._fetcher = MapFetcher(recipe, self._progress, self._pool, {}, self._meters.tally)

    def _introduce(self, recipe: Recipe, seed: int) -> None:
        set_worker_info(WorkerInfo(self._id, self._count, seed, recipe.dataset))

    def _accept(self, task: bytes) -> Failure | None:
        try:
            if isinstance(self._fetcher, MapFetcher):
                self._fetcher.submit(*pickle.loads(task))
        except Exception as error:
            return Failure.of(error, READING)
        return None

    def _answer(self, ticket: int, failure: Failure | None) -> None:
        self._progress.ticket = ticket
        self._progress.at(READING)
        fetcher = self._fetcher
        if failure is None and fetcher is not None:
            try:
                rows = fetcher.rows()
                self._meters.python.start()
                batch = fetcher.fetch()
                self._progress.at(SENDING)
                packed = _pack_batch((batch, self._meters.tally.take()))
                self._meters.python.stop(rows)
                self._reply(ticket, *packed)
                return
            except Exception as error:
                failure = Failure.of(error, self._progress.row)
        self._reply(ticket, *pack((failure, self._meters.tally.take())))

    def _reply(self, ticket: int, body: bytes, parts: list[memoryview]) -> None:
        """The counters follow the pickle, whose reader ignores them."""
        self._port.reply(ticket, body + self._meters.news(), parts)


def _load_recipe(pickled: bytes) -> Recipe:
    try:
        recipe: Recipe = pickle.loads(pickled)
    except (AttributeError, ImportError) as error:
        raise _core.UsageError(
            f"A new process cannot unpickle the dataset, collate_fn or worker_init_fn: {error}. "
            "Define them in a module that it can import, or pass num_workers=0."
        ) from error
    return recipe


def _pack_batch(batch: Batch) -> tuple[bytes, list[memoryview]]:
    try:
        return pack(batch)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _core.UsageError(
            f"A batch cannot be pickled, so it cannot leave its worker: {error}. Return tensors, "
            "arrays and plain values, or pass num_workers=0."
        ) from error
