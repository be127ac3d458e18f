"""The loaders that Lightning's loops iterate: one class for each kind of loop."""

import copy
import importlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data import SequentialSampler

from stoker._base.arguments import warn
from stoker._base.types import Batch, Index
from stoker._data.sources import is_iterable
from stoker._frameworks.share import WHOLE, IndexBatches, Share
from stoker._loader.info import BatchInfo
from stoker._loader.loader import DataLoader, view_of
from stoker._order.progress import Cursor
from stoker._order.ranks import Ranks
from stoker._order.seed_sources import Seed
from stoker._order.state import State

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class LightningLoader(Share):
    info: BatchInfo | None = None
    """About the latest batch."""

    _pads = True
    _trains = False

    def __init__(self, loader: DataLoader, trainer: Any, package: str, slot: int) -> None:
        """`slot` is its place among the Stoker loaders of its loop."""
        self._trainer = trainer
        self._fitting = trainer.state.fn == "fit"
        self._overfits = self._fitting and trainer.overfit_batches > 0
        if self._overfits and not is_iterable(loader.dataset):
            loader = _unshuffled(loader)
        ranks, connector = WHOLE, trainer._accelerator_connector  # noqa: SLF001
        if connector.use_distributed_sampler and connector.is_distributed:
            place = trainer.distributed_sampler_kwargs
            # Lightning's sampler shuffles whatever loader it trains on.
            ranks = Ranks(
                place["rank"],
                place["num_replicas"],
                pad=self._pads,
                as_sampler=not (self._trains and self._overfits),
                shuffle=self._trains and not self._overfits,
            )
        super().__init__(loader, ranks)
        if connector.is_distributed and not self._trains:
            # Lightning seeds again as it starts the ranks, which is no wish of the script's.
            self.view.progress.seeds.forget_seeding(self.view.order())
        # Outside fit Lightning sets the same epoch each time, which would repeat augmentations.
        self._first_epoch = None if self._fitting else self.view.next_start().epoch

    @property
    def sampler(self) -> Any:
        """With any other class here, overfit_batches would try to rebuild the loader."""
        return SequentialSampler(self.loader.dataset) if self._overfits else self.loader.sampler

    def with_info(self) -> Iterator[tuple[Batch, BatchInfo]]:
        if self._first_epoch is not None:
            self.loader.set_epoch(self._first_epoch)
        for batch, self.info in super().with_info():
            yield batch, self.info


class EvaluationLoader(LightningLoader):
    def __iter__(self) -> Iterator[Batch]:
        for batch, info in self.with_info():
            if info.padded and not self.view.runtime.has_warned_of_padding:
                self.view.runtime.has_warned_of_padding = True
                warn(
                    "This rank's last batch repeats samples, so that all ranks take the same "
                    "steps. To count each sample once in a metric, keep the rows where "
                    "`self.trainer.val_dataloaders.info.valid` (or test_dataloaders') is true."
                )
            yield batch


class PredictionLoader(LightningLoader):
    _pads = False

    def __init__(self, loader: DataLoader, trainer: "Trainer", package: str, slot: int) -> None:
        super().__init__(loader, trainer, package, slot)
        if loader.batch_sampler is not None:
            # Only in an object of this class does BasePredictionWriter look for the indices.
            overrides = importlib.import_module(f"{package}.overrides.distributed")
            self.batch_sampler = overrides._IndexBatchSamplerWrapper(IndexBatches(self))  # noqa: SLF001

    def __iter__(self) -> Iterator[Batch]:
        seen: list[list[Index]] = []
        if self.batch_sampler is not None:
            self.batch_sampler.seen_batch_indices = seen
        for batch, info in self.with_info():
            if info.indices is not None:
                plain = isinstance(info.indices, list)
                seen.append(info.indices if plain else info.indices.tolist())
            yield batch


@dataclass
class Track:
    """What outlives a training loader that Lightning reloads."""

    saved: dict[str, Any] | None = None
    """A checkpoint's entry, until training starts."""
    latest: "TrainingLoader | dict[str, Any] | None" = None
    """The loader that has delivered last, or the entry that training started from."""
    seed: Seed | None = None
    pillow: int = 0
    """That of the checkpoint, if there was one."""
    shift: int = 0
    """The loader's epoch minus Lightning's, which also counts an epoch that max_steps has cut."""


def is_entry(state: object) -> bool:
    return isinstance(state, dict) and "stoker" in state


