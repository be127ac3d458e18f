"""The samplers that a loader shows to scripts and frameworks, where it was given none."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from stoker._base.types import Index, Sampler
from stoker._loader.iterator import Parts
from stoker._loader.options import Options
from stoker._loader.view import RankView
from stoker._order.progress import Cursor
from stoker._order.sampler_requests import next_inner_epoch


class _ShownSampler:
    """Stands where torch's loader has a sampler of its own. Iterating it moves no position.

    It keeps the order that the loader had when it was made, so a script may wrap it in another
    sampler and give that to the loader.
    """

    def __init__(self, parts: Parts, sampler: Sampler | None) -> None:
        self._parts, self._sampler = parts, sampler
        options = parts.read_options()
        self.batch_size, self.drop_last = options.batch_size, options.drop_last
        self._shuffle = options.shuffle
        # The epoch of the loader's next pass when this was last iterated, and how often it was.
        self._shown_epoch: int | None = None
        self._repeats = 0

    def belongs_to(self, loader: object) -> bool:
        return self._parts.face is loader

    def set_epoch(self, epoch: int) -> None:
        RankView(self._parts).set_epoch(epoch)
        self._shown_epoch = None

    def _options(self) -> Options:
        return replace(
            self._parts.read_options(),
            sampler=self._sampler,
            batch_sampler=None,
            batch_size=self.batch_size,
            drop_last=self.drop_last,
            shuffle=self._shuffle,
        )

    def _batches(self) -> Iterator[list[Index]]:
        """The loader's next pass, and another epoch each time that it is asked again."""
        options, epoch = self._options(), next_inner_epoch()
        if epoch is not None and self._sampler is not None:
            return _batched(self._sampler, self.batch_size or 1, self.drop_last)
        progress = self._parts.progress.copy(self._parts.read_options().outer_sampler)
        if epoch is None:
            next_epoch = progress.next_start(options.order()).epoch
            self._repeats = self._repeats + 1 if self._shown_epoch == next_epoch else 0
            self._shown_epoch = next_epoch
            epoch = next_epoch + self._repeats if self._repeats else None
        if epoch is not None:
            progress.seek(Cursor(epoch, 0), self._parts.read_options().outer_sampler)
        return progress.indices(options.order())


class ShownSampler(_ShownSampler):
    """This rank's indices in the next pass."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, None)

    def __iter__(self) -> Iterator[Index]:
        return itertools.chain.from_iterable(self._batches())

    def __len__(self) -> int:
        order = self._options().order()
        if order.is_stream:
            return len(order.foreign)
        return (order.size + order.world_size - 1) // order.world_size


class ShownBatchSampler(_ShownSampler):
    """This rank's batches of indices in the next pass."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, parts.read_options().sampler)
        self.sampler = ShownSampler(parts) if self._sampler is None else self._sampler

    def __iter__(self) -> Iterator[list[Index]]:
        return self._batches()

    def __len__(self) -> int:
        return len(self._options().order())


def given(sampler: Sampler | None, loader: object) -> Sampler | None:
    """What the user has passed or assigned, or None for a sampler that this loader has shown."""
    return None if isinstance(sampler, _ShownSampler) and sampler.belongs_to(loader) else sampler


def _batched(sampler: Sampler, size: int, drop_last: bool) -> Iterator[list[Index]]:
    indices = iter(sampler)
    while batch := list(itertools.islice(indices, size)):
        if len(batch) == size or not drop_last:
            yield batch
