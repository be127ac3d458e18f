"""Makes the batches of an iterable dataset, in the trainer or in a worker."""

from collections.abc import Iterator

from stoker import _core
from stoker._base.pillow import following
from stoker._base.types import Batch, Sample, WorkerInitFn
from stoker._defer.batch import Batchwork
from stoker._defer.tally import Tally
from stoker._execute.workers.collate import collator
from stoker._execute.workers.failures import COLLATING
from stoker._execute.workers.fetch import Progress, worker_seed
from stoker._execute.workers.recipe import Recipe, StreamPlan
from stoker._execute.workers.torch_threads import one_torch_thread
from stoker._random.keyed import Keys, PrivateRngs
from stoker._random.marks import global_generators


def stream_seed(epoch_key: int, worker: int) -> int:
    """As in torch, workers count up from one seed, and datasets find it by taking their id off."""
    return worker_seed(epoch_key, 0) + worker & (2**63 - 1)


class StreamSeeding:
    """The generators of one replica's passes. What `worker_init_fn` has seeded holds in all."""

    def __init__(self, worker: int) -> None:
        self._worker = worker
        self._after_init: PrivateRngs | None = None
        # For each library, the fingerprint of its generator if `worker_init_fn` has changed it.
        self._left_by_init: list[int | None] = [None] * 3

    def initialize(self, worker_init_fn: WorkerInitFn, keys: Keys) -> None:
        self._after_init = PrivateRngs(self._own(keys))
        with self._after_init:
            before = _fingerprints()
            worker_init_fn(self._worker)
            pairs = zip(before, _fingerprints(), strict=True)
            self._left_by_init = [None if old == new else new for old, new in pairs]

    def rngs_for(self, plan: StreamPlan) -> PrivateRngs:
        """A persistent worker's later epochs vary what `worker_init_fn` left, alike in all."""
        after_init, self._after_init = self._after_init, None
        if after_init is not None and plan.keys == plan.init_keys:
            return after_init
        pairs = zip(self._own(plan.keys), self._left_by_init, strict=True)
        keys = (key if left is None else _core.child_key(left, plan.epoch) for key, left in pairs)
        return PrivateRngs(Keys(*keys))

    def _own(self, keys: Keys) -> Keys:
        return keys.map(lambda key: stream_seed(key, self._worker))


def _fingerprints() -> list[int | None]:
    return [None if one is None else one.fingerprint() for one in global_generators()]


class StreamFetcher:
    """One pass's batches of one replica of an iterable dataset."""

    def __init__(
        self, recipe: Recipe, progress: Progress, plan: StreamPlan, rngs: PrivateRngs, tally: Tally
    ) -> None:
        processes = max(1, recipe.workers)
        self._work = Batchwork(recipe.deferral, recipe.dataset, progress, processes, tally, None)
        self._dataset, self._pillow = recipe.dataset, recipe.pillow
        self._at = progress.at
        self._plan, self._rngs = plan, rngs
        self._collate = collator(recipe, plan.batch_size is not None)
        self._items: Iterator[Sample] | None = None
        self._samples: list[Sample] = []  # kept through Ctrl-C
        self._count = 0
        self._ended = False

    def rows(self) -> int:
        """Of the next batch, unless it is the last."""
        return self._plan.batch_size or 1

    def fetch(self) -> tuple[Batch] | int:
        """The next batch in a tuple. At the end, how many items the stream has given."""
        with one_torch_thread(), following(self._pillow), self._rngs, self._work:
            return self._collated()

    def _collated(self) -> tuple[Batch] | int:
        """Nothing holds the samples once it has returned."""
        size, work = self._plan.batch_size, self._work
        if work.is_deferring and work.lines.rows_to_time(1):
            work.lines.start(1)
        try:
            self._read(size or 1)
        except Exception:
            self._samples = []
            raise
        samples, self._samples = self._samples, []
        if not samples or (self._plan.drop_last and len(samples) < (size or 1)):
            return self._count
        work.tally.add(Tally.SAMPLES, None, len(samples))
        self._at(COLLATING)
        batch = self._collate(samples[0] if size is None else samples)
        work.lines.stop()
        return (batch,)

    def _read(self, size: int) -> None:
        while len(self._samples) < size and not self._ended:
            self._at(self._count)
            if self._items is None:
                self._ended = True  # unless iter() succeeds
                self._items, self._ended = iter(self._dataset), False
            self._count += 1
            try:
                self._samples.append(next(self._items))
            except StopIteration:
                self._count, self._ended = self._count - 1, True
