"""What `Accelerator.prepare` makes of a loader."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from accelerate.state import GradientState

from stoker._data.sources import is_iterable
from stoker._frameworks.share import Cursor, Share
from stoker._loader.iterator import BatchInfo
from stoker._loader.loader import DataLoader
from stoker._order.ranks import Adoption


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

    # As Accelerate's own loaders do, it looks a batch ahead to learn which is the last.
    _least_lead = 1
    # Accelerate would rebuild a subclass as a plain loader.
    _keeps_subclass = False

    # What `accumulate` and `gather_for_metrics` read during a pass.
    end_of_dataloader = False
    remainder = -1

    def __init__(self, loader: DataLoader, adoption: Adoption | None, device: Any) -> None:
        on_cpu = device is not None and device.type == "cpu"
        Share.__init__(self, loader, adoption, None if on_cpu else device)
        self.device = loader.device or device
        self.prefetch_factor = loader.prefetch_factor if loader.num_workers > 0 else None
        self._history = _History()
        self._skip: int | None = None

    @property
    def batch_sampler(self) -> Any:  # type: ignore[override]
        return _BatchSampler(self)

    @property
    def total_batch_size(self) -> int | None:
        with self._sharded():
            order = self.loader._order()
        ranks = (order.shard or order.share or (0, 1))[1]
        size = getattr(order.foreign, "batch_size", None) if order.foreign_batches else None
        size = size if order.foreign_batches else order.batch_size
        return None if size is None else size * ranks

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
        return self._state_at(self._next_start() if evaluation_was_cut else history.cursor)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restore(state_dict)
        self._history.cursor = None

    def __len__(self) -> int:
        return max(0, Share.__len__(self) - (self._skip or 0))

    def with_info(self) -> Iterator[tuple[Any, BatchInfo]]:
        if not self._choose_start():
            return
        history, gradients = self._history, GradientState()
        with self._sharded():
            order = self.loader._order()
        # Otherwise the gathered rows are not this loader's global batch.
        trims = order.shard is not None or self._adoption is None
        whole = self.total_batch_size

        self.end_of_dataloader, self.remainder = False, -1
        gradients._add_dataloader(self)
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
            gradients._remove_dataloader(self)

    def _deliveries(self) -> Iterator[tuple[Any, BatchInfo, Cursor]]:
        """Each batch with the position after it."""
        deliveries = ((*pair, self.loader._position.current()) for pair in super().with_info())
        if not is_iterable(self.loader.dataset):
            yield from deliveries
            return
        # Only the next batch tells whether one is the last.
        for delivery, following in itertools.pairwise(itertools.chain(deliveries, [None])):
            if delivery is not None:
                batch, info, cursor = delivery
                yield batch, replace(info, last=following is None), cursor

    def _choose_start(self) -> bool:
        """False if the pass would skip all its batches."""
        loader, history = self.loader, self._history
        epoch, _ = self._next_start()
        # A pass that trained was no peek by one rank, so it counts even if it was left early.
        if history.trained_here and history.cursor is not None and history.cursor[0] == epoch:
            epoch += 1
            loader.set_epoch(epoch)
        if self._skip:
            with self._sharded():
                order = loader._order()
            span = 1 if order.foreign is not None else self.total_batch_size or 1
            delivered = self._skip * span
            if self._batches_left(delivered) == 0:
                return False
            # The skipped batches are of this global size, whatever an earlier pass has used.
            self._restore(self._state_at((epoch, delivered)) | {"slots": 0})
        elif self._skip == 0:
            self._restore(self._state_at((epoch, 0)))

        # Accelerate tells the sampler and the dataset the epoch.
        loader._epoch_watch.tell(loader._outer_sampler(), epoch, chosen=True)
        if hasattr(loader.dataset, "set_epoch"):
            loader.dataset.set_epoch(epoch)
        return True

    def _note_training(self) -> None:
        self._history.trained_anywhere = True
        self._history.trained_here |= self._history.live_passes > 0

    def _skipping(self, batches: int) -> "PreparedLoader":
        twin = copy.copy(self)
        twin._skip = (self._skip or 0) + batches
        return twin


class _BatchSampler:
    """What scripts and Accelerate read from a prepared loader's batch sampler."""

    def __init__(self, prepared: PreparedLoader) -> None:
        self._prepared = prepared
        self.sampler, self.set_epoch = prepared.loader.sampler, prepared.set_epoch
        self.batch_size, self.drop_last = prepared.loader.batch_size, prepared.loader.drop_last

    @property
    def even_batches(self) -> bool:
        """`join_uneven_inputs` changes it for a while."""
        return self._prepared._adoption is None or self._prepared._adoption.pad

    @even_batches.setter
    def even_batches(self, even: bool) -> None:
        if self._prepared._adoption is not None:
            self._prepared._adoption = replace(self._prepared._adoption, pad=even)

    def __len__(self) -> int:
        return len(self._prepared)

    def __iter__(self) -> Iterator[list[Any]]:
        return self._prepared._next_indices()
