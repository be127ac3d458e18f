"""Records joining and leaving groups, and waits on a store, which c10d_hooks cannot see."""

import collections
import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast
from urllib.parse import parse_qs, urlparse

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store
from torch.distributed import distributed_c10d as c10d

from stoker import _core
from stoker._job.watch import c10d_hooks, mpi, progress, recorders
from stoker._job.watch.agent import agent
from stoker._job.watch.monitor import Monitor
from stoker._job.watch.rank import Rank

# The arguments of a call to torch.distributed, by name.
Arguments = dict[str, Any]

# Each before those that it is built on.
_FRAMEWORKS = {
    "lightning": "lightning",
    "pytorch_lightning": "lightning",
    "transformers": "transformers",
    "accelerate": "accelerate",
}

# How often this process has joined at each meeting place.
_joins: collections.Counter[str] = collections.Counter()


def _this_rank() -> Rank | None:
    if Rank.current is None and (monitor := Monitor.get()) is not None:
        Rank.current = Rank(monitor)
    return Rank.current


@contextlib.contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if Rank.current is not None:
            Rank.current.go_blind(error)
        else:
            agent.supervisor.send("blind", repr(error))


def _meeting_place(arguments: Arguments) -> str:
    """Names where the ranks meet. It leaves out the host, which may have several names."""
    store = arguments.get("store")
    while hasattr(store, "underlying_store"):
        store = store.underlying_store  # type: ignore[union-attr]
    if store is not None:
        return str(getattr(store, "port", None) or getattr(store, "path", None) or "store")
    url = urlparse(arguments.get("init_method") or "env://")
    return os.environ.get("MASTER_PORT", "") if url.scheme == "env" else str(url.port or url.path)


def _claimed_place(arguments: Arguments) -> tuple[int, int]:
    query = parse_qs(urlparse(arguments.get("init_method") or "").query)
    by_launcher = _core.launcher_place()

    def number(name: str, default: int) -> int:
        given = arguments.get(name, -1)
        is_given = given >= 0 and arguments.get("backend") != "mpi"
        return int(given if is_given else query.get(name, [default])[0])

    return number("rank", by_launcher[0]), number("world_size", by_launcher[1])


def _framework() -> str:
    callers = [
        frame.f_globals.get("__name__", "") for frame in agent.frames_from(inspect.currentframe())
    ]
    packages = {name.partition(".")[0] for name in callers}
    return next((name for package, name in _FRAMEWORKS.items() if package in packages), "")


@contextlib.contextmanager
def _joining(arguments: Arguments) -> Iterator[None]:
    rank, world, site, is_claimed = None, "", 0, False
    with _guarded():
        if not dist.is_initialized() and arguments.get("backend") != "fake":
            rank = _this_rank()
        if rank is not None:
            mpi.yield_to_torch()
            if arguments.get("backend") not in ("gloo", "mpi"):
                recorders.turn_on()
            site = rank.origins.of(inspect.currentframe())[0]
            place = "mpi" if arguments.get("backend") == "mpi" else _meeting_place(arguments)
            world = f"{place} {_joins[place]}"
            number, size = _claimed_place(arguments)
            if is_claimed := 0 <= number < size:
                rank.journal.join(world, number, size, site)
    try:
        yield
    except BaseException:
        if rank is not None:
            rank.journal.leave()
        raise
    if rank is None or not world:
        return
    with _guarded():
        _joins[place] += 1
        if not is_claimed:
            rank.journal.join(world, dist.get_rank(), dist.get_world_size(), site)
        rank.journal.joined(dist.get_rank(), dist.get_world_size(), _framework())
        try:
            c10d_hooks.install()
            progress.install()
        except Exception as error:
            rank.go_blind(f"Stoker does not know torch {torch.__version__} ({error!r})")
        else:
            rank.enter(cast(dist.ProcessGroup, dist.group.WORLD))


@contextlib.contextmanager
def _leaving(arguments: Arguments) -> Iterator[None]:
    rank = Rank.current
    with _guarded():
        if rank is not None and arguments.get("group") in (None, dist.group.WORLD):
            rank.poll()
            rank.journal.leave()
            rank.leave()
    yield


@contextlib.contextmanager
def _waiting(kind: str, name: str, members: list[int] | None) -> Iterator[None]:
    rank, operation = Rank.current, None
    with _guarded():
        is_member = rank is not None and rank.world is not None
        if rank is not None and is_member and (members is None or dist.get_rank() in members):
            group = rank.wait_group(name, kind, members or range(dist.get_world_size()))
            number, origin = _core.Journal.kind_named(kind), rank.origins.of(sys._getframe(1))
            operation = rank.journal.call(group, number, -1, "", -1, 0, -1, 0, origin)
    if rank is None or operation is None:
        yield
        return
    try:
        yield
    except BaseException as error:
        rank.journal.refused(operation, isinstance(error, dist.DistError))
        raise
    rank.journal.end(operation, False)


def _making_group(arguments: Arguments) -> contextlib.AbstractContextManager[None]:
    members = list(arguments.get("global_ranks_in_group") or ())
    if Rank.current is not None and Rank.current.world is not None:
        Rank.current.journal.new_group()
    return _waiting("new_group", str(arguments.get("group_name")), members)


def _wrap(
    name: str, around: Callable[[Arguments], contextlib.AbstractContextManager[None]]
) -> None:
    original = getattr(c10d, name, None)
    if original is None:
        return
    names = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def wrapper(*arguments: object, **keywords: object) -> object:
        with around(dict(zip(names, arguments, strict=False)) | keywords):
            return original(*arguments, **keywords)

    c10d_hooks.hide_from_dynamo(wrapper)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and vars(module).get(name) is original:
            setattr(module, name, wrapper)


def _wrap_store(name: str) -> None:
    original = getattr(Store, name)

    @functools.wraps(original)
    def wrapper(*arguments: object, **keywords: object) -> object:
        # Other threads wait on a store for hours in a healthy job.
        if Rank.current is None or threading.current_thread() is not threading.main_thread():
            return original(*arguments, **keywords)
        with _waiting("store wait", "", None):
            return original(*arguments, **keywords)

    setattr(Store, name, wrapper)


def _last_look() -> None:
    if Rank.current is not None:
        with _guarded():
            Rank.current.poll()


# The parent's Works, which a forked process must not destroy.
_inherited: list[Rank | None] = []


def _after_fork() -> None:
    if Rank.current is not None:
        _inherited.append(Rank.current)
    Rank.current = None
    _joins.clear()


def install() -> None:
    _wrap("init_process_group", _joining)
    _wrap("destroy_process_group", _leaving)
    _wrap("_abort_process_group", _leaving)
    _wrap("_new_process_group_helper", _making_group)
    _wrap_store("wait")
    _wrap_store("get")
    agent.at_script_end.append(_last_look)
    os.register_at_fork(after_in_child=_after_fork)
    # Watch a launcher's rank from the start, so that one that never joins can report its stack.
    if _core.launcher_place()[1] > 1:
        _this_rank()
