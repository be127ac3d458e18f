"""The values that a dataset's own lists and tables hold for an index.

Only the containers of Python, NumPy, torch, pandas and pyarrow are looked into, so none of the
user's code runs.
"""

import contextlib
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

Step = Callable[[Any], Any]

# So that a search takes milliseconds.
_MOST_OBJECTS, _MOST_LOOKUPS, _MOST_FIELDS = 400, 600, 32
_OBJECT_DEPTH, _LOOKUP_DEPTH, _FIELD_DEPTH = 5, 3, 2


class Lookup(NamedTuple):
    steps: tuple[Step, ...]
    values: tuple[int | str, ...]
    """What the steps give for each of the examples."""

    def __call__(self, index: int) -> Any:
        return functools.reduce(lambda value, step: step(value), self.steps, index)


def lookups(dataset: object, examples: Sequence[int]) -> list[Lookup]:
    """Those that give a number or a text that differs among the examples, the shortest first.

    A value may be the key for another table, as an image's id is in COCO.
    """
    tables = list(_tables(dataset))
    found = {tuple(examples): Lookup((), tuple(examples))}
    keys = list(found.values())
    for _ in range(_LOOKUP_DEPTH):
        known = len(found)
        for key, table in ((key, table) for key in keys for table in tables):
            for steps, values in _leaves((*key.steps, table), key.values, _FIELD_DEPTH):
                if len(set(values)) > 1:
                    found.setdefault(values, Lookup(steps, values))
            if len(found) > _MOST_LOOKUPS:
                return list(found.values())
        keys = list(found.values())[known:]
    return list(found.values())


def _leaves(
    steps: tuple[Step, ...], inputs: Sequence[Any], depth: int
) -> Iterator[tuple[tuple[Step, ...], tuple[Any, ...]]]:
    """Applies the last step, and goes on into the fields of what it gives."""
    try:
        values = tuple(map(steps[-1], inputs))
    except (LookupError, TypeError, ValueError, OverflowError):
        return
    if all(type(value) in (int, str) for value in values):
        yield steps, values
    elif depth > 0:
        for name in _field_names(values[0]):
            yield from _leaves((*steps, functools.partial(_field, name)), values, depth - 1)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (PurePath, os.DirEntry)) or (type(value) is bytes and len(value) < 4096):
        return os.fsdecode(value)
    return int(value) if type(value) is float and value.is_integer() else value


def _contents(value: Any) -> Any:
    """A list, a tuple or a dict of all that the value holds. Empty for what is not searched."""
    if isinstance(value, (list, tuple, dict)):
        return value
    if isinstance(value, np.ndarray):
        return value.tolist() if value.ndim == 1 and len(value) <= _MOST_FIELDS else ()
    if isinstance(value, (type, ModuleType, FunctionType)):
        return ()
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        slots = [one for one in vars(type(value)).values() if type(one) is MemberDescriptorType]
        with contextlib.suppress(AttributeError):  # for a slot that is not set
            return {slot.__name__: slot.__get__(value) for slot in slots}
        return ()


def _base_of(contents: Any) -> Any:
    """The built-in class, whose methods no subclass has overridden."""
    return next(kind for kind in (dict, list, tuple) if isinstance(contents, kind))


def _field_names(value: Any) -> list[Any]:
    contents = _contents(value)
    size = _base_of(contents).__len__(contents)
    if size > _MOST_FIELDS:
        return []
    return list(dict.keys(contents) if isinstance(contents, dict) else range(size))


def _field(name: Any, value: Any) -> Any:
    return _item(_contents(value), name)


def _item(contents: Any, key: Any) -> Any:
    if not isinstance(contents, dict):
        return _plain(_base_of(contents).__getitem__(contents, key))
    if not dict.__contains__(contents, key):  # A defaultdict would grow.
        raise KeyError(key)
    return _plain(dict.__getitem__(contents, key))


def _tables(dataset: object) -> Iterator[Step]:
    """A function from a key to an entry, for each container that the dataset holds."""
    waiting, seen = deque([(dataset, 0)]), {id(dataset)}
    if type(method := getattr(type(dataset), "__getitem__", None)) is FunctionType:
        named = (method.__globals__.get(name) for name in method.__code__.co_names)
        waiting += [(value, _OBJECT_DEPTH) for value in named if value is not None]
    while waiting and len(seen) < _MOST_OBJECTS:
        value, depth = waiting.popleft()
        if columns := _columns(value):
            yield from columns
            continue
        contents = _contents(value)
        if contents is value and _base_of(value).__len__(value) > 1:
            yield functools.partial(_item, value)
        names = _field_names(value) if contents is value else list(contents)
        for inner in (_base_of(contents).__getitem__(contents, name) for name in names):
            is_scalar = inner is None or isinstance(inner, (str, bytes, int, float, PurePath))
            if depth < _OBJECT_DEPTH and not is_scalar and id(inner) not in seen:
                seen.add(id(inner))
                waiting.append((inner, depth + 1))


def _columns(value: Any) -> list[Step]:
    """Of an array or a table."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None):
        with contextlib.suppress(TypeError, RuntimeError):  # not a plain one on the CPU
            value = value.numpy()
    if isinstance(value, np.ndarray):
        is_table = type(value) is np.ndarray and value.ndim in (1, 2)
        return [functools.partial(_entry, value) if is_table else _nothing]
    if pandas is not None and isinstance(value, pandas.DataFrame):
        columns = [column for _, column in value.iloc[:, :_MOST_FIELDS].items()]
        entries: list[Step] = [functools.partial(_entry, one.array) for one in columns]
        return [*entries, functools.partial(_position, value.index)]
    if pandas is not None and isinstance(value, (pandas.Series, pandas.Index)):
        return [functools.partial(_entry, value.array)]
    if arrow is not None and isinstance(value, (arrow.Table, arrow.ChunkedArray, arrow.Array)):
        columns = value.columns[:_MOST_FIELDS] if isinstance(value, arrow.Table) else [value]
        return [functools.partial(_arrow_entry, one) for one in columns] or [_nothing]
    return []


def _entry(array: Any, key: Any) -> Any:
    if type(key) is not int:
        raise TypeError
    return _plain(array[key])


def _position(index: Any, label: Any) -> Any:
    """For `frame.loc[label]`."""
    return _plain(index.get_loc(label))


def _arrow_entry(array: Any, key: Any) -> Any:
    return _plain(_entry(array, key).as_py())


def _nothing(key: object) -> None:
    return None
