"""Which part of each global batch this process takes."""

import sys
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from stoker._base.arguments import count
from stoker._core import UsageError, broken_torch_place, launcher_place, torch_launcher_place


class Shard(NamedTuple):
    rank: int
    world_size: int


ALONE = Shard(0, 1)


@dataclass(frozen=True)
class Ranks:
    """How a loader is divided among the ranks of a job.

    `Ranks(rank, world_size)` names a share. With `distributed=True` alone it is this process's in
    the default process group, and with `distributed=False` every rank gets everything. The other
    fields are for frameworks, which differ in how they divide torch's loader.
    """

    rank: int | None = None
    world_size: int | None = None
    _: KW_ONLY
    distributed: bool | None = None
    pad: bool = True
    """Whether the last global batch is padded, so that all ranks get equally many rows."""
    fill: bool = False
    """Whether an order that is the same in every epoch is padded to whole batches."""
    split_batches: bool = False
    """Whether `batch_size` counts the rows of all ranks together."""
    as_sampler: bool = False
    """Whether to divide as a DistributedSampler does: each rank takes every n-th sample of an order
    that the loader does not draw, and padding comes before `drop_last`."""
    shuffle: bool = False
    """Whether a loader that would go through its dataset in order is shuffled."""

    def __post_init__(self) -> None:
        if self.rank is None and self.world_size is None:
            return
        if self.rank is None or self.world_size is None:
            raise UsageError("Give both rank and world_size, or distributed=True for the group's.")
        if self.distributed is not None and not self.distributed:
            raise UsageError("distributed=False contradicts rank and world_size. Leave one out.")
        count("rank", self.rank, most=count("world_size", self.world_size, least=1) - 1)

    @property
    def is_chosen(self) -> bool:
        """Whether anybody has said how to divide the loader, or that it stays whole."""
        return self.distributed is not None or self.rank is not None

    @property
    def divides(self) -> bool:
        return bool(self.distributed) or self.rank is not None

    def shard(self) -> Shard | None:
        """None for a loader that sees everything. The process group is looked up at each call."""
        if self.rank is not None and self.world_size is not None:
            return Shard(int(self.rank), int(self.world_size))
        if not self.distributed:
            return None
        # Before the group exists, these are the numbers that init_process_group() will find.
        shard = process_group() or Shard(*torch_launcher_place())
        if shard.world_size > 0:
            return shard
        if (ranks := launcher_place()[1]) > 1:
            raise UsageError(
                f"distributed=True needs a process group, and this job of {ranks} ranks has none. "
                "Call torch.distributed.init_process_group() before using the loader, "
                "or pass rank and world_size."
            )
        if variables := broken_torch_place():
            raise UsageError(
                f"distributed=True finds no process group, and {variables} names no rank of a "
                "job. Call torch.distributed.init_process_group() first, set RANK from 0 to "
                "WORLD_SIZE - 1, or unset both to run alone."
            )
        return ALONE

    def check_chosen(self) -> None:
        """Refuses to let every rank train on all the data merely because nobody said otherwise."""
        group = process_group() or ALONE
        if not self.is_chosen and group.world_size > 1:
            raise UsageError(
                f"This shuffled loader runs in a group of {group.world_size} ranks, but is not "
                "sharded. Pass distributed=True to give each rank its share, rank and world_size "
                "to choose the share, or distributed=False to give each rank all the data."
            )


def process_group() -> Shard | None:
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return Shard(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None