class TrainingLoader(LightningLoader):
    """Takes its epoch from the Trainer's progress, so that nobody else's passes move it."""

    _trains = True

    def __init__(self, loader: DataLoader, trainer: Any, package: str, slot: int) -> None:
        super().__init__(loader, trainer, package, slot)
        self._track: Track = trainer.stoker_tracks[slot]
        # For one epoch of Lightning's: where to resume, or where to go on once it is used up.
        self._resume: tuple[int, dict[str, Any]] | None = None
        self._cycle: tuple[int, int] | None = None
        # After Lightning's last two batches: the epoch that it began with, and the position.
        self._marks: deque[tuple[int, Cursor]] = deque(maxlen=2)
        self._leader: object | None = None

        self._take_seed()

    def state_dict(self) -> dict[str, Any]:
        latest = self if self._track.latest is None else self._track.latest
        return latest if isinstance(latest, dict) else latest.entry()

    def entry(self) -> dict[str, Any]:
        """What a checkpoint holds of this loader."""
        if not self._marks:
            return {"stoker": self.state_at(None), "first_epoch": None}
        read_ahead = getattr(self._trainer.fit_loop._data_fetcher, "batches", ())  # noqa: SLF001
        first_epoch, cursor = self._marks[0 if read_ahead else -1]
        return {"stoker": self.state_at(cursor), "first_epoch": first_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if is_entry(state_dict):
            self._track.saved = state_dict

    def start_training(self, alone: bool) -> None:
        """Lightning has restored its progress, and knows whether it goes on inside an epoch."""
        loop, track = self._trainer.fit_loop, self._track
        progress, epoch = loop.epoch_loop.batch_progress, self._epoch()
        saved_on_last_batch = progress.is_last_batch and (
            progress.current.completed < progress.current.ready
        )
        inside = loop.restarting and progress.current.ready > 0 and not saved_on_last_batch
        entry, track.saved = track.saved, None
        if entry is None:
            if inside and not progress.is_last_batch and track.latest is None:
                warn(
                    "The checkpoint was saved inside an epoch and holds no position of this "
                    "loader, so the rest of that epoch takes its batches from the epoch's start."
                )
            return

        state = entry["stoker"]
        saved = State.from_dict(state)
        track.seed, track.pillow = saved.seed, saved.pillow
        self._take_seed()
        track.latest, track.shift = entry, 0
        self._resume = self._cycle = None
        if entry["first_epoch"] is None:
            return
        track.shift = entry["first_epoch"] + (0 if inside else 1) - epoch
        if inside:
            self._resume = epoch, state
            if alone and not progress.is_last_batch:
                self._recount(state, progress.current)

    def with_info(self) -> Iterator[tuple[Batch, BatchInfo]]:
        progress = self._trainer.fit_loop.epoch_loop.batch_progress
        if self._leader is not None and progress.current.ready > 0:
            # Lightning's own pass is under way, and this one is a callback's.
            yield from Share.with_info(self)
            return

        self._leader = token = object()
        epoch, steps, empty = self._epoch(), progress.total.ready, True
        own_epoch, progress_of_loader = self._choose_start(epoch), self.view.progress
        try:
            for delivery in super().with_info():
                self._marks.append((epoch + self._track.shift, progress_of_loader.cursor))
                self._track.latest, empty = self, False
                yield delivery
            if empty or progress.total.ready > steps:
                self._cycle = epoch, own_epoch + 1
        finally:
            if self._leader is token:
                self._leader = None

    def _take_seed(self) -> None:
        """All ranks, and all loaders that Lightning reloads into this slot, share one seed."""
        view, track = self.view, self._track
        seeds, order = view.progress.seeds, view.order()
        view.progress.follow_pillow(track.pillow)
        if seeds.argument is not None:
            return
        if track.seed is None:
            own = seeds.for_new_run(order)
            is_common = order.world_size > 1 or (order.may_vary and self._trainer.world_size > 1)
            track.seed = self._trainer.strategy.broadcast(own) if is_common else own
        seeds.give(track.seed, order)

    def _epoch(self) -> int:
        epoch: int = self._trainer.fit_loop.epoch_progress.current.processed
        return epoch

    def _choose_start(self, epoch: int) -> int:
        own_epoch = epoch + self._track.shift
        if self._cycle is not None and self._cycle[0] == epoch:
            own_epoch = self._cycle[1]
        elif self._resume is not None and self._resume[0] == epoch:
            self.face.load_state_dict(self._resume[1])
            own_epoch = self._resume[1]["epoch"]
        self.loader.set_epoch(own_epoch)
        return own_epoch

    def _recount(self, state: dict[str, Any], progress: Any) -> None:
        """Lightning ends an epoch by counting batches, whose size may have changed since."""
        left = self.view.order().batches_left(state["delivered"])
        if left is not None and self._trainer.num_training_batches == len(self):
            change = len(self) - left - progress.ready
            for name in ("ready", "started", "processed", "completed"):
                setattr(progress, name, getattr(progress, name) + change)


def _unshuffled(loader: DataLoader) -> DataLoader:
    order = view_of(loader.for_ranks(WHOLE)).options().undivided_order()
    if order.foreign_batches or not order.is_random:
        return loader
    loader = copy.copy(loader)
    loader.shuffle, loader.sampler, loader.batch_sampler = False, None, None
    if loader.batch_size is None and order.batch_size > 1:
        loader.batch_size, loader.drop_last = order.batch_size, order.drop_last
    return loader
