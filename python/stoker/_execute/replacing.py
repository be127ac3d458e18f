"""on_error="replace": where it applies, and how the core's replacements reach the user."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.arguments import warn
from stoker._base.types import Batch, Indices
from stoker._data.sources import Source
from stoker._order.order import Order, torch_class
from stoker._order.requests import Request, Requests
from stoker._order.sampler_requests import SamplerRequests, compact

# The row, its substitute's index, and the name and problem of each bad file on the way to it.
Replacement = tuple[int, int, list[tuple[str, str]]]


class Mended(NamedTuple):
    """What an executor gives in place of a batch that has replacements."""

    batch: Batch
    replacements: list[Replacement]


def mended(batch: Batch, replacements: list[Replacement]) -> Batch:
    return Mended(batch, replacements) if replacements else batch


def check_policy(on_error: object, max_bad_share: object) -> None:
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


def candidates_of(order: Order, requests: Requests, size: int) -> bytes:
    """The samples that may stand in, as int64; empty for all, or where each request names its own.

    Scripts hold a validation set out with a sampler, and it must not come back this way.
    """
    kind, sampler = torch_class(order.foreign), order.foreign
    if order.weights is not None:
        indices: Any = np.flatnonzero(order.weights())
    elif not isinstance(requests, SamplerRequests):
        indices = np.arange(order.size if order.size < size else 0)
    elif kind == "RandomSampler":
        indices = np.arange(len(sampler.data_source))
    elif kind == "SubsetRandomSampler":
        indices = list(sampler.indices)
    else:
        indices = _distinct(requests.listed_indices() or [], size)
        # The samples of any other sampler may change with the epoch.
        is_fixed = isinstance(sampler, (list, tuple, range, np.ndarray)) or hasattr(sampler, "ndim")
        if len(indices) < size and not (is_fixed and len(indices) > 0):
            requests.limit_substitutes(indices.tolist())
            return b""
    distinct = _distinct(indices, size)
    return b"" if len(distinct) == size else distinct.tobytes()


def _distinct(indices: Indices, size: int) -> NDArray[np.int64]:
    array = indices if isinstance(indices, np.ndarray) else compact(indices)
    if not isinstance(array, np.ndarray):
        return np.empty(0, np.int64)
    # As in a list, a negative index counts from the end.
    return np.unique(array[(-size <= array) & (array < size)].astype(np.int64) % max(size, 1))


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
