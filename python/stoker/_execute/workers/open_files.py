"""Gives a forked worker its own offset in each file that the trainer had open."""

import contextlib
import io
from typing import Any

from stoker import _core
from stoker._base.types import Dataset

# How far from the dataset, and among how many of a container's items, files are looked for.
_DEPTH, _WIDTH = 5, 256


def unshare_offsets(dataset: Dataset) -> None:
    """Files that are open for writing too count if they are binary and the dataset holds them."""
    seen: set[int] = set()
    writable, level = [], [dataset]
    for _ in range(_DEPTH):
        level = [part for value in level for part in _parts(value) if id(part) not in seen]
        level = list({id(part): part for part in level}.values())
        seen.update(map(id, level))
        for file in level:
            if type(file) in (io.BufferedRandom, io.FileIO):
                with contextlib.suppress(OSError, ValueError):
                    writable += [file.fileno()] if file.readable() else []
    _core.unshare_file_offsets(writable)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if issubclass(kind, io.IOBase) or not (kind.__dictoffset__ or kind in (list, tuple, dict)):
        return []
    if kind not in (list, tuple, dict):
        value = object.__getattribute__(value, "__dict__") if not callable(value) else {}
    items = value.values() if isinstance(value, dict) else value
    return [item for item, _ in zip(items, range(_WIDTH), strict=False)]
