"""`stoker run --profile`, inside the job: tells the core of batches and of collectives."""

import atexit
import multiprocessing.reduction
import multiprocessing.util
import os
import sys
import time
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from stoker import _core
from stoker._data.sources import nested_datasets
from stoker._job import watch as _watch
from stoker._job.loader_hooks import Observer, add_observer, loader_of
from stoker._loader.loader import DataLoader

_PUBLISH_EVERY = 1.0  # seconds; all that a killed rank loses

_Function = TypeVar("_Function", bound=Callable[..., Any])

_rank: "_Rank | None" = None
# In a worker of torch's: its rank's board, and its number.
_worker: tuple[_core.ProfileBoard, int] | None = None
_broken = False


def start() -> None:
    from torch.utils.data._utils import fetch, worker

    for kind in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        kind.fetch = _measured(kind.fetch)  # type: ignore[method-assign]
    vars(worker)["_worker_loop"] = _WorkerLoop(worker._worker_loop)
    add_observer(_Batches())
    _watch.observe(_communicate)
    atexit.register(_finish)
    os.register_at_fork(before=_harmless(_here))  # so that a worker inherits the right board


def _harmless(function: _Function) -> _Function:
    """A fault here ends the profile, never the job."""

    @wraps(function)
    def guarded(*args: Any) -> Any:
        global _broken
        try:
            return None if _broken else function(*args)
        except Exception as error:
            _broken = True
            print(f"stoker: the profile ends here, and the job goes on: {error!r}", file=sys.stderr)
            return None

    return cast(_Function, guarded)


class _Rank:
    """The profile of one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.board = _core.ProfileBoard()
        self.recorder = _core.ProfileRecorder(self.board, time.monotonic_ns())
        # Scripts that make their loader anew for each epoch still have one loop.
        self._numbers: dict[tuple[str, int, Any], int] = {}
        self._stokers: weakref.WeakValueDictionary[int, DataLoader] = weakref.WeakValueDictionary()
        self._due = time.monotonic() + _PUBLISH_EVERY
        # Children of multiprocessing skip atexit.
        multiprocessing.util.Finalize(None, _finish, exitpriority=30)

    def begin(self, iterator: Any) -> _core.ProfilePass:
        # One of torch's may be gone already, and its iterator knows as much.
        loader = loader_of(iterator)
        if isinstance(loader, DataLoader):
            dataset, workers = loader.dataset, loader.num_workers
        else:
            dataset, workers = iterator._dataset, iterator._num_workers
        *_, innermost = nested_datasets(dataset)
        name = type(innermost).__name__
        key = name, workers, _length(dataset)
        number = self._numbers.setdefault(key, min(len(self._numbers), 255))
        if isinstance(loader, DataLoader):
            self._stokers[number] = loader
        else:
            self.recorder.describe(number, name, workers)
        return _core.ProfilePass(self.recorder, number)

    def publish_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.publish()

    def ask_stokers(self) -> None:
        for number, loader in list(self._stokers.items()):
            if (monitor := loader._monitor) is not None:
                stats = monitor.stats(loader)
                words = stats.limit, stats.cause, stats.advice
                name, effort = type(loader.dataset).__name__, monitor.loop.python_usage()
                self.recorder.describe(number, name, loader.num_workers, *words, effort)

    def publish(self) -> None:
        self._due = time.monotonic() + _PUBLISH_EVERY
        self.ask_stokers()
        if note := self.recorder.note():
            _watch.note("profile", note)
            _watch.note("profile-spans", self.board.spans_note())


def _length(dataset: Any) -> int | None:
    """A stream's own __len__ might count it through."""
    is_map = hasattr(dataset, "__getitem__") and not hasattr(dataset, "__iter__")
    try:
        return len(dataset) if is_map else None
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
    # Otherwise this may be a thread of torch's, in the middle of a step.
    if is_wait and not rank._numbers:
        rank.publish_if_due()


class _Batches(Observer):
    def __init__(self) -> None:
        self._passes: weakref.WeakKeyDictionary[Any, _core.ProfilePass] = (
            weakref.WeakKeyDictionary()
        )

    @_harmless
    def before(self, iterator: Any) -> None:
        if _worker is None:
            if iterator not in self._passes:
                self._passes[iterator] = _here().begin(iterator)
            self._passes[iterator].ask(time.monotonic_ns())

    @_harmless
    def after(self, iterator: Any, batch: Any, indices: Any) -> None:
        if iterator in self._passes:
            self._passes[iterator].deliver(time.monotonic_ns())
            _here().publish_if_due()

    @_harmless
    def failed(self, iterator: Any, error: BaseException) -> None:
        # With persistent workers, torch's iterator serves the next pass too.
        if self._passes.pop(iterator, None) is not None:
            _here().ask_stokers()


@_harmless
def _meter_of(fetcher: Any) -> _core.FetchMeter:
    if "_stoker_meter" not in vars(fetcher):
        fetcher._stoker_meter = _core.FetchMeter(*(_worker or (_here().board, -1)))
    return cast(_core.FetchMeter, fetcher._stoker_meter)


def _measured(fetch: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @wraps(fetch)
    def measured(self: Any, indices: Any) -> Any:
        meter = _meter_of(self)
        if meter is None:
            return fetch(self, indices)
        meter.start()
        batch = fetch(self, indices)
        meter.stop()
        return batch

    return measured


class _WorkerLoop:
    """In place of the function that torch starts its workers with. It takes the board along."""

    def __init__(self, loop: Callable[..., None], board: _core.ProfileBoard | None = None) -> None:
        self.loop, self._board = loop, board

    def __call__(self, *args: Any) -> None:
        global _worker
        # A forked worker has its rank's.
        board = self._board or (_rank and _rank.board)
        if board:
            names = getattr(getattr(self.loop, "__code__", None), "co_varnames", ())
            _worker = board, dict(zip(names, args, strict=False)).get("worker_id", 0)
        self.loop(*args)

    def __reduce__(self) -> Any:
        return _spawned_loop, (multiprocessing.reduction.DupFd(_here().board.memory()),)


def _spawned_loop(memory: Any) -> _WorkerLoop:
    from torch.utils.data._utils import worker

    loop = worker._worker_loop
    return _WorkerLoop(getattr(loop, "loop", loop), _core.ProfileBoard(memory.detach()))
