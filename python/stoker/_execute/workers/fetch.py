"""Makes batches. The trainer and the workers run this same code, so their results are equal."""

import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.images import wrap_sample
from stoker._base.optional import optional_module
from stoker._base.pillow import following
from stoker._base.types import Batch, Index, Sample
from stoker._data.fields import Record, plain_image
from stoker._data.sources import resolve
from stoker._defer.batch import Batchwork
from stoker._defer.tally import Tally
from stoker._execute.executors import plain_indices
from stoker._execute.replacing import mended
from stoker._execute.workers.collate import collator, columns_for
from stoker._execute.workers.failures import COLLATING, READING, STARTING
from stoker._execute.workers.getitems import BatchGetter, getitems_of
from stoker._execute.workers.lookahead import ROWS_AHEAD, Hint
from stoker._execute.workers.recipe import Recipe
from stoker._execute.workers.torch_threads import one_torch_thread
from stoker._order.requests import Request
from stoker._random.albumentations import Place
from stoker._random.keyed import KeyedRngs, seed_by_index

# The child of a worker's key that gives its seed.
_SETUP = 2

# What the core has made of a sample: its image and whether that is a tensor, and its other fields.
_Decoded = tuple[tuple[Any, bool] | None, Record | None]


def worker_seed(epoch_key: int, worker: int) -> int:
    """torch's seeds are below 2**63, and datasets may count on it."""
    return _core.child_key(_core.child_key(epoch_key, worker), _SETUP) >> 1


class Progress:
    """The row that is being made, or one of the stand-ins in `failures`."""

    row = STARTING

    def at(self, row: int) -> None:
        self.row = row


