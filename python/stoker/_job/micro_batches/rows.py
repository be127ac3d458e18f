"""Takes a batch apart into columns, and builds batches of other rows in its form."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker._core import UsageError

# A tensor or an array with a row for each sample, or a list or tuple with an item for each.
Column = Any
_Build = Callable[[Iterator[Column]], object]

_ARRAYS = (Tensor, np.ndarray)
_CONSTANTS = (type(None), int, float, complex, str, bytes, np.generic)
_DEEPEST = 8


def _children(item: Any) -> list[tuple[str, object]] | None:
    """Each with what it adds to the item's name. None if the item is no container."""
    if isinstance(item, Mapping):
        return [(f"[{key!r}]", value) for key, value in item.items()]
    if isinstance(item, (list, tuple)):
        return [(f"[{place}]", child) for place, child in enumerate(item)]
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return [(f".{field.name}", getattr(item, field.name)) for field in dataclasses.fields(item)]
    return None


def _rebuilt(item: Any, children: list[object]) -> object:
    """A container of the item's type."""
    if isinstance(item, MutableMapping):
        twin = copy.copy(item)
        for key, child in zip(list(item), children, strict=True):
            twin[key] = child
        return twin
    if isinstance(item, Mapping):
        return type(item)(dict(zip(item, children, strict=True)))  # type: ignore[call-arg]
    if isinstance(item, (list, tuple)):
        kind: Any = type(item)
        return kind(*children) if hasattr(item, "_fields") else kind(children)
    twin = copy.copy(item)
    for field, child in zip(dataclasses.fields(item), children, strict=True):
        object.__setattr__(twin, field.name, child)
    return twin


def _has_rows(item: object) -> bool:
    return isinstance(item, _ARRAYS) and item.ndim > 0


def arrays_in(item: object, depth: int = _DEEPEST) -> Iterator[Any]:
    """The tensors and arrays anywhere in a batch."""
    if isinstance(item, _ARRAYS):
        yield item
    elif depth > 0:
        for _, child in _children(item) or ():
            yield from arrays_in(child, depth - 1)


def count_rows(batch: object) -> int:
    """For a batch whose number of rows no loader has told."""
    first = next(filter(_has_rows, arrays_in(batch)), None)
    if first is not None:
        return len(first)
    if isinstance(batch, (list, tuple)):
        return len(batch)
    raise UsageError(
        f"The batch is a {type(batch).__name__} with no tensor in it, so its rows cannot be "
        "counted. Pass tensors, or lists, tuples, dicts or dataclasses of tensors."
    )


def _looks_like_fields(items: Sequence[object], rows: int) -> bool:
    """For a list that is as long as the batch, and so may hold its fields or its samples."""

    def is_field(item: object) -> bool:
        arrays = list(arrays_in(item))
        return bool(arrays) and all(_has_rows(array) and len(array) == rows for array in arrays)

    def kind(item: object) -> object:
        children = _children(item)
        return type(item), None if children is None else [kind(child) for _, child in children[:1]]

    if all(map(is_field, items)):
        return True
    could_be = all(is_field(i) or (isinstance(i, (list, tuple)) and len(i) == rows) for i in items)
    return could_be and any(kind(item) != kind(items[0]) for item in items)


class Cutter:
    """Finds a batch's columns. It remembers which lists were columns where their length left no
    doubt, since an epoch's last batch may be as long as its list of fields."""

    def __init__(self) -> None:
        self._is_column: dict[str, bool] = {}

    def cut(self, batch: object, rows: int) -> "Rows":
        columns: dict[str, Column] = {}
        build = self._walk(batch, "batch", rows, columns)
        if not columns:
            raise UsageError(
                f"Nothing in the batch has its {rows} rows. Use a collate_fn that gives tensors "
                "with the samples along their first dimension, or a list of the samples."
            )
        return Rows(columns, build)

    def fits(self, batch: object, rows: int) -> bool:
        """Whether cut() would succeed. It remembers nothing."""
        try:
            copy.deepcopy(self).cut(batch, rows)
        except UsageError:
            return False
        return True

    def _walk(self, item: Any, name: str, rows: int, columns: dict[str, Column]) -> _Build:
        if _has_rows(item) or self._holds_samples(item, name, rows):
            _check_column(item, name, rows)
            columns[name] = item
            return next
        if isinstance(item, (*_CONSTANTS, *_ARRAYS)):
            return lambda _: item
        if (children := _children(item)) is None:
            raise UsageError(
                f"{name} is a {type(item).__name__}, which cannot be cut into micro-batches. Give "
                "the loader collate_fn=list, and collate each micro-batch within the loop."
            )
        builds = [self._walk(child, name + more, rows, columns) for more, child in children]
        return lambda source: _rebuilt(item, [build(source) for build in builds])

    def _holds_samples(self, item: object, name: str, rows: int) -> bool:
        if not isinstance(item, (list, tuple)) or hasattr(item, "_fields"):
            return False
        if len(item) != rows:
            self._is_column[name] = False
        elif name not in self._is_column:
            self._is_column[name] = not _looks_like_fields(item, rows)
        return self._is_column[name]


def _check_column(column: Column, name: str, rows: int) -> None:
    if isinstance(column, Tensor) and (column.is_nested or column.layout != torch.strided):
        problem = "is a sparse or nested tensor"
    elif len(column) != rows:
        problem = f"has {len(column)} rows, and the batch has {rows}"
    else:
        return
    raise UsageError(
        f"{name} {problem}, so it cannot be cut into micro-batches. Make it within the loop over "
        "them: with collate_fn=list, each micro-batch is a list of samples that you can collate."
    )


class Rows:
    """A batch's columns, and the way back to its form."""

    def __init__(self, columns: dict[str, Column], build: _Build) -> None:
        self._columns, self._build = columns, build

    def form(self) -> dict[str, str]:
        """What a row of each column is."""

        def describe(column: Column) -> str:
            if isinstance(column, _ARRAYS):
                return f"{column.dtype}{list(column.shape[1:])}".removeprefix("torch.")
            return "an item of a list"

        return {name: describe(column) for name, column in self._columns.items()}

    def batch(self, begin: int, end: int) -> Any:
        return self._build(iter(self.parcel(begin, end)))

    def parcel(self, begin: int, end: int) -> list[Column]:
        """Copies, because a kernel may round otherwise where its input is aligned otherwise."""
        return [_joined(column, [column[begin:end]]) for column in self._columns.values()]

    def replaced(self, parcels: Sequence[Sequence[Column]]) -> "Rows":
        """The same form, with the rows of the parcels in turn."""
        columns = {
            name: _joined(column, [parcel[place] for parcel in parcels])
            for place, (name, column) in enumerate(self._columns.items())
        }
        return Rows(columns, self._build)


def _joined(model: Column, parts: list[Column]) -> Column:
    """The parts' rows in new memory, with the model's type and its layout within a row."""
    if isinstance(model, np.ndarray):
        return np.concatenate([model[:0], *parts])
    if not isinstance(model, Tensor):
        return type(model)(itertools.chain.from_iterable(parts))
    sizes = [len(part) for part in parts]
    row = torch.empty_like(model[0]) if len(model) else model.new_empty(model.shape[1:])
    joined = torch.empty_strided(
        (sum(sizes), *row.shape),
        (max(row.numel(), 1), *row.stride()),
        dtype=model.dtype,
        device=model.device,
        pin_memory=model.is_cpu and model.is_pinned(),
    )
    for end, part in zip(itertools.accumulate(sizes), parts, strict=True):
        joined[end - len(part) : end] = part
    return joined
