"""What can be done with a loader, for one choice of ranks."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from stoker import _core
from stoker._base.arguments import count
from stoker._base.types import Index
from stoker._data.sources import is_iterable
from stoker._loader.deferred_report import DeferredReport
from stoker._loader.explain import explanation, write_preview
from stoker._loader.iterator import Batches, Manner, Parts
from stoker._loader.stats import LoaderStats, Monitor
from stoker._order.order import Order
from stoker._order.progress import Cursor
from stoker._order.seed_sources import is_just_seeded
from stoker._order.state import State


class RankView:
    """What a DataLoader's methods and the frameworks' adapters work on, for one face of a loader.

    It reads the loader's attributes at each call.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.options = parts.read_options
        self.progress, self.runtime = parts.progress, parts.runtime

    def __len__(self) -> int:
        options = self.options()
        if is_iterable(options.dataset):
            return len(Order(len(options.dataset), options.batch_size or 1, options.drop_last))
        return len(options.order())

    def batches(self, manner: Manner) -> Batches:
        """The pass begins at its first batch, but seeding is meant for the iterator made next."""
        if self.progress.seeds.argument is None and is_just_seeded(self.options().unsized_order()):
            self.progress.notice_seeding(self.order())
        return Batches(self._parts, manner)

    def order(self) -> Order:
        return self.options().order()

    def next_start(self) -> Cursor:
        """Where a pass would begin now."""
        return self.progress.next_start(self.order())

    def next_indices(self) -> Iterator[list[Index]]:
        """The next pass's batches of indices. The position stays."""
        order = self.order()
        return self.progress.copy(order.sampler).indices(order)

    def set_epoch(self, epoch: int) -> None:
        sampler = self.options().outer_sampler
        self.progress.set_epoch(count("epoch", epoch, most=2**63 - 1), sampler)

    def state_dict(self) -> dict[str, Any]:
        options, progress = self.options(), self.progress
        order = options.order()
        dataset = self.runtime.identify(options, progress, anew=progress.cursor.delivered == 0)
        return progress.state(order, dataset, self.runtime.describe(order)).to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved, options = State.from_dict(state_dict), self.options()
        dataset = self.runtime.identify(options, self.progress, anew=True)
        self.progress.restore(saved, options.order(), dataset)

    def explain(self) -> str:
        options = self.options()
        order = None if is_iterable(options.dataset) else options.order()
        source = self.runtime.source(options, self.progress)
        report = (
            self.runtime.monitor(options).deferred if self.runtime.has_run else DeferredReport()
        )
        deferred = list(report.lines(options.defers()))
        return explanation(source, order, options.python_collation(), options.num_workers, deferred)

    def stats(self) -> LoaderStats:
        options = self.options()
        if not self.runtime.has_run:
            return Monitor(replace(options, trace=None)).stats()
        return self.runtime.monitor(options).stats()

    def preview(self, path: str | os.PathLike[str]) -> None:
        options = replace(self.options(), device=None, pin_memory=False, num_workers=0, trace=None)
        progress = self.progress.copy(options.outer_sampler)
        twin = Parts(self._parts.face, lambda: options, progress, self.runtime.for_preview())
        for batch, _ in RankView(twin).batches(Manner(with_info=True)):
            return write_preview(batch, self.runtime.source(options, progress), path)
        raise _core.UsageError("There is nothing to preview: the next pass has no batch.")
