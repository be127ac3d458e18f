"""Makes Accelerate take stoker.DataLoader. Everything else goes to its own code unchanged."""

import functools
import sys
from types import ModuleType
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from accelerate.data_loader import prepare_data_loader
from accelerate.data_loader import skip_first_batches as _stock_skip_first_batches

from stoker._base.arguments import count, warn
from stoker._core import UsageError
from stoker._data.sources import is_iterable
from stoker._frameworks.accelerate_loader import PreparedLoader
from stoker._frameworks.share import WHOLE
from stoker._loader.loader import DataLoader, view_of
from stoker._order.ranks import Ranks, Shard


def adapt(accelerate: ModuleType) -> None:
    kind = accelerate.Accelerator
    stock_prepare, stock_prepare_loader = kind.prepare, kind.prepare_data_loader
    stock_backward = kind.backward

    @functools.wraps(stock_prepare)
    def prepare(self: Accelerator, *args: object, device_placement: Any = None) -> Any:
        places = dict(enumerate(device_placement or ()))
        converted = (_convert(self, value, places.get(i)) for i, value in enumerate(args))
        return stock_prepare(self, *converted, device_placement=device_placement)

    @functools.wraps(stock_prepare_loader)
    def prepare_loader(
        self: Accelerator,
        data_loader: Any,
        device_placement: Any = None,
        *args: object,
        **kwargs: object,
    ) -> Any:
        converted = _convert(self, data_loader, device_placement)
        return stock_prepare_loader(self, converted, device_placement, *args, **kwargs)

    @functools.wraps(stock_backward)
    def backward(self: Accelerator, *args: object, **kwargs: object) -> Any:
        for loader in self._dataloaders:
            if isinstance(loader, PreparedLoader):
                loader.note_training()
        return stock_backward(self, *args, **kwargs)

    kind.prepare, kind.prepare_data_loader, kind.backward = prepare, prepare_loader, backward
    # Scripts and transformers import this function by its name.
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        if names.get("skip_first_batches") is _stock_skip_first_batches:
            names["skip_first_batches"] = skip_first_batches


def skip_first_batches(dataloader: object, num_batches: int = 0) -> Any:
    """A loader whose passes start at that batch of their epoch, also after `load_state`."""
    if isinstance(dataloader, DataLoader):
        dataloader = PreparedLoader(dataloader, WHOLE, device=None)
    if isinstance(dataloader, PreparedLoader):
        return dataloader.skipping(count("num_batches", num_batches))
    return _stock_skip_first_batches(dataloader, num_batches)


def _convert(accelerator: Accelerator, loader: object, device_placement: bool | None) -> Any:
    if not isinstance(loader, DataLoader):
        return loader
    if accelerator.distributed_type in (DistributedType.MEGATRON_LM, DistributedType.XLA):
        raise UsageError(
            f"Under {accelerator.distributed_type.value}, Accelerate rebuilds its loaders. Use "
            "torch's DataLoader, or give Stoker's its rank and world_size and leave it out "
            "of prepare()."
        )
    shard = _data_parallel_shard(accelerator)
    whole = view_of(loader.for_ranks(WHOLE))
    if is_iterable(loader.dataset) and shard.world_size > 1 and not whole.options().ranks.is_chosen:
        warn(
            "Accelerate divides an iterable dataset itself, so torch's DataLoader runs this "
            "one. If the dataset gives each rank its own samples, pass distributed=False."
        )
        return _torch_loader(loader)

    seed = accelerator.dataloader_config.data_seed
    if seed is not None and whole.progress.seeds.argument is None:
        whole.progress.seeds.pin(seed % 2**64)
    ranks = Ranks(
        *shard, pad=accelerator.even_batches, split_batches=accelerator.split_batches, fill=True
    )
    placed = accelerator.device_placement if device_placement is None else device_placement
    device = accelerator.device if placed else None
    return PreparedLoader(loader, ranks if shard.world_size > 1 else WHOLE, device)


def _data_parallel_shard(accelerator: Accelerator) -> Shard:
    """Ranks that split one model get the same batches. Accelerate shows which, on a dummy."""
    dummy = prepare_data_loader(
        torch.utils.data.DataLoader([0]),  # type: ignore[arg-type]
        num_processes=accelerator.num_processes,
        process_index=accelerator.process_index,
        torch_device_mesh=accelerator._prepare_device_mesh(),  # noqa: SLF001
    )
    batches = dummy.batch_sampler
    return Shard(getattr(batches, "process_index", 0), getattr(batches, "num_processes", 1))


def _torch_loader(loader: DataLoader) -> Any:
    names = ["batch_size", "collate_fn", "drop_last", "num_workers", "pin_memory"]
    if loader.num_workers > 0:
        names += ["multiprocessing_context", "persistent_workers", "prefetch_factor"]
        names += ["timeout", "worker_init_fn"]
    return torch.utils.data.DataLoader(loader.dataset, **{n: getattr(loader, n) for n in names})
