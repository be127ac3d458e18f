"""What limits a loader. The core counts and judges; this tells it how the loader is set up."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from stoker import _core
from stoker._base.arguments import warn
from stoker._base.text import storable
from stoker._base.types import Batch
from stoker._data.adapters import Leaf
from stoker._data.datasets import CoreDataset
from stoker._data.sources import Source, is_iterable, nested_datasets
from stoker._execute.cache_watch import CacheWatch
from stoker._loader.deferred_report import DeferredReport
from stoker._loader.options import Options
from stoker._order.order import Order
from stoker._order.ranks import process_group

# The traces that this process has begun. A second loader adds to the first one's.
_traces: set[bytes] = set()


@dataclass(frozen=True, repr=False)
class LoaderStats:
    """Prints as one sentence. docs/reference/stats.md describes the fields."""

    limit: Literal[
        "model",
        "storage_latency",
        "storage_bandwidth",
        "storage_throttling",
        "decoding",
        "python",
        "unknown",
    ]
    waited: float
    """The share of the time, from 0 to 1, that the trainer waited for data."""
    cause: str
    advice: str
    message: str
    batches: int
    samples: int
    samples_per_second: float
    wait_seconds: float
    model_seconds: float
    startup_seconds: float
    pause_seconds: float
    seconds_per_read: float
    read_bytes_per_second: float
    bytes_per_sample: float
    decode_seconds_per_sample: float
    python_seconds_per_sample: float
    cache_hit_share: float | None
    deferred_share: float | None
    forcing_line: str | None
    slowest_line: str | None
    requests: int = 0
    """To buckets and web servers, in the latest pass. The next three are parts of it."""
    throttled_requests: int = 0
    failed_requests: int = 0
    hedged_requests: int = 0

    def __repr__(self) -> str:
        return self.message


class Monitor:
    """A loader's meters in one process, from its first pass on."""

    def __init__(self, options: Options) -> None:
        self.process, self.options = os.getpid(), options
        self.trace, trace = None, options.trace
        if trace is None:
            self.work = _core.WorkMeter()
        else:
            rank = _rank(options.order())
            self.trace = _core.trace_path_of_rank(trace, rank)
            self.work = _core.WorkMeter(self.trace, self.trace not in _traces, f"rank {rank}")
            _traces.add(self.trace)
        self.loop = _core.LoopMeter(self.work)
        self.deferred = DeferredReport()
        self._has_warned = False
        self._order: Order
        self._caches: CacheWatch | None = None
        self._image_side = 0
        self._file_systems: dict[bytes, str] = {}

    def begin(self) -> _core.PassMeter:
        if self._caches is not None:
            self._caches.update()
        return _core.PassMeter(self.loop)

    def follow(self, source: Source, order: Order, options: Options) -> None:
        """What the pass that has begun reads, and how."""
        self.options = options
        self.deferred.begin_pass()
        self._caches, self._order = CacheWatch(source, self.work), order

    def look_at(self, batch: Batch) -> None:
        """For the size of its images."""
        if isinstance(batch, Mapping):
            batch = list(batch.values())
        for part in batch[:4] if isinstance(batch, (list, tuple)) else [batch]:
            if getattr(part, "ndim", 0) == 4 and isinstance(part.shape[2], int):
                self._image_side = min(max(part.shape[1:]), 1 << 16)
                return

    def warn_of_hunger(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"{self.stats()} (Said once; print(loader.stats()) tells it at any time.)")

    def stats(self) -> LoaderStats:
        setup = _core.Setup()
        if self._caches is not None:
            self._caches.update()
            self._describe_data(setup, self._caches)
            self._describe_loader(setup, self.options, self._caches.source)
            self.deferred.describe(
                setup, self.options.defers(), bool(self.options.chosen_cache().folder)
            )
        return stats_of(self.loop, setup, self.deferred)

    def _describe_data(self, setup: _core.Setup, caches: CacheWatch) -> None:
        source = caches.source
        if source.native is None:
            setup.data = _core.Data.python
            return
        leaf = max(source.leaves, key=lambda leaf: len(leaf.catalog))
        setup.samples, setup.image_side = len(source.native), self._image_side
        setup.data, setup.shrunk_to = _kind_of(leaf), leaf.catalog.shrunk_to
        setup.takes_cache_arguments = isinstance(leaf.dataset, CoreDataset)
        if setup.data != _core.Data.memory and setup.samples > 0:
            root = getattr(leaf.dataset, "root", None)
            if isinstance(root, (str, bytes, os.PathLike)):
                setup.set_path(path := os.fsencode(root))
            else:
                path = os.fsencode(root[0] if root else _core.name_of(source.native, 0))
            if path not in self._file_systems:
                self._file_systems[path] = _core.remote_file_system(path)
            setup.file_system = self._file_systems[path]
        for counts in caches.counts():
            setup.has_cache, setup.cache_budget = True, counts["budget"]
            setup.cache_is_full |= counts["full"]

    def _describe_loader(self, setup: _core.Setup, options: Options, source: Source) -> None:
        order = self._order
        setup.shuffles, setup.in_blocks = order.is_random, order.block_size > 0
        setup.batch_size = min(options.batch_size or 0, 2**31 - 1)
        setup.cpus = _core.rank_cpus()
        setup.threads = options.threads or setup.cpus
        if order.foreign is not None and order.foreign is not source.dataset:
            setup.python_sampler = _name(order.foreign)
        if source.is_native and options.python_collation() is None:
            return
        setup.python_step = _python_step(source, options)
        setup.is_stream = is_iterable(source.dataset)
        setup.workers, setup.persistent_workers = options.num_workers, options.persistent_workers
        if setup.workers > 0:
            setup.threads = max(1, setup.threads // setup.workers) * setup.workers


def stats_of(loop: _core.LoopMeter, setup: _core.Setup, deferred: DeferredReport) -> LoaderStats:
    return LoaderStats(
        **loop.stats(setup),
        deferred_share=deferred.share(),
        forcing_line=setup.deferred.forcing_line or None,
        slowest_line=setup.deferred.slowest_line or None,
    )


def trace_path(trace: object) -> bytes | None:
    """The loader's argument, checked."""
    if trace is None:
        return None
    if not isinstance(trace, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(trace):
        raise _core.UsageError(f'trace must be a path, such as "trace.json", not {trace!r:.60}.')
    return os.path.abspath(os.path.expanduser(os.fsencode(trace)))


def _rank(order: Order) -> int:
    shard = process_group() or order.shard or order.share
    return max(0, _core.launcher_place()[0]) if shard is None else shard.rank


def _kind_of(leaf: Leaf) -> _core.Data:
    files = _core.Data.folder if hasattr(leaf.dataset, "root") else _core.Data.list
    data = _core.Data
    kinds = {"pack": data.pack, "tars": data.tars, "tables": data.tars, "array": data.memory}
    return kinds.get(leaf.catalog.kind(), files)


def _name(step: object) -> str:
    step = getattr(step, "pipeline", getattr(step, "func", step))
    name = str(getattr(step, "__name__", type(step).__name__))
    library = type(step).__module__.partition(".")[0]
    name = f"{library}' {name}" if library == "albumentations" else name
    return storable(name)


def _python_step(source: Source, options: Options) -> str:
    """All that runs as Python, by name."""
    if source.native is None:
        *_, innermost = nested_datasets(source.dataset)
        names = [f"the dataset {_name(innermost)}"]
    else:
        names = list(dict.fromkeys(map(_name, source.steps)))
        if len(names) > 2:
            names = [f"the {len(names)} steps from {names[0]} on"]
    if options.collate_fn is not None or not names:
        names.append("collate_fn" if options.collate_fn is not None else "collation")
    return " and ".join(names)
