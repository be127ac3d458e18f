"""`stoker run --profile`, inside the job: tells the core of batches and of collectives."""

import atexit
import multiprocessing.reduction
import multiprocessing.util
import os
import sys
import time
import weakref
from collections.abc import Callable, Sized
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar, cast

from stoker import _core
from stoker._data.sources import nested_datasets
from stoker._job.loader_hooks import Observer, add_observer, loader_of
from stoker._job.watch.agent import note, observers
from stoker._loader.iterator import Batches
from stoker._loader.loader import DataLoader
from stoker._loader.stats import Monitor

if TYPE_CHECKING:
    from torch.utils.data.dataloader import _BaseDataLoaderIter

_PUBLISH_EVERY = 1.0  # seconds; all that a killed rank loses

_P = ParamSpec("_P")
_T = TypeVar("_T")

_rank: "_Rank | None" = None
# In a worker of torch's: its rank's board, and its number.
_worker: tuple[_core.ProfileBoard, int] | None = None
_meters: weakref.WeakKeyDictionary[object, _core.FetchMeter] = weakref.WeakKeyDictionary()
_broken = False


def start() -> None:
    """`stoker run --profile` calls this in each process, once torch is imported."""
    from torch.utils.data._utils import fetch, worker

    for kind in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):  # noqa: SLF001
        kind.fetch = _measured(kind.fetch)  # type: ignore[method-assign]
    vars(worker)["_worker_loop"] = _WorkerLoop(worker._worker_loop)  # noqa: SLF001
    add_observer(_Batches())
    observers.append(_communicate)
    atexit.register(_finish)
    os.register_at_fork(before=_harmless(_here))  # so that a worker inherits the right board


def _harmless(function: Callable[_P, _T]) -> Callable[_P, _T | None]:
    """Wraps `function` so that its failure ends the profile, and never the job."""

    @wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        global _broken
        try:
            return None if _broken else function(*args, **kwargs)
        except Exception as error:
            _broken = True
            print(f"stoker: the profile ends here, and the job goes on: {error!r}", file=sys.stderr)
            return None

    return guarded


