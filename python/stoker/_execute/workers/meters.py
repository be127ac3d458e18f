"""A worker's part in its loader's statistics and trace."""

import pickle
from typing import Any, NamedTuple

from stoker import _core
from stoker._data.sources import resolve
from stoker._defer.tally import Tally
from stoker._execute.cache_watch import CacheWatch
from stoker._execute.workers.recipe import Recipe


class Meters(NamedTuple):
    """Where a loader sums what all its processes have counted."""

    work: _core.WorkMeter
    tally: Tally

    def open_reply(self, body: bytes, parts: list[Any]) -> tuple[Any, dict[tuple[str, Any], float]]:
        """Adds up what a worker has counted. Returns its answer, and the sums of its tally."""
        self.work.add_news(body)
        answer, sums = pickle.loads(body, buffers=parts)
        self.tally.merge(sums)
        return answer, sums


class WorkerMeters:
    def __init__(self, is_forked: bool) -> None:
        # A forked worker shares the counts of its dataset's cache with the trainer.
        self._counts_caches = not is_forked
        self._caches: CacheWatch | None = None
        self._work = _core.WorkMeter()
        self.tally = Tally()
        self.python = _core.PythonMeter(self._work)

    def begin(self, recipe: Recipe, worker: int, pool: _core.BufferPool) -> None:
        """Before the first pass."""
        if recipe.trace is not None:
            self._work = _core.WorkMeter(recipe.trace, False, f"worker {worker}")
            self.python = _core.PythonMeter(self._work)
        pool.count_in(self._work)
        if self._counts_caches:
            self._caches = CacheWatch(resolve(recipe.dataset, recipe.deferral.cache), self._work)

    def news(self) -> bytes:
        """What was counted since the last reply. A worker may be ended after any."""
        if self._caches is not None:
            self._caches.update()
        self._work.flush_trace()
        return self._work.news()
