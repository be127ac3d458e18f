"""The iterator that a loader hands out."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from stoker._base.arguments import warn
from stoker._base.types import Batch
from stoker._core import PassMeter, UsageError
from stoker._execute.passes import Delivery, MapPass, StreamPass
from stoker._loader.info import Place, info_of, place_of
from stoker._loader.observers import tell
from stoker._loader.options import Options
from stoker._loader.runtime import Runtime
from stoker._order.order import Order
from stoker._order.progress import Progress
from stoker._order.requests import Request


class Face(Protocol):
    """What is read from a DataLoader directly."""

    timeout: float

    def __len__(self) -> int: ...


@dataclass(frozen=True)
class Parts:
    """All that a loader consists of."""

    face: Face
    read_options: Callable[[], Options]
    progress: Progress
    runtime: Runtime


@dataclass(frozen=True)
class Manner:
    """How one iterator goes about its pass."""

    with_info: bool = False
    """Whether it gives `(batch, info)`."""
    notes_info: bool = False
    """Whether it leaves each batch's info in the runtime."""
    least_lead: int = 0
    """How many batches a sampler of the user's runs ahead at least."""


class Batches:
    """One pass. Frameworks make iterators and drop them, so it begins at the first next()."""

    _options: Options
    _order: Order

    def __init__(self, parts: Parts, manner: Manner) -> None:
        self.loader = parts.face
        self.parts, self._manner = parts, manner
        self._pass: MapPass | StreamPass | None = None
        self._meter: PassMeter | None = None
        self._ended = False
        self._delivered = 0
        self._latest: tuple[Request | None, int] = None, 0
        self._busy = threading.Lock()

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __next__(self) -> Batch:
        if not self._busy.acquire(blocking=False):
            raise UsageError(
                "Two threads called next() on one iterator at once. Guard it with a lock, or give "
                "each its own iterator."
            )
        try:
            tell("before", self)
            delivery = self._deliver()
        except BaseException as error:
            tell("failed", self, error)
            raise
        finally:
            self._busy.release()
        self._latest = delivery.request, delivery.padding
        tell("after", self, delivery.batch, delivery.request and delivery.request.indices)
        if self._manner.with_info:
            return delivery.batch, info_of(delivery, self._options.output)
        if self._manner.notes_info:
            self.parts.runtime.latest_info = info_of(delivery, self._options.output)
        if delivery.padding:
            self._warn_of_padding()
        return delivery.batch

    def place(self) -> Place | None:
        """That of the latest batch. None for an iterable dataset, and for single samples."""
        request, padding = self._latest
        if request is None or not self._options.is_batched:
            return None
        return place_of(request, padding, self._order)

    def _deliver(self) -> Delivery:
        if self._ended:
            raise StopIteration
        if self._pass is None:
            self._options = self.parts.read_options()
        monitor = self.parts.runtime.monitor(self._options)
        meter = self._meter = self._meter or monitor.begin()
        if meter.ask():
            monitor.warn_of_hunger()
        delivery = self._next_delivery()
        if delivery is None or delivery.last:
            monitor.work.flush_trace()
        if delivery is None:
            self._ended, self._meter = True, None
            raise StopIteration
        self._delivered += 1
        monitor.deferred.warn()
        if self._delivered == 1:
            monitor.look_at(delivery.batch)
        if self._pass is not None and (self._delivered == 2 or delivery.last):
            self.parts.progress.has_run(self._pass.walk)
        request = delivery.request
        meter.deliver((self._options.batch_size or 1) if request is None else len(request.indices))
        return delivery

    def _next_delivery(self) -> Delivery | None:
        progress, manner = self.parts.progress, self._manner
        while True:
            if self._pass is None:
                self._order = self._options.order()
                self._pass = self.parts.runtime.begin_pass(
                    self._options, self._order, progress, manner.least_lead, manner.with_info
                )
            if (delivery := self._pass.next(self.loader.timeout)) is not None:
                return delivery
            ended, self._pass = self._pass, None
            ended.close()
            if not progress.end(self._order, ended.walk, self._delivered > 0):
                return None

    def _warn_of_padding(self) -> None:
        runtime = self.parts.runtime
        if not runtime.has_warned_of_padding and not self._order.is_random:
            runtime.has_warned_of_padding = True
            warn(
                "This rank's last batch repeats samples, so that all ranks take the same steps. "
                "To count each sample once in a metric, write `for batch, info in "
                "loader.with_info()` and keep the rows where `info.valid` is true."
            )
