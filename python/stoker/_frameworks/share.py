"""What a framework iterates in place of the user's loader."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stoker._base.types import Batch, Index
from stoker._loader.info import BatchInfo
from stoker._loader.loader import DataLoader, view_of
from stoker._loader.view import RankView
from stoker._order.progress import Cursor
from stoker._order.ranks import Ranks

if TYPE_CHECKING:
    import torch

WHOLE = Ranks(distributed=False)


class Share:
    """One rank's part of a loader, with all of the loader's attributes.

    Frameworks shard a rebuilt copy of torch's loader, and scripts count on the original staying
    whole. So does this: only the position, the workers and the statistics are the loader's own.
    """

    def __init__(
        self, loader: DataLoader, ranks: Ranks, device: "torch.device | None" = None
    ) -> None:
        self.loader, self.ranks = loader, ranks
        self._device = None if device is None or device.type == "cpu" else device
        if ranks.divides:
            self.view.progress.seeds.announce(self.view.order())

    @property
    def face(self) -> DataLoader:
        """Calls go through it where a subclass of the user's may have overridden the method."""
        return self.loader.for_ranks(self.ranks, self._device)

    @property
    def view(self) -> RankView:
        return view_of(self.face)

    def __getattr__(self, name: str) -> Any:
        if name == "loader" or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.face)

    def __iter__(self) -> Iterator[Batch]:
        for batch, _ in self.with_info():
            yield batch

    def with_info(self) -> Iterator[tuple[Batch, BatchInfo]]:
        if type(self.loader).__iter__ is DataLoader.__iter__:
            return self.face.with_info()
        runtime = self.view.runtime
        return ((batch, runtime.latest_info) for batch in self.face)

    def state_at(self, cursor: Cursor | None) -> dict[str, Any]:
        """The state that the loader had there. None is where it stands now."""
        return self.face.state_dict() | ({} if cursor is None else cursor._asdict())

    def explain(self) -> str:
        return self.face.explain()

    def preview(self, path: str | os.PathLike[str]) -> None:
        self.face.preview(path)


class IndexBatches:
    """A share's batches of indices in its next pass."""

    def __init__(self, share: Share) -> None:
        self._share = share

    def __len__(self) -> int:
        return len(self._share)

    def __iter__(self) -> Iterator[list[Index]]:
        return self._share.view.next_indices()