class MapFetcher:
    """One pass's batches of a map-style dataset, in the order of their requests."""

    def __init__(
        self,
        recipe: Recipe,
        progress: Progress,
        pool: _core.BufferPool,
        seeded: dict[str, int],
        tally: Tally,
    ) -> None:
        """`pool` keeps what was read ahead from pass to pass.

        The libraries in `seeded` follow their key there and the sample's index, and not its key.
        """
        self._seeded = seeded
        self._recipe = recipe
        self._at = progress.at
        self._collate = collator(recipe, recipe.batched)
        with following(recipe.pillow):
            self._source = resolve(recipe.dataset, recipe.deferral.cache)
        self._has_no_native_step = all(leaf.plan.is_all_python for leaf in self._source.leaves)
        getitems = getitems_of(recipe.dataset) if recipe.batched else None
        self._getter = getitems and BatchGetter(getitems, recipe.keys_rows, progress.at)
        processes = max(1, recipe.workers)
        stacks = recipe.batched and recipe.output == "torch"
        columns = columns_for(recipe.collate_fn) if stacks else None
        self._work = Batchwork(recipe.deferral, recipe.dataset, progress, processes, tally, columns)
        self.requests: deque[Request] = deque()
        self.pipeline = None
        self._decoded: list[_Decoded] | None = None  # of the oldest request
        if self._source.native is not None:
            self._images = _images_for(recipe)
            self.pipeline = _core.Pipeline(
                self._source.native,
                pool=pool,
                threads=recipe.threads,
                prefetch=recipe.prefetch,
                dtype=None,
                channels_last=False,
                stacked=False,
                processes=processes,
                substitutes=recipe.substitutes,
                images=self._images,
            )

    def wants_more(self) -> bool:
        if self.pipeline is not None:
            return not self.requests or self.pipeline.wants_more()
        rows = ROWS_AHEAD if self._work.reads_ahead else 1
        return sum(len(request.indices) for request in self.requests) < rows

    def expect(self, hint: Hint) -> None:
        if self.pipeline is not None:
            self.pipeline.expect(hint.indices, (), hint.certain)
        else:
            self._work.expect(hint.indices)

    def submit(self, request: Request, stored: Sequence[NDArray[np.uint8] | None] = ()) -> None:
        """`stored` holds what another process has read for it."""
        if self.pipeline is not None:
            self.pipeline.submit(
                plain_indices(request), request.keys, request.runs, stored, request.substitutes
            )
        else:
            self._work.expect(request.indices)
        self.requests.append(request)

    def rows(self) -> int:
        """Of the next batch."""
        return len(self.requests[0].indices)

    def wait(self, timeout: float) -> None:
        """For the oldest request's native steps."""
        if self.pipeline is not None and self._decoded is None:
            self.pipeline.wait(timeout)

    def fetch(self) -> Batch:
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

    def _make(self, request: Request) -> Batch:
        self._at(READING)
        if self.pipeline is not None and self._decoded is None:
            images = self.pipeline.take_samples(0)
            self._decoded = list(zip(images, self.pipeline.take_records(), strict=True))
        indices = request.indices
        indices = indices.tolist() if isinstance(indices, np.ndarray) else list(indices)
        replacements = [] if self.pipeline is None else self.pipeline.replacements()
        for row, substitute, _ in replacements:
            indices[row] = substitute
        rngs, work = KeyedRngs(), self._work
        work.begin_batch(request.indices, indices)
        with one_torch_thread(), following(self._recipe.pillow), rngs, work:
            batch = self._collated(indices, request, rngs)
        return mended(batch, replacements)

    def _collated(self, indices: list[Index], request: Request, rngs: KeyedRngs) -> Batch:
        """Nothing holds the samples once it has returned."""
        lines = self._work.lines
        timed = lines.rows_to_time(len(indices)) if self._work.is_deferring else range(0)
        samples = self._samples(indices, request, rngs, timed)
        if rngs.notice_imports():  # too late to be seeded
            samples = self._samples(indices, request, rngs, timed)
        self._at(COLLATING)
        rngs.seeded_pipelines_follow(None)
        rngs.seed(request.key)
        if timed:
            lines.start(len(timed) / len(indices))
        batch = self._collate(samples if self._recipe.batched else samples[0])
        lines.stop()
        return batch

    def _samples(
        self, indices: list[Index], request: Request, rngs: KeyedRngs, timed: range
    ) -> Sequence[Sample]:
        decoded, dataset, keys = self._decoded, self._recipe.dataset, request.keys.tolist()
        batch = None if self._recipe.keys_rows else (self._recipe.loader, *request.place)
        lines = self._work.lines
        if decoded is None and self._getter is not None:
            rngs.seeded_pipelines_follow(None if batch is None else Place(*batch, row=0))
            if timed:
                lines.start(len(timed) / len(indices))
            together: Sequence[Sample] = self._getter.get(indices, keys, request.key, rngs)
            lines.stop()
            return together
        samples, at, seed, seeded = [], self._at, rngs.seed, self._seeded
        rngs.expect(keys)
        for row, index in enumerate(indices):
            at(row)
            seed(keys[row])
            if batch is not None and "albumentations" in sys.modules:
                rngs.seeded_pipelines_follow(Place(*batch, row))
            if seeded:
                seed_by_index(seeded, index)
            if timed and row in timed:
                lines.start(1)
            samples.append(dataset[index] if decoded is None else self._finish(index, decoded[row]))
            if timed:
                lines.stop()
        return samples

    def _finish(self, index: int, decoded: _Decoded) -> Sample:
        made, record = decoded
        if made is None:
            image = None
        elif isinstance(made[0], _core.PictureMaker):
            image = self._image_of(made[0].make())
        else:
            image = wrap_sample(*made)
        return self._source.finish(index, image, record, self._image_of)

    def _image_of(self, picture: _core.Picture) -> Any:
        if self._images == _core.Images.pixels:
            return plain_image(picture)
        return self._work.image_of(picture, self._has_no_native_step)


def _images_for(recipe: Recipe) -> _core.Images:
    """A worker is one of many, and decodes what its steps need. The trainer has threads for it."""
    if not recipe.deferral.is_on or optional_module("PIL.Image") is None:
        return _core.Images.pixels
    return _core.Images.deferred_pictures if recipe.workers > 0 else _core.Images.pictures
