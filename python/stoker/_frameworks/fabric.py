"""Makes Fabric's `setup_dataloaders` take stoker.DataLoader."""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from stoker._frameworks.share import Share
from stoker._loader.iterator import BatchInfo
from stoker._loader.loader import DataLoader
from stoker._order.ranks import Adoption


class FabricLoader(Share):
    """This rank's share of a loader. As with Fabric's own wrapper, every pass is a new epoch."""

    def __init__(self, loader: DataLoader, adoption: Adoption | None, device: Any) -> None:
        super().__init__(
            loader, adoption, None if device is None or device.type == "cpu" else device
        )
        self.device = loader.device or device
        self._latest_epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
        self._latest_epoch = None

    def state_dict(self) -> dict[str, Any]:
        return self._state_at(None)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restore(state_dict)
        self._latest_epoch = None

    def with_info(self) -> Iterator[tuple[Any, BatchInfo]]:
        epoch = self._next_start()[0]
        if epoch == self._latest_epoch:
            epoch += 1
            self.loader.set_epoch(epoch)
        self._latest_epoch = epoch
        yield from super().with_info()


def adapt(package: ModuleType) -> None:
    fabric_class = package.Fabric
    stock = fabric_class.setup_dataloaders

    @functools.wraps(stock)
    def setup_dataloaders(fabric: Any, *loaders: Any, **options: Any) -> Any:
        if not any(isinstance(loader, DataLoader) for loader in loaders):
            return stock(fabric, *loaders, **options)
        fabric._validate_launched()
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
    ranks = getattr(fabric.strategy, "distributed_sampler_kwargs", None)
    adoption = None
    if use_distributed_sampler and ranks is not None:
        adoption = Adoption((ranks["rank"], ranks["num_replicas"]), interleaves=True)
    return FabricLoader(loader, adoption, fabric.device if move_to_device else None)
