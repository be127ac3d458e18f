"""Passes with no workers."""

from stoker import _core
from stoker._base.types import Batch, Indices
from stoker._execute.executors import Reader
from stoker._execute.workers.failures import activity, ends_a_wait
from stoker._execute.workers.fetch import MapFetcher, Progress
from stoker._execute.workers.meters import Meters
from stoker._execute.workers.recipe import Recipe, StreamPlan
from stoker._execute.workers.stream import StreamFetcher, StreamSeeding
from stoker._order.requests import Request


class LocalExecutor:
    def __init__(
        self, recipe: Recipe, pool: _core.BufferPool, meters: Meters, seeded: dict[str, int]
    ) -> None:
        self._meter = _core.PythonMeter(meters.work)
        self._progress = Progress()
        self._fetcher = MapFetcher(recipe, self._progress, pool, seeded, meters.tally)

    def wants_more(self) -> bool:
        return self._fetcher.wants_more()

    def submit(self, request: Request) -> None:
        self._fetcher.submit(request)

    def reader(self) -> Reader | None:
        return self._fetcher.pipeline

    def ready(self) -> bool:
        return False

    def wait(self, timeout: float) -> None:
        self._fetcher.wait(timeout)

    def take(self, timeout: float) -> Batch:
        self._fetcher.wait(timeout)
        indices = self._fetcher.requests[0].indices
        return _fetch(self._fetcher, self._meter, self._progress, indices)

    def close(self) -> None:
        vars(self).pop("_fetcher", None)


class LocalStream:
    def __init__(self, recipe: Recipe, plan: StreamPlan, skip: int, meters: Meters) -> None:
        self._meter = _core.PythonMeter(meters.work)
        self._progress = Progress()
        rngs = StreamSeeding(worker=0).rngs_for(plan)
        self._fetcher: StreamFetcher | None = StreamFetcher(
            recipe, self._progress, plan, rngs, meters.tally
        )
        self._skip = skip

    def take(self, timeout: float, waits: bool = True) -> Batch:
        while self._fetcher and isinstance(
            fetched := _fetch(self._fetcher, self._meter, self._progress, None), tuple
        ):
            if self._skip == 0:
                return fetched[0]
            self._skip -= 1
        raise StopIteration

    def close(self) -> None:
        self._fetcher = None


def _fetch(
    fetcher: MapFetcher | StreamFetcher,
    meter: _core.PythonMeter,
    progress: Progress,
    indices: Indices | None,
) -> Batch:
    rows = fetcher.rows()
    meter.start()
    try:
        batch = fetcher.fetch()
    except Exception as error:
        note = f"{type(error).__name__} in DataLoader, while {activity(progress.row, indices)}."
        if ends_a_wait(type(error)):
            raise RuntimeError(note) from error
        # What add_note does, which Python 3.10 lacks.
        vars(error).setdefault("__notes__", []).append(note)
        raise
    meter.stop(rows)
    return batch
