"""The samplers that a loader shows to scripts and frameworks, and the epoch that they set."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stoker._core import UsageError
from stoker._order import nested_samplers

if TYPE_CHECKING:
    from stoker._loader import DataLoader


class _View:
    """Stands where torch's loader has a sampler of its own. Iterating it moves no position."""

    def __init__(self, loader: "DataLoader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)


class SamplerView(_View):
    """This rank's indices in the next pass."""

    def __iter__(self) -> Iterator[Any]:
        return (index for batch in BatchSamplerView(self._loader) for index in batch)

    def __len__(self) -> int:
        order = self._loader._order()
        ranks = order.shard[1] if order.shard else 1
        return (len(self._loader.dataset) + ranks - 1) // ranks


class BatchSamplerView(_View):
    """This rank's batches of indices in the next pass."""

    def __init__(self, loader: "DataLoader") -> None:
        super().__init__(loader)
        self.sampler, self.batch_size = loader.sampler, loader.batch_size
        self.drop_last = loader.drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        for indices, *_ in self._loader._next_requests():
            yield indices if isinstance(indices, list) else indices.tolist()

    def __len__(self) -> int:
        return len(self._loader)


def given(sampler: Any, loader: "DataLoader") -> Any:
    """What the user has passed or assigned, or None for a view of the same loader."""
    if isinstance(sampler, _View) and sampler._loader is loader:
        return None
    if any(isinstance(inner, _View) for inner in nested_samplers(sampler)):
        raise UsageError(
            "The sampler or batch_sampler that a stoker.DataLoader shows is a view of its next "
            "pass, so it cannot drive a loader: each epoch would be the same. Pass shuffle and "
            "batch_size, or a sampler of torch's."
        )
    return sampler


class _Seen(int):
    """An epoch that the loader has read. `set_epoch` replaces it, even with the same number."""

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


class EpochWatch:
    """Keeps a loader's epoch and that of the user's sampler equal, whichever of them is set."""

    def __init__(self) -> None:
        self._sampler: Any = None
        self._seen: int | None = None

    def news(self, sampler: Any) -> int | None:
        """The epoch that `sampler.set_epoch` has chosen since the last call, if any."""
        keeper = _keeper(sampler)
        if keeper is None or keeper.epoch is self._seen:
            return None
        # A new sampler is at epoch 0 without anybody's choice.
        chosen = keeper is self._sampler or keeper.epoch != 0
        self.accept(sampler)
        return int(keeper.epoch) if chosen else None

    def accept(self, sampler: Any) -> None:
        """Takes the sampler's present epoch as known."""
        self._sampler = _keeper(sampler)
        if self._sampler is not None:
            # Another loader on the same sampler may have marked it already.
            if not isinstance(self._sampler.epoch, _Seen):
                self._sampler.epoch = _Seen(self._sampler.epoch)
            self._seen = self._sampler.epoch

    def tell(self, sampler: Any, epoch: int, chosen: bool) -> None:
        """A sampler that hides its epoch may have been set by the user, so only a choice counts."""
        setter = next((s for s in nested_samplers(sampler) if hasattr(s, "set_epoch")), None)
        if setter is not None and (chosen or _keeper(sampler) is not None):
            setter.set_epoch(epoch)
            self.accept(sampler)


def _keeper(sampler: Any) -> Any:
    for inner in nested_samplers(sampler):
        epoch: Any = getattr(inner, "__dict__", {}).get("epoch")
        if hasattr(epoch, "share_memory_") and epoch.is_shared():
            continue  # Other processes read that very tensor, so it cannot be replaced.
        if hasattr(epoch, "__index__") and hasattr(inner, "set_epoch"):
            return inner
    return None
