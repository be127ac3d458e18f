"""Counts a rank's batches and backward passes, which tell why it has left a loop early."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from stoker._job.loader_hooks import Observer, add_observer, loader_of
from stoker._job.watch.c10d_hooks import hide_from_dynamo
from stoker._job.watch.rank import Rank
from stoker._loader.loader import DataLoader

_PASS = "_stoker_pass"

# What each loader has last given as its length, by its id.
_lengths: dict[int, int] = {}
# An item for each of DDP's no_sync() that is open.
_unsynced: list[None] = []


@dataclass
class _Pass:
    site: int
    position: int = 0
    is_complete: bool = False


class _Batches(Observer):
    def after(self, iterator: Any, batch: object, indices: object) -> None:
        if (rank := Rank.current) is None or rank.world is None:
            return
        try:
            state = vars(iterator)
            # With persistent workers, torch uses one iterator for all passes.
            if _PASS not in state or state.get("_num_yielded") == 1:
                state[_PASS] = _Pass(rank.origins.of(sys._getframe(1))[0])
            own: _Pass = state[_PASS]
            own.position += 1
            own.is_complete = own.position == _lengths.get(id(loader_of(iterator)))
            rank.journal.batch(own.site, own.position, own.is_complete)
        except Exception as error:
            rank.go_blind(error)

    def failed(self, iterator: object, error: BaseException) -> None:
        rank, own = Rank.current, vars(iterator).get(_PASS)
        if rank is None or own is None or not isinstance(error, StopIteration):
            return
        if not own.is_complete:
            own.is_complete = True
            rank.journal.batch(own.site, own.position, True)


def _noting(measure: Callable[[Any], int]) -> Callable[[Any], int]:
    """Frameworks stop at a loader's length, and never ask for the batch after the last. Stoker does
    not ask for the length itself, since a sampler may draw random numbers to tell it.
    """

    @functools.wraps(measure)
    def __len__(loader: Any) -> int:
        length = measure(loader)
        if id(loader) not in _lengths:
            weakref.finalize(loader, _lengths.pop, id(loader), None)
        _lengths[id(loader)] = length
        return length

    return __len__


def _following(no_sync: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(no_sync)
    @contextlib.contextmanager
    def follow(model: Any) -> Iterator[None]:
        _unsynced.append(None)
        try:
            with no_sync(model):
                yield
        finally:
            _unsynced.pop()

    return follow


def _counting(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def run_backward(*arguments: Any, **options: Any) -> Any:
        # Checkpointing may run a backward pass inside another.
        is_outermost = torch._C._current_graph_task_id() < 0  # noqa: SLF001
        if (rank := Rank.current) is not None and options.get("accumulate_grad") and is_outermost:
            rank.journal.backward(bool(_unsynced))
        return run(*arguments, **options)

    hide_from_dynamo(run_backward, with_callees=False)
    return run_backward


@functools.cache
def install() -> None:
    add_observer(_Batches())
    kinds: tuple[Any, ...] = torch.utils.data.DataLoader, DataLoader
    for kind in kinds:
        kind.__len__ = _noting(kind.__len__)
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    ddp.no_sync = _following(ddp.no_sync)
    autograd = vars(torch.autograd)
    if "_engine_run_backward" in autograd:
        autograd["_engine_run_backward"] = _counting(autograd["_engine_run_backward"])
