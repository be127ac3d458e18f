"""The samplers that a loader shows to scripts and frameworks."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stoker._order.sampler_requests import next_inner_epoch

if TYPE_CHECKING:
    from stoker._loader.loader import DataLoader


class _View:
    """Stands where torch's loader has a sampler of its own. Iterating it moves no position.

    It keeps the order that the loader had when it was made, so a script may wrap it in another
    sampler and give that to the loader.
    """

    def __init__(self, loader: "DataLoader", sampler: Any) -> None:
        self._loader, self._sampler = loader, sampler
        self._batching = loader.batch_size, loader.drop_last, loader.shuffle
        # The epoch of the loader's next pass when this was last iterated, and how often it was.
        self._shown: tuple[int | None, int] = None, 0

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)
        self._shown = None, 0

    def _twin(self) -> "DataLoader":
        twin = self._loader._twin()
        twin._sampler, twin._batch_sampler = self._sampler, None
        twin.batch_size, twin.drop_last, twin.shuffle = self._batching
        return twin

    def _batches(self) -> Iterator[list[Any]]:
        """The loader's next pass, and another epoch each time that it is asked again."""
        twin, inner_epoch = self._twin(), next_inner_epoch()
        if inner_epoch is not None and self._sampler is not None:
            return _batched(self._sampler, twin.batch_size or 1, twin.drop_last)
        if inner_epoch is not None:
            twin._adoption = None
            twin._restart_at(inner_epoch)
        else:
            epoch = twin._next_epoch()
            repeats = self._shown[1] if self._shown[0] == epoch else 0
            self._shown = epoch, repeats + 1
            if repeats:
                twin._restart_at(epoch + repeats)
        return twin._next_indices()


class SamplerView(_View):
    """This rank's indices in the next pass."""

    def __init__(self, loader: "DataLoader") -> None:
        super().__init__(loader, None)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._batches())

    def __len__(self) -> int:
        order = self._twin()._order()
        ranks = order.shard[1] if order.shard else 1
        return (order.size + ranks - 1) // ranks


class BatchSamplerView(_View):
    """This rank's batches of indices in the next pass."""

    def __init__(self, loader: "DataLoader") -> None:
        super().__init__(loader, loader._sampler)
        self.sampler, self.batch_size = loader.sampler, loader.batch_size
        self.drop_last = loader.drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return self._batches()

    def __len__(self) -> int:
        return len(self._twin()._order())


def given(sampler: Any, loader: "DataLoader") -> Any:
    """What the user has passed or assigned, or None for a view of the same loader."""
    return None if isinstance(sampler, _View) and sampler._loader is loader else sampler


def _batched(sampler: Any, size: int, drop_last: bool) -> Iterator[list[Any]]:
    indices = iter(sampler)
    while (batch := list(itertools.islice(indices, size))) and not (
        drop_last and len(batch) < size
    ):
        yield batch
