"""What `with_info()` tells about each batch, and what observers may ask."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stoker._execute.output import Output
from stoker._execute.passes import Delivery
from stoker._order.order import Order
from stoker._order.ranks import ALONE, Shard
from stoker._order.requests import Request


@dataclass(frozen=True, eq=False)
class BatchInfo:
    """About one batch. An iterable dataset tells none of it."""

    indices: Any = None
    """Each row's index in the dataset, as int64, in a tensor or an array as the batch is."""
    valid: Any = None
    """For each row, false if it pads the last batch or replaces a bad image."""
    last: bool = False
    """Whether the pass ends with this batch."""
    global_valid: int | None = None
    """The rows of all ranks in this step that are no padding. They come first, in the order of the
    ranks. None where the ranks do not take slices of a global batch."""
    padded: bool = False
    """Whether some of this rank's rows are padding."""


def info_of(delivery: Delivery, output: Output) -> BatchInfo:
    request = delivery.request
    if request is None:
        return BatchInfo()
    indices = request.indices
    return BatchInfo(
        output.wrap(indices) if isinstance(indices, np.ndarray) else indices,
        output.wrap(request.valid),
        delivery.last,
        request.global_valid,
        delivery.padding > 0,
    )


class Place(NamedTuple):
    """Where a batch stands in its run, and among the ranks."""

    key: int
    """It follows from the seed, the epoch and the position of the batch's first row."""
    rows: int
    padding: int
    shard: Shard
    is_slice: bool
    """Whether the ranks' batches, in turn, are a global batch that does not depend on the ranks."""
    batch_size: int
    """0 if a batch sampler decides."""


def place_of(request: Request, padding: int, order: Order) -> Place:
    is_slice = request.global_valid is not None and not order.foreign_batches
    return Place(
        int(request.key),
        len(request.indices),
        padding,
        order.shard or order.share or ALONE,
        is_slice or order.world_size == 1,
        0 if order.foreign_batches else order.batch_size,
    )
