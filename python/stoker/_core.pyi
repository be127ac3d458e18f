from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

version: str

class UsageError(ValueError): ...
class DataError(OSError): ...
class Transform: ...

class Compose(Transform):
    def __init__(self, steps: list[Transform]) -> None: ...

class Catalog:
    @staticmethod
    def of_folder(root: bytes) -> tuple[Catalog, list[str]]:
        """The catalog, and warnings about the folder."""
    @staticmethod
    def of_list(paths: Iterable[bytes], labels: NDArray[Any]) -> Catalog: ...
    @staticmethod
    def of_pack(path: bytes) -> Catalog: ...
    def __len__(self) -> int: ...
    def classes(self) -> list[str]: ...
    def labels(self) -> NDArray[Any]: ...
    def relative_paths(self) -> list[str]: ...
    def identity(self) -> int: ...
    def sample(
        self, index: int, transform: Compose, key: int
    ) -> tuple[NDArray[Any], bool, NDArray[Any]]:
        """The pixels; whether they are a tensor (CHW) or an image (HWC); one row of labels."""

def choose_seed(argument: int | None, trainer: int | None, sharded: bool) -> int | None: ...
def next_stream() -> int: ...

class Schedule:
    def __init__(
        self,
        size: int,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        shard: tuple[int, int] | None,
    ) -> None: ...
    def __len__(self) -> int: ...

class LoaderState:
    def __init__(
        self, epoch: int, delivered: int, shuffle: bool, dataset_size: int, dataset_identity: int
    ) -> None: ...

class Position:
    def __init__(self) -> None: ...
    def current(self) -> tuple[int, int]:
        """The epoch, and its samples delivered."""
    def set_epoch(self, epoch: int) -> None: ...
    def restore(self, saved: LoaderState, own: LoaderState) -> None: ...

class BufferPool:
    def __init__(self, prefetch: int) -> None: ...

class Pass:
    def __init__(
        self,
        catalog: Catalog,
        transform: Compose,
        schedule: Schedule,
        seed: tuple[int, int],
        position: Position,
        pool: BufferPool,
        threads: int,
        prefetch: int,
        dtype: str | None,
        channels_last: bool,
    ) -> None: ...
    @property
    def repeats(self) -> bool: ...
    def next(self, timeout: float, with_info: bool) -> list[NDArray[Any]] | None:
        """Images (bfloat16 as int16) and labels, then indices and valid; None at the end."""
