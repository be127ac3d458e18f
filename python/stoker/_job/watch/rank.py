"""This process as a rank: its journal, its groups and the work that they have under way."""

import dataclasses
import threading
import time
import weakref
from typing import ClassVar, NamedTuple

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from stoker._job.watch.agent import observers
from stoker._job.watch.monitor import Monitor, tell_unseen
from stoker._job.watch.origins import Origins
from stoker._job.watch.recorders import Recorder, recorder_of

_HOST_BACKENDS = ("gloo", "mpi")
# A Work holds its tensors, so one that never says that it is complete must not stay for ever.
_MOST_HELD = 256
# A recorder may lack a group's first operation for a look or two.
_MOST_BLANK_LOOKS = 8


@dataclasses.dataclass
class GroupBackend:
    """One backend of one group. A group may have gloo for the CPU and NCCL for the GPU."""

    group: weakref.ref[dist.ProcessGroup]
    number: int
    name: str
    on_device: bool
    recorder: Recorder | None = None
    # How many looks in a row its recorder has not answered.
    blank_looks: int = 0
    has_collectives: bool = False
    has_messages: bool = False
    is_busy: bool = False
    # The latest operation that the flight recorder has counted.
    enqueued: int = 0


class Followed(NamedTuple):
    """The operation of a Work that is under way."""

    operation: int
    finalizer: weakref.ref[dist.Work] | None
    """Ends the operation when the Work is freed. None for a Work that is polled."""


def ranks_of(group: dist.ProcessGroup | None) -> dict[int, int] | None:
    """Each member's rank in the group, by its rank in the world. None once the group is gone."""
    return c10d._world.pg_group_ranks.get(group) if group is not None else None  # noqa: SLF001


