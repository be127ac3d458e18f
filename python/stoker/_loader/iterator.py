"""The iterator that a loader hands out."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from stoker._base.arguments import warn
from stoker._core import PassMeter, UsageError
from stoker._execute.output import converter
from stoker._execute.passes import Delivery, MapPass, StreamPass
from stoker._loader.begin import begin_pass

if TYPE_CHECKING:
    from stoker._loader.loader import DataLoader


@dataclass(frozen=True, eq=False)
class BatchInfo:
    """About one batch. An iterable dataset tells none of it."""

    indices: Any = None
    """Each row's index in the dataset, as int64, in a tensor or an array as the batch is."""
    valid: Any = None
    """Likewise: false for a row that pads the last batch, or replaces a bad image."""
    last: bool = False
    """Whether the pass ends with this batch."""
    global_valid: int | None = None
    """The rows of all ranks in this step that are no padding. They come first, in the order of the
    ranks. None where a sampler of the user's divides the data."""
    _padded: bool = field(default=False, repr=False)


class Batches:
    """One pass. Frameworks make iterators and drop them, so it begins at the first next()."""

    def __init__(self, loader: "DataLoader", with_info: bool, least_lead: int = 0) -> None:
        """A sampler of the user's runs at least `least_lead` batches ahead."""
        self._least_lead = least_lead
        self._loader = loader
        self._with_info = with_info
        self._pass: MapPass | StreamPass | None = None
        self._meter: PassMeter | None = None
        self._ended = False
        self._delivered = False
        self._busy = threading.Lock()

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if not self._busy.acquire(blocking=False):
            raise UsageError(
                "Two threads called next() on one iterator at once. Guard it with a lock, or give "
                "each its own iterator."
            )
        try:
            delivery = self._deliver()
        finally:
            self._busy.release()
        if delivery is None:
            raise StopIteration
        if self._with_info:
            return delivery.batch, self._info(delivery)
        if type(self._loader).__iter__.__module__ != "stoker._loader.loader":
            self._loader._latest = self._info(delivery)
        if delivery.last:
            self._warn_of_padding(delivery)
        return delivery.batch

    def _deliver(self) -> Delivery | None:
        if self._ended:
            return None
        loader = self._loader
        meter = self._meter = self._meter or loader._own_monitor().begin()
        if meter.ask():
            loader._own_monitor().warn_of_hunger(loader)
        delivery = self._next_delivery()
        if delivery is not None:
            request = delivery.request
            meter.deliver((loader.batch_size or 1) if request is None else len(request.indices))
        if delivery is None or delivery.last:
            loader._own_monitor().work.flush_trace()
        if delivery is None:
            loader._seeds.forget_seeding(loader._order(), loader.generator)
            self._meter = None
        return delivery

    def _next_delivery(self) -> Delivery | None:
        while not self._ended:
            if self._pass is None:
                self._pass = begin_pass(self._loader, self._least_lead, self._with_info)
            delivery = self._pass.next(self._loader.timeout)
            if delivery is not None:
                if not self._delivered:
                    self._delivered = True
                    self._loader._own_monitor().look_at(delivery.batch)
                return delivery
            walk = self._pass.walk
            self._pass.close()
            self._pass = None
            walk.stop()
            walk.end()
            # A restored epoch of unknown length may turn out to be used up: go on with the next.
            self._ended = self._delivered or walk.offset == 0 or walk.chosen
            if not self._ended:
                self._loader.set_epoch(walk.epoch + 1)
        return None

    def _info(self, delivery: Delivery) -> BatchInfo:
        request = delivery.request
        if request is None:
            return BatchInfo()
        wrap = converter(self._loader._output, None)
        plain = isinstance(request.indices, np.ndarray)
        indices = wrap([request.indices])[0] if plain else request.indices
        valid = wrap([request.valid])[0]
        return BatchInfo(indices, valid, delivery.last, request.global_valid, delivery.padded)

    def _warn_of_padding(self, delivery: Delivery) -> None:
        loader = self._loader
        if loader._warned_of_padding or not delivery.padded:
            return
        loader._warned_of_padding = True
        if not loader._order().is_random:
            warn(
                "This rank's last batch repeats samples, so that all ranks take the same steps. "
                "To count each sample once in a metric, write `for batch, info in "
                "loader.with_info()` and keep the rows where `info.valid` is true."
            )
