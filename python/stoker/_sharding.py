"""Which part of each global batch this process takes."""

import os
import sys
from dataclasses import dataclass

from stoker._arguments import count
from stoker._core import UsageError


@dataclass(frozen=True)
class Sharding:
    """What the user asked for. The process group may not exist yet, so it is looked up late."""

    distributed: bool | None
    fixed: tuple[int, int] | None

    @classmethod
    def of(cls, distributed: bool | None, rank: int | None, world_size: int | None) -> "Sharding":
        if distributed is not None:
            distributed = bool(distributed)
        if rank is None and world_size is None:
            return cls(distributed, None)
        if rank is None or world_size is None:
            raise UsageError("Give both rank and world_size, or distributed=True for the group's.")
        if distributed is False:
            raise UsageError("distributed=False contradicts rank and world_size. Leave one out.")
        size = count("world_size", world_size, least=1)
        return cls(True, (count("rank", rank, most=size - 1), size))

    def resolve(self) -> tuple[int, int] | None:
        """The rank and the world size, or None for a loader that sees everything."""
        if not self.distributed:
            return None
        shard = self.fixed or _process_group() or _launcher()
        if shard is None:
            raise UsageError(
                "distributed=True needs a process group, and there is none. Call "
                "torch.distributed.init_process_group() before using the loader, "
                "or pass rank and world_size."
            )
        return shard

    def check_chosen(self) -> None:
        """Refuses to let every rank train on all the data merely because nobody said otherwise."""
        group = _process_group()
        if self.distributed is None and group is not None and group[1] > 1:
            raise UsageError(
                f"This shuffled loader runs in a group of {group[1]} ranks, but is not sharded. "
                "Pass distributed=True to give each rank its share, rank and world_size to "
                "choose the share, or distributed=False to give each rank all the data."
            )


def _process_group() -> tuple[int, int] | None:
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _launcher() -> tuple[int, int] | None:
    """What init_process_group() will find in the environment."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None
