"""This process as a rank: its journal, its groups and the work that they have under way."""

import dataclasses
import os
import threading
import time
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import stoker
from stoker import _core
from stoker._job.watch import agent, observers

_HOST_BACKENDS = ("gloo", "mpi")
# Those that ProcessGroupNCCL serves. Other classes that go by the first name have no `uid`.
_RECORDED_BACKENDS = ("nccl", "nccl-legacy")
# A Work holds its tensors, so one that never says that it is complete must not stay for ever.
_MOST_HELD = 256
_LIBRARIES = tuple(
    os.path.join(os.path.dirname(path), "") for path in (torch.__file__, stoker.__file__)
)


@dataclasses.dataclass
class Lane:
    """One backend of one group. A group may have gloo for the CPU and NCCL for the GPU."""

    number: int
    backend: str
    on_device: bool
    # NCCL's number for it in the flight recorder.
    recorder_id: int | None = None
    has_collectives: bool = False
    has_messages: bool = False
    is_busy: bool = False
    # The latest operation that the flight recorder has counted.
    enqueued: int = 0


def _file_name(path: str) -> tuple[str, int]:
    """With how much a line in it says to the user."""
    is_plumbing = path.startswith((*_LIBRARIES, "<frozen")) or "/_stoker_agent" in path
    return agent().short_name(path), 0 if is_plumbing else 1 if agent().is_library(path) else 2


class Rank:
    def __init__(self) -> None:
        self.journal = _core.Journal(_file_name)
        self.lock = threading.RLock()
        self.world: Any = None
        self.groups: dict[weakref.ref[Any], dict[str, Lane | None]] = {}
        self.device_lanes: list[tuple[weakref.ref[Any], Lane]] = []
        self.own_lanes: dict[object, int] = {}
        # By the id of each Work: its operation, and what tells of the Work's end.
        self.operations: dict[int, tuple[int, weakref.ref[Any] | None]] = {}
        # Works to ask whether they are complete, since torch may wait for them in native code.
        self.polled: dict[int, Any] = {}
        # A Work keeps its Python object only while that lives, so each thread's last one is held
        # until its caller has got it.
        self.handed: dict[int, Any] = {}
        self.began: dict[int, tuple[str, int]] = {}

    def enter(self, world: Any) -> None:
        self.leave()
        self.world = weakref.ref(world)
        self.groups.clear()
        self.device_lanes.clear()
        self.own_lanes.clear()

    def leave(self) -> None:
        self.world = None
        for held in (self.operations, self.polled, self.handed, self.began):
            held.clear()

    def go_blind(self, error: object) -> None:
        self.journal.go_blind(str(error) if isinstance(error, str) else repr(error))
        self.leave()

    def lane(self, group: Any, device: str) -> Lane | None:
        """None for what is not to be recorded."""
        try:
            return self.groups[weakref.ref(group)][device]
        except KeyError:
            with self.lock:
                return self._add_lane(group, device)

    def _add_lane(self, group: Any, device: str) -> Lane | None:
        ranks = c10d._world.pg_group_ranks.get(group)
        if ranks is None or device == "meta":
            return None
        if c10d._world.default_pg is not self.world():
            self.go_blind("its default group was replaced")
            return None
        pairs = (pair.split(":") for pair in dist.get_backend_config(group).split(","))
        backend = dict(pairs).get(device)
        lanes = self.groups.setdefault(weakref.ref(group), {})
        lane = next((one for one in lanes.values() if one and one.backend == backend), None)
        if lane is None and backend not in (None, "fake"):
            on_device = backend not in _HOST_BACKENDS
            members = sorted(ranks, key=ranks.__getitem__)
            number = self.journal.add_group(group.group_name, backend, members, on_device)
            lane = Lane(number, str(backend), on_device)
            if on_device:
                if backend in _RECORDED_BACKENDS:
                    native = group._get_backend(torch.device(device))
                    lane.recorder_id = getattr(native, "uid", None)
                self.device_lanes.append((weakref.ref(group), lane))
        lanes[device] = lane
        return lane

    def own_lane(self, name: str, purpose: str, members: list[int] | range) -> int:
        """One for waits that belong to no backend."""
        with self.lock:
            key = (name, purpose, members if isinstance(members, range) else tuple(members))
            if key not in self.own_lanes:
                self.own_lanes[key] = self.journal.add_group(name, purpose, list(members), False)
            return self.own_lanes[key]

    def follow(self, operation: int, work: Any, on_device: bool, is_polled: bool) -> None:
        key = id(work)
        if is_polled:
            self.operations[key] = (operation, None)
            self.polled[key] = work
            return

        def forget(_: object) -> None:
            if self.operations.pop(key, None) and not on_device:
                self.end(operation)

        self.operations[key] = (operation, weakref.ref(work, forget))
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
        """With `only_oldest`, it stops at the first Work that is still under way."""
        for key in list(self.polled):
            if (work := self.polled.get(key)) is None:
                continue
            is_complete = work.is_completed()
            if is_complete or len(self.polled) > _MOST_HELD:
                self.polled.pop(key, None)
                if (entry := self.operations.pop(key, None)) is not None:
                    self.end(entry[0], is_complete and _has_failed(work))
            elif only_oldest:
                return


def _has_failed(work: Any) -> bool:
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


# None in a process that has not begun to join.
current: Rank | None = None
