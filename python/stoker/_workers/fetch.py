"""Makes batches. The trainer and the workers run this same code, so their results are equal."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._executors import plain_indices
from stoker._replacing import mended
from stoker._requests import Request
from stoker._rng import KeyedRngs
from stoker._sources import resolve
from stoker._workers.collate import collator
from stoker._workers.failures import COLLATING, READING, STARTING
from stoker._workers.recipe import Recipe, StreamPlan
from stoker._workers.torch_threads import one_torch_thread

# The children of a worker's key.
_ITEMS, _BATCHES, _SETUP = range(3)


def worker_seed(epoch_key: int, worker: int) -> int:
    return _core.child_key(_core.child_key(epoch_key, worker), _SETUP)


class Progress:
    """The row that is being made, or one of the stand-ins in `failures`."""

    row = STARTING

    def at(self, row: int) -> None:
        self.row = row


class MapFetcher:
    """One pass's batches of a map-style dataset, in the order of their requests."""

    def __init__(self, recipe: Recipe, progress: Progress, pool: _core.BufferPool) -> None:
        """`pool` keeps a head start on slow storage from pass to pass."""
        self._recipe = recipe
        self._at = progress.at
        self._collate = collator(recipe, recipe.batched)
        self._source = resolve(recipe.dataset)
        self._getitems = _getitems_of(recipe.dataset) if recipe.batched else None
        self._samples_draw = False
        self.requests: deque[Request] = deque()
        self._pipeline = None
        self._decoded: list[tuple[Any, bool]] | None = None  # of the oldest request
        if self._source.native is not None:
            self._pipeline = _core.Pipeline(
                self._source.native,
                pool=pool,
                threads=recipe.threads,
                prefetch=recipe.prefetch,
                dtype=None,
                channels_last=False,
                stacked=False,
                processes=recipe.processes,
                substitutes=recipe.substitutes,
            )

    def wants_more(self) -> bool:
        return not self.requests or (self._pipeline is not None and self._pipeline.wants_more())

    def submit(self, request: Request, stored: Sequence[Any] = ()) -> None:
        """`stored` holds what another process has read for it."""
        if self._pipeline is not None:
            self._pipeline.submit(plain_indices(request), request.keys, request.runs, stored)
        self.requests.append(request)

    def wants_guess(self) -> bool:
        return self._pipeline is not None and self._pipeline.wants_guess()

    def expect(self, indices: Any, runs: Sequence[Sequence[int]], certain: bool = False) -> None:
        if self._pipeline is not None:
            self._pipeline.expect(indices, runs, certain)

    def rows(self) -> int:
        """Of the next batch."""
        return len(self.requests[0].indices)

    def wait(self, timeout: float) -> None:
        """For the oldest request's native steps."""
        if self._pipeline is not None and self._decoded is None:
            self._pipeline.wait(timeout)

    def fetch(self) -> Any:
        """The oldest request is used up, unless Ctrl-C or the like intervenes."""
        try:
            batch = self._make(self.requests[0])
        except Exception:
            self._advance()
            raise
        self._advance()
        return batch

    def _advance(self) -> None:
        self.requests.popleft()
        self._decoded = None

    def _make(self, request: Request) -> Any:
        self._at(READING)
        if self._pipeline is not None and self._decoded is None:
            self._decoded = self._pipeline.take_samples(0)
        indices = request.indices
        indices = indices.tolist() if isinstance(indices, np.ndarray) else list(indices)
        replacements = [] if self._pipeline is None else self._pipeline.replacements()
        for row, substitute, _ in replacements:
            indices[row] = substitute
        keys, rngs = request.keys.tolist(), KeyedRngs()
        with one_torch_thread(), rngs as seed:
            samples = self._samples(indices, keys, request.key, rngs)
            if rngs.notice_imports():  # too late to be seeded
                samples = self._samples(indices, keys, request.key, rngs)
            self._at(COLLATING)
            seed(request.key)
            batch = self._collate(samples if self._recipe.batched else samples[0])
        return mended(batch, replacements)

    def _samples(self, indices: list[Any], keys: list[int], batch_key: int, rngs: KeyedRngs) -> Any:
        decoded, dataset = self._decoded, self._recipe.dataset
        if decoded is None and self._getitems is not None:
            return self._through_getitems(self._getitems, indices, keys, batch_key, rngs)
        samples, at, seed = [], self._at, rngs.seed
        for row, index in enumerate(indices):
            at(row)
            seed(keys[row])
            samples.append(
                dataset[index] if decoded is None else self._source.finish(index, *decoded[row])
            )
        return samples

    def _through_getitems(
        self,
        getitems: Callable[[list[Any]], Any],
        indices: list[Any],
        keys: list[int],
        batch_key: int,
        rngs: KeyedRngs,
    ) -> Any:
        """A call for each sample if any sample draws random numbers, else one for the batch.

        The last batch tells which to try first. That saves time, and changes no result.
        """

        def singly() -> list[Any] | None:
            samples, drew = [], False
            for row, index in enumerate(indices):
                self._at(row)
                if drew:
                    rngs.seed(keys[row])
                    one = getitems([index])
                else:
                    used = rngs.seed_and_watch(keys[row])
                    one, drew = getitems([index]), used()
                if not isinstance(one, (list, tuple)) or len(one) != 1:  # it collates by itself
                    return None
                samples.append(one[0])
            return samples if drew else None

        tried_singly, self._samples_draw = self._samples_draw, False
        samples = singly() if tried_singly else None
        if samples is None:
            self._at(READING)
            used = rngs.seed_and_watch(_core.child_key(batch_key, 0))
            try:
                together = getitems(list(indices))
            except Exception:
                # To name the sample. If all load, it was this call's draws that failed.
                samples = None if tried_singly else singly()
                if samples is None:
                    self._at(READING)
                    raise
            else:
                samples = singly() if used() and not tried_singly else None
                if samples is None:
                    return together
        self._samples_draw = True
        return samples


