"""What a framework iterates in place of the user's loader."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stoker._batches import BatchInfo
from stoker._loader import DataLoader
from stoker._sharding import Adoption, Sharding

# An epoch, and how much of it is delivered.
Cursor = tuple[int, int]


class Share:
    """One rank's part of a loader.

    Frameworks shard a rebuilt copy of torch's loader, and scripts count on the original staying
    whole. So the loader is sharded only for the length of each call; a pass binds at its first
    batch. The position, the workers and the statistics are the loader's own.
    """

    def __init__(self, loader: DataLoader, adoption: Adoption | None, device: Any = None) -> None:
        """With no adoption, the framework has chosen to give every rank all the data."""
        self.loader = loader
        self._adoption = adoption
        self._device = device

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
        batches = self.loader.with_info()
        with self._sharded():
            delivery = next(batches, None)
            # So that the original's state_dict() describes this order too.
            self._use_seed(self.loader._seed(self.loader._order()), self.loader._stream)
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
                yield loader._adopt(*wish.shard, pad=wish.pad, split_batches=wish.split_batches)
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

    def _use_seed(self, seed: int, stream: int) -> None:
        self.loader._seeds, self.loader._stream = {False: seed, True: seed}, stream

    def _next_start(self) -> Cursor:
        """Where a pass would begin now."""
        with self._sharded():
            walk = self.loader._twin()._walk(self.loader._order())
            used_up = walk.offset > 0 and not walk.chosen and self._batches_left(walk.offset) == 0
        return (walk.epoch + 1, 0) if used_up else (walk.epoch, walk.offset)

    def _batches_left(self, delivered: int) -> int | None:
        """None where the epoch's length is unknown."""
        with self._sharded():
            order = self.loader._order()
            if order.foreign is None:
                return order.schedule().batches_from(delivered)
            try:
                return max(0, len(self.loader) - delivered)
            except TypeError:
                return None