class Rank:
    current: ClassVar["Rank | None"] = None
    """None in a process that has not begun to join a group."""

    def __init__(self, monitor: Monitor) -> None:
        self.journal, self.origins = monitor.journal, Origins(monitor.journal)
        self.lock = threading.RLock()
        self.world: weakref.ref[dist.ProcessGroup] | None = None
        self.groups: dict[weakref.ref[dist.ProcessGroup], dict[str, GroupBackend | None]] = {}
        self.device_backends: list[GroupBackend] = []
        self.wait_groups: dict[object, int] = {}
        # By the id of each Work.
        self.operations: dict[int, Followed] = {}
        # Works to ask whether they are complete, since torch may wait for them in native code.
        self.polled: dict[int, dist.Work] = {}
        # A Work keeps its Python object only while that lives, so each thread's last one is held
        # until its caller has got it.
        self.handed: dict[int, dist.Work] = {}
        # The name and start of each operation that observers have yet to hear of.
        self.began: dict[int, tuple[str, int]] = {}
        self._handed_before: dict[int, int] = {}
        monitor.is_rank = True
        monitor.looks.append(self._look)

    def enter(self, world: dist.ProcessGroup) -> None:
        self.leave()
        self.world = weakref.ref(world)
        self.groups.clear()
        self.device_backends.clear()
        self.wait_groups.clear()

    def leave(self) -> None:
        self.world = None
        for held in (self.operations, self.polled, self.handed, self.began):
            held.clear()

    def go_blind(self, error: object) -> None:
        self.journal.go_blind(str(error) if isinstance(error, str) else repr(error))
        self.leave()

    def backend_of(self, group: dist.ProcessGroup, device: str) -> GroupBackend | None:
        """The backend that serves `device` in the group, or None if it is not to be recorded."""
        try:
            return self.groups[weakref.ref(group)][device]
        except KeyError:
            with self.lock:
                return self._add_backend(group, device)

    def _add_backend(self, group: dist.ProcessGroup, device: str) -> GroupBackend | None:
        ranks = ranks_of(group)
        if ranks is None or device == "meta":
            return None
        if self.world is None or dist.group.WORLD is not self.world():
            self.go_blind("its default group was replaced")
            return None
        pairs = (pair.split(":") for pair in dist.get_backend_config(group).split(","))
        name = dict(pairs).get(device)
        backends = self.groups.setdefault(weakref.ref(group), {})
        backend = next((one for one in backends.values() if one and one.name == name), None)
        if backend is None and name is not None and name != "fake":
            on_device = name not in _HOST_BACKENDS
            members = sorted(ranks, key=ranks.__getitem__)
            number = self.journal.add_group(group.group_name, name, members, on_device)
            backend = GroupBackend(weakref.ref(group), number, name, on_device)
            if on_device:
                backend.recorder = recorder_of(group, device)
                self.device_backends.append(backend)
        backends[device] = backend
        return backend

    def wait_group(self, name: str, purpose: str, members: list[int] | range) -> int:
        """The journal's group number for waits that no backend serves, such as a store's."""
        with self.lock:
            key = (name, purpose, members if isinstance(members, range) else tuple(members))
            if key not in self.wait_groups:
                self.wait_groups[key] = self.journal.add_group(name, purpose, list(members), False)
            return self.wait_groups[key]

    def follow(self, operation: int, work: dist.Work, on_device: bool, is_polled: bool) -> None:
        key = id(work)
        if is_polled:
            self.operations[key] = Followed(operation, None)
            self.polled[key] = work
            return

        def forget(_: object) -> None:
            if self.operations.pop(key, None) and not on_device:
                self.end(operation)

        self.operations[key] = Followed(operation, weakref.ref(work, forget))
        self.handed[threading.get_ident()] = work

    def end(self, operation: int, has_failed: bool = False) -> None:
        self.journal.end(operation, has_failed)
        if self.began:
            self.tell_observers(operation)

    def tell_observers(self, operation: int) -> None:
        if (began := self.began.pop(operation, None)) is not None:
            for observer in observers:
                observer(*began, time.monotonic_ns(), False)

    def poll(self, only_oldest: bool = False) -> None:
        """Ends each operation whose Work is complete. With `only_oldest`, it stops at the first
        Work that is still under way.
        """
        for key in list(self.polled):
            if (work := self.polled.get(key)) is None:
                continue
            is_complete = work.is_completed()
            if is_complete or len(self.polled) > _MOST_HELD:
                self.polled.pop(key, None)
                if (entry := self.operations.pop(key, None)) is not None:
                    self.end(entry.operation, is_complete and _has_failed(work))
            elif only_oldest:
                return

    def _look(self, is_quiet: bool) -> None:
        """Runs on the monitor's thread."""
        if self.world is None:
            return
        try:
            for thread, key in self._handed_before.items():
                if is_quiet and id(self.handed.get(thread)) == key:
                    self.handed.pop(thread, None)
            self._handed_before = {thread: id(work) for thread, work in self.handed.copy().items()}
            self.poll()
            for backend in self.device_backends:
                if backend.is_busy:
                    self._report_backlog(backend)
        except Exception as error:
            self.go_blind(error)

    def _report_backlog(self, backend: GroupBackend) -> None:
        # Read this before the recorder's counts, which lack a call that is not enqueued yet.
        backend.is_busy, latest = False, backend.enqueued
        backlog: int | None = 0
        if ranks_of(backend.group()) is not None:
            is_mixed = backend.has_collectives and backend.has_messages
            backlog = None if backend.recorder is None else backend.recorder.backlog(is_mixed)
        self.journal.backlog(backend.number, latest, backlog)
        backend.blank_looks = backend.blank_looks + 1 if backlog is None else 0
        backend.is_busy |= bool(backlog) or 0 < backend.blank_looks < _MOST_BLANK_LOOKS
        if backend.blank_looks == (1 if backend.recorder is None else _MOST_BLANK_LOOKS):
            tell_unseen(
                f"No flight recorder tells when operations on {backend.name} finish. So a "
                "deadlock on the device draws only a warning, and a broken network none."
            )


def _has_failed(work: dist.Work) -> bool:
    try:
        future = work.get_future()
    except RuntimeError:
        return False
    try:
        if future.done():
            future.value()
    except Exception:
        return True
    return False
