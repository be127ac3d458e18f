"""Takes any batch apart into named fields."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker import _core
from stoker._base.text import storable
from stoker._job.ledger.values import Values

_DEEPEST = 6
_MOST_FIELDS = 4096
_MOST_ROWS = 65_536

_Leaf = Tensor | NDArray[np.generic] | Sequence[str | bytes]


class Field(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    rows: Values


def sample_indices(given: object) -> list[int]:
    """The indices that a sampler gave for a batch. Empty unless they are integers."""
    try:
        indices = np.asarray(given).reshape(-1)
    except (TypeError, ValueError, RuntimeError):
        return []
    return indices.astype(np.int64).tolist() if indices.dtype.kind in "iu" else []


def fields_of(batch: object, samples: int) -> list[Field]:
    """The fields of a batch of that many `samples`, which is 0 if the number is unknown.

    A field that has a row for each sample gets a fingerprint for each row.
    """
    leaves = itertools.islice(_leaves(batch, "batch", _DEEPEST), _MOST_FIELDS)
    return [_field(name, leaf, samples) for name, leaf in leaves]


def _leaves(item: object, name: str, depth: int) -> Iterator[tuple[str, _Leaf]]:
    if isinstance(item, Tensor):
        yield name, item
    elif isinstance(item, (str, bytes)):
        yield name, [item]
    elif isinstance(item, (int, float)) or hasattr(type(item), "__array_interface__"):
        array = np.asarray(item)
        if array.dtype.kind in "biufc":
            yield name, array
        elif depth > 0:
            yield from _leaves(array.tolist(), name, depth - 1)
    elif isinstance(item, (list, tuple)) and item and _all_of(item, str, bytes):
        yield name, item
    elif isinstance(item, (list, tuple)) and item and _all_of(item, int, float, np.number):
        if (array := np.asarray(item)).dtype != object:
            yield name, array
    elif depth > 0:
        for suffix, child in _children(item):
            yield from _leaves(child, name + suffix, depth - 1)


def _all_of(items: Iterable[object], *kinds: type) -> bool:
    return all(isinstance(item, kinds) for item in items)


def _children(item: object) -> list[tuple[str, object]]:
    if isinstance(item, Mapping):
        return [(f"[{key}]", item[key]) for key in item if isinstance(key, (str, int, tuple))]
    if isinstance(item, (list, tuple)):
        return [(f"[{place}]", child) for place, child in enumerate(item)]
    if dataclasses.is_dataclass(item):
        return [(f".{f.name}", getattr(item, f.name, None)) for f in dataclasses.fields(item)]
    # An object's other attributes, such as a time, need not be data.
    attributes = getattr(item, "__dict__", {}).items()
    data = (Tensor, np.ndarray, Mapping, list, tuple)
    return [(f".{key}", child) for key, child in attributes if isinstance(child, data)]


def _field(name: str, leaf: _Leaf, samples: int) -> Field:
    name = storable(name)
    if not isinstance(leaf, (Tensor, np.ndarray)):
        texts = [t if isinstance(t, bytes) else t.encode(errors="surrogatepass") for t in leaf]
        return Field(name, "text", (len(texts),), Values.of_bytes(texts))
    shape = () if getattr(leaf, "is_nested", False) else tuple(leaf.shape)
    by_row = bool(shape) and (shape[0] == samples if samples else shape[0] <= _MOST_ROWS)
    if isinstance(leaf, Tensor):
        rows = Values.of_rows(leaf) if by_row else Values.of([leaf])
    elif leaf.size == 0:
        rows = Values.of_bytes([b""])
    else:
        flat = np.ascontiguousarray(leaf).reshape(shape[0] if by_row else 1, -1)
        rows = Values(_core.row_fingerprints(flat.view(np.uint8)))
    return Field(name, str(leaf.dtype).removeprefix("torch."), shape, rows)
