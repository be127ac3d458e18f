"""Which part of each global batch this process takes."""

import os
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from stoker._base.arguments import count
from stoker._core import Remainder, UsageError, launcher_place

if TYPE_CHECKING:
    from stoker._order.order import Order

# A rank and the world size.
Shard = tuple[int, int]


@dataclass(frozen=True)
class Sharding:
    """What the user asked for. The process group may not exist yet, so it is looked up late."""

    distributed: bool | None
    fixed: Shard | None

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

    def resolve(self) -> Shard | None:
        """The rank and the world size, or None for a loader that sees everything."""
        if not self.distributed:
            return None
        shard = self.fixed or process_group() or _launcher()
        if shard is None and (ranks := launcher_place()[1]) > 1:
            raise UsageError(
                f"distributed=True needs a process group, and this job of {ranks} ranks has none. "
                "Call torch.distributed.init_process_group() before using the loader, "
                "or pass rank and world_size."
            )
        return shard or (0, 1)

    def check_chosen(self) -> None:
        """Refuses to let every rank train on all the data merely because nobody said otherwise."""
        group = process_group()
        if self.distributed is None and group is not None and group[1] > 1:
            raise UsageError(
                f"This shuffled loader runs in a group of {group[1]} ranks, but is not sharded. "
                "Pass distributed=True to give each rank its share, rank and world_size to "
                "choose the share, or distributed=False to give each rank all the data."
            )


@dataclass(frozen=True)
class Adoption:
    """What a framework asked for, where it would shard torch's loader."""

    shard: Shard
    pad: bool = True
    split_batches: bool = False
    """Whether batch_size counts all ranks together."""
    fills: bool = False
    """Whether a fixed order's last batches are padded to their full size."""
    interleaves: bool = False
    """Whether the ranks take every n-th sample of an order that is not random."""
    shuffles: bool = False
    """Whether a loader that would go through its dataset in order is shuffled."""

    def apply(self, order: "Order") -> "Order":
        ranks = self.shard[1]
        if self.split_batches:
            if order.foreign_batches or order.batch_size % ranks != 0:
                raise UsageError(
                    f"split_batches needs a batch_size that is a multiple of the {ranks} ranks, "
                    "and no batch_sampler. Change the loader, or turn split_batches off."
                )
            order = replace(order, batch_size=order.batch_size // ranks)
        remainder = Remainder.pad if self.pad else Remainder.uneven
        if self.pad and self.fills and not order.may_vary:
            remainder = Remainder.fill
        if self.shuffles and not order.is_random:
            order = replace(order, shuffle=True)
        is_drawn = order.shuffle or order.weights is not None or order.foreign_batches
        interleaved = self.interleaves and not is_drawn
        return replace(order, shard=self.shard, remainder=remainder, interleaved=interleaved)


def process_group() -> Shard | None:
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _launcher() -> Shard | None:
    """What init_process_group() will find in the environment."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None
