"""Makes Fabric's `setup_dataloaders` take stoker.DataLoader."""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from stoker._base.types import Batch
from stoker._frameworks.share import WHOLE, Share
from stoker._loader.info import BatchInfo
from stoker._loader.loader import DataLoader
from stoker._order.ranks import Ranks


class FabricLoader(Share):
    """This rank's share of a loader. As with Fabric's own wrapper, every pass is a new epoch."""

    def __init__(self, loader: DataLoader, ranks: Ranks, device: torch.device | None) -> None:
        super().__init__(loader, ranks, device)
        self.device = loader.device or device

    def state_dict(self) -> dict[str, Any]:
        return self.face.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.face.load_state_dict(state_dict)

    def with_info(self) -> Iterator[tuple[Batch, BatchInfo]]:
        for number, delivery in enumerate(super().with_info()):
            if number == 0:
                self.view.progress.count_latest_pass()
            yield delivery


def adapt(package: ModuleType) -> None:
    fabric_class = package.Fabric
    stock = fabric_class.setup_dataloaders

    @functools.wraps(stock)
    def setup_dataloaders(fabric: Any, *loaders: Any, **options: Any) -> Any:
        if not any(isinstance(loader, DataLoader) for loader in loaders):
            return stock(fabric, *loaders, **options)
        fabric._validate_launched()  # noqa: SLF001
        ready = [
            (_set_up if isinstance(loader, DataLoader) else stock)(fabric, loader, **options)
            for loader in loaders
        ]
        return ready[0] if len(ready) == 1 else ready

    fabric_class.setup_dataloaders = setup_dataloaders


def _set_up(
    fabric: Any,
    loader: DataLoader,
    use_distributed_sampler: bool = True,
    move_to_device: bool = True,
) -> FabricLoader:
    place = getattr(fabric.strategy, "distributed_sampler_kwargs", None)
    ranks = WHOLE
    if use_distributed_sampler and place is not None:
        ranks = Ranks(place["rank"], place["num_replicas"], as_sampler=True)
    return FabricLoader(loader, ranks, fabric.device if move_to_device else None)
