"""Accelerate's Accelerator, with a `prepare` that knows stoker.DataLoader."""

from typing import Any

import accelerate
import torch
from accelerate import DistributedType
from accelerate.data_loader import prepare_data_loader

from stoker._accelerate_loader import PreparedLoader
from stoker._arguments import count, warn
from stoker._core import UsageError
from stoker._loader import DataLoader
from stoker._sharding import Adoption, Shard
from stoker._sources import is_iterable

__all__ = ["Accelerator", "PreparedLoader", "skip_first_batches"]


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """Everything that is not a stoker.DataLoader goes to Accelerate's own class unchanged."""

    def prepare(self, *args: Any, device_placement: Any = None) -> Any:
        places = dict(enumerate(device_placement or ()))
        converted = (self._convert(value, places.get(i)) for i, value in enumerate(args))
        return super().prepare(*converted, device_placement=device_placement)

    def prepare_data_loader(
        self, data_loader: Any, device_placement: Any = None, slice_fn_for_dispatch: Any = None
    ) -> Any:
        converted = self._convert(data_loader, device_placement)
        return super().prepare_data_loader(converted, device_placement, slice_fn_for_dispatch)

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        return skip_first_batches(dataloader, num_batches)

    def backward(self, loss: Any, **kwargs: Any) -> None:
        for loader in self._dataloaders:
            if isinstance(loader, PreparedLoader):
                loader._note_training()
        super().backward(loss, **kwargs)

    def _convert(self, loader: Any, device_placement: bool | None) -> Any:
        if not isinstance(loader, DataLoader):
            return loader
        if self.distributed_type in (DistributedType.MEGATRON_LM, DistributedType.XLA):
            raise UsageError(
                f"Under {self.distributed_type.value}, Accelerate rebuilds its loaders. Use "
                "torch's DataLoader, or give Stoker's its rank and world_size and leave it out "
                "of prepare()."
            )
        shard = self._data_parallel_shard()
        if is_iterable(loader.dataset) and shard[1] > 1 and loader._sharding.distributed is None:
            warn(
                "Accelerate divides an iterable dataset itself, so torch's DataLoader runs this "
                "one. If the dataset gives each rank its own samples, pass distributed=False."
            )
            return _torch_loader(loader)

        seed = self.dataloader_config.data_seed
        if seed is not None and loader._seed_argument is None:
            loader._seed_argument, loader._seeds = seed % 2**64, {}
        adoption = Adoption(shard, self.even_batches, self.split_batches) if shard[1] > 1 else None
        placed = self.device_placement if device_placement is None else device_placement
        prepared = PreparedLoader(loader, adoption, self.device if placed else None)
        if adoption is not None and not is_iterable(loader.dataset):
            with prepared._sharded():
                loader._order()  # Refuses a batch size that cannot be split.
        return prepared

    def _data_parallel_shard(self) -> Shard:
        """Ranks that split one model get the same batches. Accelerate shows which, on a dummy."""
        dummy = prepare_data_loader(
            torch.utils.data.DataLoader([0]),  # type: ignore[arg-type]
            num_processes=self.num_processes,
            process_index=self.process_index,
            torch_device_mesh=self._prepare_device_mesh(),
        )
        batches = dummy.batch_sampler
        return getattr(batches, "process_index", 0), getattr(batches, "num_processes", 1)


def skip_first_batches(dataloader: Any, num_batches: int = 0) -> Any:
    """A loader whose passes start at that batch of their epoch, also after `load_state`."""
    if isinstance(dataloader, DataLoader):
        dataloader = PreparedLoader(dataloader, adoption=None, device=None)
    if isinstance(dataloader, PreparedLoader):
        return dataloader._skipping(count("num_batches", num_batches))
    return accelerate.skip_first_batches(dataloader, num_batches)


def _torch_loader(loader: DataLoader) -> Any:
    names = ["batch_size", "collate_fn", "drop_last", "num_workers", "pin_memory"]
    if loader.num_workers > 0:
        names += ["multiprocessing_context", "persistent_workers", "prefetch_factor"]
        names += ["timeout", "worker_init_fn"]
    return torch.utils.data.DataLoader(loader.dataset, **{n: getattr(loader, n) for n in names})