def _getitems_of(dataset: Any) -> Callable[[list[Any]], Any] | None:
    """None also for torch's Subset, where its `__getitems__` would only loop."""
    data, inner = sys.modules.get("torch.utils.data"), dataset
    while data is not None and type(inner) is data.Subset:
        inner = inner.dataset
    return dataset.__getitems__ if getattr(inner, "__getitems__", None) else None


class StreamFetcher:
    """One pass's batches of one replica of an iterable dataset."""

    def __init__(self, recipe: Recipe, progress: Progress, plan: StreamPlan, worker: int) -> None:
        self._dataset = recipe.dataset
        self._at = progress.at
        self._plan = plan
        self._collate = collator(recipe, plan.batch_size is not None)
        self._key = _core.child_key(plan.epoch_key, worker)
        self._items: Iterator[Any] | None = None
        self._samples: list[Any] = []  # kept through Ctrl-C
        self._count = 0
        self._ended = False

    def rows(self) -> int:
        """Of the next batch, unless it is the last."""
        return self._plan.batch_size or 1

    def fetch(self) -> tuple[Any] | None:
        """The next batch in a tuple, or None at the end."""
        size, rngs = self._plan.batch_size, KeyedRngs()
        with one_torch_thread(), rngs as seed:
            try:
                self._read(size or 1, seed)
            except Exception:
                self._samples = []
                raise
            samples, self._samples = self._samples, []
            if not samples or (self._plan.drop_last and len(samples) < (size or 1)):
                return None
            self._at(COLLATING)
            seed(_core.child_key(_core.child_key(self._key, _BATCHES), self._count))
            return (self._collate(samples[0] if size is None else samples),)

    def _read(self, size: int, seed: Callable[[int], None]) -> None:
        item_keys = _core.child_key(self._key, _ITEMS)
        while len(self._samples) < size and not self._ended:
            self._at(self._count)
            seed(_core.child_key(item_keys, self._count))
            self._count += 1
            if self._items is None:
                self._ended = True  # unless iter() succeeds
                self._items, self._ended = iter(self._dataset), False
            try:
                self._samples.append(next(self._items))
            except StopIteration:
                self._ended = True