class _Rank:
    """The profile of one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.board = _core.ProfileBoard()
        self.recorder = _core.ProfileRecorder(self.board, time.monotonic_ns())
        # Scripts that make their loader anew for each epoch still have one loop.
        self.numbers: dict[tuple[str, int, int | None], int] = {}
        self._monitors: weakref.WeakValueDictionary[int, Monitor] = weakref.WeakValueDictionary()
        self._due = time.monotonic() + _PUBLISH_EVERY
        # Children of multiprocessing skip atexit.
        multiprocessing.util.Finalize(None, _finish, exitpriority=30)

    def begin(self, iterator: object) -> _core.ProfilePass:
        # A loader of torch's may have been freed already, but its iterator has the same facts.
        loader = loader_of(iterator)
        if isinstance(loader, DataLoader):
            dataset, workers = loader.dataset, loader.num_workers
        else:
            torchs = cast("_BaseDataLoaderIter", iterator)
            dataset, workers = torchs._dataset, torchs._num_workers  # noqa: SLF001
        *_, innermost = nested_datasets(dataset)
        name = type(innermost).__name__
        key = name, workers, _length(dataset)
        number = self.numbers.setdefault(key, min(len(self.numbers), 255))
        if isinstance(iterator, Batches):
            self._monitors[number] = iterator.parts.runtime.monitor(iterator.parts.read_options())
        else:
            self.recorder.describe(number, name, workers)
        return _core.ProfilePass(self.recorder, number)

    def publish_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.publish()

    def describe_stoker_loaders(self) -> None:
        for number, monitor in list(self._monitors.items()):
            stats, options = monitor.stats(), monitor.options
            words = stats.limit, stats.cause, stats.advice
            name, usage = type(options.dataset).__name__, monitor.loop.python_usage()
            self.recorder.describe(number, name, options.num_workers, *words, usage)

    def publish(self) -> None:
        self._due = time.monotonic() + _PUBLISH_EVERY
        self.describe_stoker_loaders()
        if profile := self.recorder.note():
            note("profile", profile)
            note("profile-spans", self.board.spans_note())


def _length(dataset: object) -> int | None:
    """The length of a map-style dataset. A stream is not asked, since that might read it all."""
    is_map = hasattr(dataset, "__getitem__") and not hasattr(dataset, "__iter__")
    try:
        return len(dataset) if is_map and isinstance(dataset, Sized) else None
    except (TypeError, NotImplementedError):
        return None


def _here() -> _Rank:
    global _rank
    if _rank is None or _rank.process != os.getpid():
        _rank = _Rank()
    return _rank


@_harmless
def _finish() -> None:
    if _rank is not None and _rank.process == os.getpid():
        _rank.publish()


@_harmless
def _communicate(name: str, began: int, ended: int, is_wait: bool) -> None:
    rank = _here()
    rank.recorder.communicate(name, began, ended, is_wait)
    # A job with no loader publishes here, but only after a wait: other calls may come on a thread
    # of torch's, in the middle of a step.
    if is_wait and not rank.numbers:
        rank.publish_if_due()


class _Batches(Observer):
    def __init__(self) -> None:
        self._passes: weakref.WeakKeyDictionary[object, _core.ProfilePass] = (
            weakref.WeakKeyDictionary()
        )

    @_harmless
    def before(self, iterator: object) -> None:
        if _worker is None:
            if iterator not in self._passes:
                self._passes[iterator] = _here().begin(iterator)
            self._passes[iterator].ask(time.monotonic_ns())

    @_harmless
    def after(self, iterator: object, batch: object, indices: object) -> None:
        if iterator in self._passes:
            self._passes[iterator].deliver(time.monotonic_ns())
            _here().publish_if_due()

    @_harmless
    def failed(self, iterator: object, error: BaseException) -> None:
        # With persistent workers, torch's iterator serves the next pass too.
        if self._passes.pop(iterator, None) is not None:
            _here().describe_stoker_loaders()


@_harmless
def _meter_of(fetcher: object) -> _core.FetchMeter:
    if fetcher not in _meters:
        _meters[fetcher] = _core.FetchMeter(*(_worker or (_here().board, -1)))
    return _meters[fetcher]


def _measured(make_batch: Callable[..., _T]) -> Callable[..., _T]:
    @wraps(make_batch)
    def measured(self: object, indices: object) -> _T:
        meter = _meter_of(self)
        if meter is None:
            return make_batch(self, indices)
        meter.start()
        batch = make_batch(self, indices)
        meter.stop()
        return batch

    return measured


class _WorkerLoop:
    """Stands in for the function that torch starts its workers with, and gives them the board."""

    def __init__(self, loop: Callable[..., None], board: _core.ProfileBoard | None = None) -> None:
        self.loop, self._board = loop, board

    def __call__(self, *args: object) -> None:
        global _worker
        # A spawned worker was sent the board, and a forked one has inherited it.
        board = self._board or (_rank and _rank.board)
        if board:
            names = getattr(getattr(self.loop, "__code__", None), "co_varnames", ())
            number = dict(zip(names, args, strict=False)).get("worker_id")
            _worker = board, number if isinstance(number, int) else 0
        self.loop(*args)

    def __reduce__(self) -> tuple[Callable[..., "_WorkerLoop"], tuple[object]]:
        return _spawned_loop, (multiprocessing.reduction.DupFd(_here().board.memory()),)


class _SentDescriptor(Protocol):
    def detach(self) -> int: ...


def _spawned_loop(memory: _SentDescriptor) -> _WorkerLoop:
    from torch.utils.data._utils import worker

    loop = worker._worker_loop  # noqa: SLF001
    return _WorkerLoop(getattr(loop, "loop", loop), _core.ProfileBoard(memory.detach()))
