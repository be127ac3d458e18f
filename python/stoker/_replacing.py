"""on_error="replace": where it applies, and how the core's replacements reach the user."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._arguments import warn
from stoker._order import Order, nested_samplers
from stoker._requests import Request
from stoker._sources import Source

# The row, its substitute's index, and the name and problem of each bad file on the way to it.
Replacement = tuple[int, int, list[tuple[str, str]]]


class Mended(NamedTuple):
    """What an executor gives in place of a batch that has replacements."""

    batch: Any
    replacements: list[Replacement]


def mended(batch: Any, replacements: list[Replacement]) -> Any:
    return Mended(batch, replacements) if replacements else batch


def check_policy(on_error: Any, max_bad_share: Any) -> None:
    if on_error not in ("raise", "replace"):
        raise _core.UsageError(
            f'on_error must be "raise" or "replace", not {on_error!r:.60}. No sample is ever '
            "skipped, because all ranks must take the same steps."
        )
    share: Any = max_bad_share
    if share is not None and (
        isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1
    ):
        raise _core.UsageError(f"max_bad_share must be from 0 to 1, not {share!r:.60}.")


def check_source(source: Source) -> None:
    if source.native is None:
        raise _core.UsageError(
            f'on_error="replace" applies only to images that Stoker reads itself. {source.reason} '
            "Use one of Stoker's datasets, or handle the errors in yours."
        )


def candidates_of(order: Order, size: int) -> bytes:
    """The samples that may stand in, as int64; empty for all.

    Scripts hold a validation set out with a sampler, and it must not come back this way.
    """
    if order.weights is not None:
        indices: Any = np.flatnonzero(order.weights)
    elif order.foreign is None:
        indices = np.arange(order.size if order.size < size else 0)
    else:
        indices = _listed_indices(order)
    # As in a list, a negative index counts from the end.
    kept = indices[(-size <= indices) & (indices < size)].astype(np.int64) % max(size, 1)
    distinct: NDArray[np.int64] = np.unique(kept)
    return b"" if len(distinct) == size else distinct.tobytes()


def _listed_indices(order: Order) -> NDArray[Any]:
    """Those of a sampler that is a list, or that keeps one as SubsetRandomSampler does."""
    for sampler in nested_samplers(order.foreign):
        is_list = isinstance(sampler, Sequence) or hasattr(sampler, "ndim")
        listed: Any = sampler if is_list else getattr(sampler, "indices", None)
        try:
            if is_list and order.foreign_batches and sampler is order.foreign:
                listed = [index for batch in listed for index in batch]
            array = np.asarray(listed.cpu() if hasattr(listed, "cpu") else listed)
        except (TypeError, ValueError):
            continue
        if array.ndim == 1 and array.dtype.kind in "iu":
            return array.astype(np.int64)
    return np.empty(0, np.int64)


class Reporter:
    """For one pass. Warns of each bad file that the log has not had, and fails past the limit."""

    def __init__(self, log: _core.BadFileLog, size: int, max_bad_share: float | None) -> None:
        self._log, self._size = log, size
        self._most = None if max_bad_share is None else float(max_bad_share)

    def __call__(self, replacements: list[Replacement]) -> None:
        for _, _, bad_files in replacements:
            for name, problem in bad_files:
                if self._log.add(name, problem):
                    warn(f"{problem} Another sample takes its place.")
                self._log.check_share(self._size, self._most)


def as_delivered(request: Request, replacements: list[Replacement]) -> Request:
    """With the indices and the validity of the rows that its batch has in the end."""
    if not replacements:
        return request
    indices, valid = request.indices.copy(), request.valid.copy()
    for row, index, _ in replacements:
        indices[row], valid[row] = index, False
    return request._replace(indices=indices, valid=valid)
