"""What `with_info()` tells about each batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._execute.output import Output
from stoker._execute.passes import Delivery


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
        delivery.padded,
    )
