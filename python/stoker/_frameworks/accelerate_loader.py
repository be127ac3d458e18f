"""What `Accelerator.prepare` makes of a loader."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from accelerate.state import GradientState

from stoker._base.types import Batch
from stoker._data.sources import is_iterable
from stoker._frameworks.share import IndexBatches, Share
from stoker._loader.info import BatchInfo
from stoker._loader.iterator import Manner
from stoker._loader.loader import DataLoader
from stoker._order.progress import Cursor
from stoker._order.ranks import Ranks


@dataclass
class _History:
    """Shared by a prepared loader and those that skip its first batches."""

    live_passes: int = 0
    # After the latest batch, while its pass is under way or was left early.
    cursor: Cursor | None = None
    # Whether `backward` has run during that pass, and whether at any time.
    trained_here: bool = False
    trained_anywhere: bool = False


class PreparedLoader(Share, torch.utils.data.DataLoader[Any]):  # type: ignore[misc]
    """This rank's share of `loader`, with the attributes of Accelerate's prepared loaders.

    Torch's class is a base only because Accelerate and DeepSpeed recognize loaders by it.
    """

    _is_accelerate_prepared = True
    # Makes save_state and load_state cover it.
    use_stateful_dataloader = True

    # What `accumulate` and `gather_for_metrics` read during a pass.
    end_of_dataloader = False
    remainder = -1

    def __init__(self, loader: DataLoader, ranks: Ranks, device: torch.device | None) -> None:
        Share.__init__(self, loader, ranks, device)
        self.device = loader.device or device
        self.prefetch_factor = loader.prefetch_factor if loader.num_workers > 0 else None
        self._history = _History()
        self._skip: int | None = None

    @property
    def batch_sampler(self) -> "_BatchSampler":  # type: ignore[override]
        return _BatchSampler(self)

    @property
    def total_batch_size(self) -> int | None:
        order = self.view.order()
        size = (
            getattr(order.foreign, "batch_size", None)
            if order.foreign_batches
            else order.batch_size
        )
        return None if size is None else size * order.world_size

    @property
    def total_dataset_length(self) -> int:
        return len(self.loader.dataset)

    def get_sampler(self) -> Any:
        return self.loader.sampler

    def set_epoch(self, epoch: int) -> None:
        self._history.cursor = None
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        history = self._history
        evaluation_was_cut = (
            history.cursor is not None
            and history.live_passes == 0
            and history.trained_anywhere
            and not history.trained_here
        )
        return self.state_at(self.view.next_start() if evaluation_was_cut else history.cursor)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.face.load_state_dict(state_dict)
        self._history.cursor = None

    def __len__(self) -> int:
        return max(0, len(self.view) - (self._skip or 0))

    def with_info(self) -> Iterator[tuple[Batch, BatchInfo]]:
        if not self._choose_start():
            return
        history, gradients = self._history, GradientState()
        # Otherwise the gathered rows are not this loader's global batch.
        trims = self.view.order().shard is not None or not self.ranks.divides
        whole = self.total_batch_size

        self.end_of_dataloader, self.remainder = False, -1
        gradients._add_dataloader(self)  # noqa: SLF001
        history.live_passes += 1
        history.trained_here = False
        try:
            for batch, info, history.cursor in self._deliveries():
                self.end_of_dataloader = info.last
                if info.last and trims and info.global_valid is not None:
                    self.remainder = 0 if info.global_valid == whole else info.global_valid
                yield batch, info
            history.cursor = None
        finally:
            history.live_passes -= 1
            gradients._remove_dataloader(self)  # noqa: SLF001

    def note_training(self) -> None:
        """A pass that trains is no peek by one rank, so it counts even if it is left early."""
        history = self._history
        history.trained_anywhere = True
        if history.live_passes > 0 and not history.trained_here:
            history.trained_here = True
            self.view.progress.count_latest_pass()

    def skipping(self, batches: int) -> "PreparedLoader":
        twin = copy.copy(self)
        vars(twin).update(_skip=(self._skip or 0) + batches)
        return twin

    def _deliveries(self) -> Iterator[tuple[Batch, BatchInfo, Cursor]]:
        """Each batch with the position after it. Accelerate would ignore a subclass's __iter__."""
        view = self.view
        # As Accelerate's own loaders do, it looks a batch ahead to learn which is the last.
        is_plain = type(self.loader).with_info is DataLoader.with_info
        ahead = Manner(with_info=True, least_lead=1)
        batches = view.batches(ahead) if is_plain else self.face.with_info()
        deliveries = ((batch, info, view.progress.cursor) for batch, info in batches)
        if not is_iterable(self.loader.dataset):
            yield from deliveries
            return
        for delivery, following in itertools.pairwise(itertools.chain(deliveries, [None])):
            if delivery is not None:
                batch, info, cursor = delivery
                yield batch, replace(info, last=following is None), cursor

    def _choose_start(self) -> bool:
        """False if the pass would skip all its batches."""
        view = self.view
        order, epoch = view.order(), view.next_start().epoch
        if self._skip is not None:
            delivered = self._skip * (
                1 if order.foreign is not None else self.total_batch_size or 1
            )
            if self._skip and order.batches_left(delivered) == 0:
                return False
            view.progress.seek(Cursor(epoch, delivered), order.sampler)

        # Accelerate tells the sampler and the dataset the epoch.
        view.progress.tell_sampler(epoch, order.sampler)
        if hasattr(self.loader.dataset, "set_epoch"):
            self.loader.dataset.set_epoch(epoch)
        return True


class _BatchSampler(IndexBatches):
    """What scripts and Accelerate read from a prepared loader's batch sampler."""

    def __init__(self, prepared: PreparedLoader) -> None:
        super().__init__(prepared)
        self.sampler, self.set_epoch = prepared.loader.sampler, prepared.set_epoch
        self.batch_size, self.drop_last = prepared.loader.batch_size, prepared.loader.drop_last

    @property
    def even_batches(self) -> bool:
        """`join_uneven_inputs` changes it for a while."""
        return self._share.ranks.pad

    @even_batches.setter
    def even_batches(self, even: bool) -> None:
        self._share.ranks = replace(self._share.ranks, pad=even)
