"""What a framework iterates in place of the user's loader."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stoker._loader.iterator import Batches, BatchInfo
from stoker._loader.loader import DataLoader
from stoker._order.ranks import Adoption, Sharding
from stoker._order.seeds import Seed

# An epoch, and how much of it is delivered.
Cursor = tuple[int, int]


class Share:
    """One rank's part of a loader.

    Frameworks shard a rebuilt copy of torch's loader, and scripts count on the original staying
    whole. So the loader is sharded only for the length of each call; a pass binds at its first
    batch. The position, the workers and the statistics are the loader's own.
    """

    _least_lead = 0
    _keeps_subclass = True

    def __init__(self, loader: DataLoader, adoption: Adoption | None, device: Any = None) -> None:
        """With no adoption, the framework has chosen to give every rank all the data."""
        self.loader = loader
        self._adoption = adoption
        self._device = device
        if adoption is not None:
            with self._sharded():
                loader._seeds.announce(loader._order())

    def __getattr__(self, name: str) -> Any:
        if name == "loader" or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.loader, name)

    def __len__(self) -> int:
        with self._sharded():
            return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        for batch, _ in self.with_info():
            yield batch

    def with_info(self) -> Iterator[tuple[Any, BatchInfo]]:
        loader = self.loader
        with self._sharded():
            batches: Iterator[Any] = Batches(loader, with_info=True, least_lead=self._least_lead)
            if self._keeps_subclass and type(loader).__iter__ is not DataLoader.__iter__:
                batches = ((batch, loader._latest or BatchInfo()) for batch in loader)
            delivery = next(batches, None)
        while delivery is not None:
            yield delivery
            delivery = next(batches, None)

    def explain(self) -> str:
        with self._sharded():
            return self.loader.explain()

    def preview(self, path: Any) -> None:
        with self._sharded():
            self.loader.preview(path)

    @contextmanager
    def _sharded(self) -> Iterator[bool]:
        """Gives whether it is the framework that shards the loader, and not the user."""
        loader, wish = self.loader, self._adoption
        before = loader._adoption, loader._sharding, loader.device
        try:
            if loader.device is None and loader._output == "torch":
                loader.device = self._device
            if wish is not None:
                yield loader._adopt(wish)
                return
            if loader._sharding.distributed is None:
                loader._sharding = Sharding(distributed=False, fixed=None)
            yield False
        finally:
            loader._adoption, loader._sharding, loader.device = before

    def _state_at(self, cursor: Cursor | None) -> dict[str, Any]:
        with self._sharded():
            state = self.loader.state_dict()
        return state if cursor is None else state | {"epoch": cursor[0], "delivered": cursor[1]}

    def _restore(self, state: dict[str, Any]) -> None:
        with self._sharded():
            self.loader.load_state_dict(state)

    def _use_seed(self, seed: Seed) -> None:
        with self._sharded():
            self.loader._seeds.give(seed, self.loader._order(), self.loader.generator)

    def _next_indices(self) -> Iterator[list[Any]]:
        """The next pass's batches of indices."""
        with self._sharded():
            return self.loader._twin()._next_indices()

    def _next_start(self) -> Cursor:
        """Where a pass would begin now."""
        with self._sharded():
            walk = self.loader._peek(self.loader._order())
            used_up = walk.offset > 0 and not walk.chosen and self._batches_left(walk.offset) == 0
        return (walk.epoch + 1, 0) if used_up else (walk.epoch, walk.offset)

    def _batches_left(self, delivered: int) -> int | None:
        """None where the epoch's length is unknown."""
        with self._sharded():
            order = self.loader._order()
            if order.foreign is None:
                return order.batches_from(delivered)
            try:
                return max(0, len(self.loader) - delivered)
            except TypeError:
                return None
