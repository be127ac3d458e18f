"""Where Stoker enters torch's loader: as each of its iterators is made.

torch's own code still draws the seeds, runs the sampler, deals out the turns and makes each batch.
Stoker replaces only the processes and queues that it asks for, and surrounds its fetcher.
"""

import functools
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, _utils, dataloader

from stoker import _core
from stoker._execute.workers.fetch import Progress
from stoker._job.feed.accounts import Account, accounts
from stoker._job.feed.context import Context
from stoker._job.feed.fetcher import Fetcher

# The releases of torch whose loaders were read. Any other gets a trial.
_KNOWN_RELEASES = {(2, minor) for minor in range(6, 17)}
_CONTEXT = "_DataLoader__multiprocessing_context"
_ACCOUNT, _METER, _START = "_stoker_account", "_stoker_meter", "_stoker_start_seconds"

Initialize = Callable[..., None]


@functools.cache
def install() -> None:
    names = "_BaseDataLoaderIter", "_SingleProcessDataLoaderIter", "_MultiProcessingDataLoaderIter"
    base, single, multiple = kinds = [getattr(dataloader, name, None) for name in names]
    if base is None or single is None or multiple is None:
        accounts.leave_alone("every loader", f"Stoker cannot follow torch {torch.__version__}")
        return
    DataLoader.multiprocessing_context = _lending(vars(DataLoader)["multiprocessing_context"])  # type: ignore[method-assign, assignment]
    base.__init__ = _noticing_others(base.__init__, kinds)
    for kind, serve in ((single, _without_workers), (multiple, _with_workers)):
        kind.__init__ = _serving(kind, kind.__init__, serve)
        kind.__next__ = _timed(kind)


class _Loan(threading.local):
    """The context that this thread's new iterator gets in place of its loader's own."""

    loader: object = None
    context: Context | None = None


_loan = _Loan()


def _lending(own: property) -> property:
    """The loader itself never changes, since it may be pickled or used by another thread."""

    def context_of(loader: Any) -> Any:
        is_torchs = sys._getframe(1).f_globals is vars(dataloader)
        return _loan.context if loader is _loan.loader and is_torchs else own.__get__(loader)

    return own.getter(context_of)


def _noticing_others(initialize: Initialize, known: list[Any]) -> Initialize:
    @functools.wraps(initialize)
    def initialize_and_notice(iterator: Any, loader: Any, *arguments: Any, **options: Any) -> None:
        if type(iterator) not in known:
            accounts.leave_alone(type(loader).__qualname__, "it has an iterator of its own")
        initialize(iterator, loader, *arguments, **options)

    return initialize_and_notice


def _serving(
    kind: type, initialize: Initialize, serve: Callable[[Initialize, Any, Any, Account], None]
) -> Initialize:
    @functools.wraps(initialize)
    def initialize_and_serve(iterator: Any, loader: Any, *arguments: Any, **options: Any) -> None:
        is_plain = type(iterator) is kind and not arguments and not options
        account = _account_of(loader) if is_plain else None
        if account is None:
            return initialize(iterator, loader, *arguments, **options)
        started = time.monotonic()
        serve(initialize, iterator, loader, account)
        vars(iterator).update({_ACCOUNT: account, _START: time.monotonic() - started})

    return initialize_and_serve


def _account_of(loader: Any) -> Account | None:
    """None for a loader that runs as stock torch."""
    if _trial is not None and loader is _trial[0]:
        return _trial[1]
    try:
        if (obstacle := _obstacle(loader)) is None:
            return accounts.of(loader)
    except Exception as error:
        obstacle = str(error).rstrip(".") if isinstance(error, _core.UsageError) else repr(error)
    accounts.leave_alone(f"The loader of {type(loader.dataset).__qualname__}", obstacle)
    return None


def _obstacle(loader: Any) -> str | None:
    if loader.num_workers == 0:
        return None
    if not getattr(loader, "in_order", True):
        return "it has in_order=False"
    if multiprocessing.current_process().daemon:
        return "this process is a daemon"
    context = loader.multiprocessing_context
    if context is not vars(loader).get(_CONTEXT, ...) or (
        context is not None and type(context).__module__ != "multiprocessing.context"
    ):
        return "it has a multiprocessing context of its own"
    if not _follows_release():
        return f"Stoker cannot follow the workers of torch {torch.__version__}"
    return None


def _without_workers(initialize: Initialize, iterator: Any, loader: Any, account: Account) -> None:
    initialize(iterator, loader)
    if Fetcher.suits(fetcher := vars(iterator).get("_dataset_fetcher")):
        vars(iterator)["_dataset_fetcher"] = Fetcher(
            fetcher, account.deferral, Progress(), 1, account.meters
        )


def _with_workers(initialize: Initialize, iterator: Any, loader: Any, account: Account) -> None:
    own = loader.multiprocessing_context or multiprocessing.get_context()
    context, outer = Context(own, loader.num_workers, account), (_loan.loader, _loan.context)
    _loan.loader, _loan.context = loader, context
    try:
        initialize(iterator, loader)
    except BaseException:
        context.stop()
        raise
    finally:
        _loan.loader, _loan.context = outer
        # torch would take a worker that Stoker has to kill at the end for a crash.
        if getattr(iterator, "_worker_pids_set", False):
            _utils.signal_handling._remove_worker_pids(id(iterator))  # type: ignore[attr-defined]  # noqa: SLF001
            vars(iterator)["_worker_pids_set"] = False


def _timed(kind: Any) -> Callable[[Any], Any]:
    """The base class is asked at each call, since the ledger may wrap it at any time."""
    own, base = vars(kind).get("__next__"), kind.__mro__[1]

    def __next__(iterator: Any) -> Any:
        fetch, state = own or base.__next__, vars(iterator)
        if (account := state.get(_ACCOUNT)) is None:
            return fetch(iterator)
        if _METER not in state or state.get("_num_yielded") == 0:
            state[_METER] = account.begin_pass()
        meter = state[_METER]
        meter.ask(state.pop(_START, 0))
        batch = fetch(iterator)
        account.deliver(meter, "_pin_memory_thread" in state)
        return batch

    return __next__


_trial: tuple[Any, Account] | None = None


class _Numbers(torch.utils.data.IterableDataset[int]):
    def __iter__(self) -> Any:
        worker: Any = torch.utils.data.get_worker_info()
        return iter(range(worker.id, 3 + 4 * worker.id, 2))


@functools.cache
def _follows_release() -> bool:
    global _trial
    if tuple(map(int, torch.__version__.split(".")[:2])) in _KNOWN_RELEASES:
        return True
    options: Any = {"num_workers": 2, "timeout": 10, "multiprocessing_context": "fork"}
    options |= {"persistent_workers": True, "generator": torch.Generator("cpu")}
    try:
        for dataset, wanted in ((range(5), [0, 1, 2, 3, 4]), (_Numbers(), [0, 1, 2, 3, 5])):
            loader: Any = DataLoader(dataset, None, **options)  # type: ignore[arg-type]
            _trial = loader, Account.of(loader)
            if [list(loader), list(loader)] != [wanted, wanted] or not _trial[1].has_heard():
                return False
        return True
    except Exception:
        return False
    finally:
        _trial = None
