"""Carries the trainer's changes to the persistent workers of an iterable dataset.

Such a worker may keep its place in the stream from pass to pass, which a restart would lose.
"""

import functools
import pickle
from typing import NamedTuple

from stoker._execute.workers.fingerprint import Fingerprint, is_opaque

# How many attributes deep a change is set in place. A deeper one replaces the object there.
_DEPTH = 4


class Update(NamedTuple):
    path: tuple[str, ...]
    """The attributes that lead from the dataset to the value."""
    pickled: bytes

    def apply(self, dataset: object) -> None:
        holder = functools.reduce(lambda one, name: vars(one)[name], self.path[:-1], dataset)
        vars(holder)[self.path[-1]] = pickle.loads(self.pickled)


class Attributes:
    """An object's attributes as they are now, with those of the objects that it holds."""

    def __init__(self, value: object, depth: int = _DEPTH) -> None:
        self.value = value
        self.parts: dict[str, Attributes] | None = None
        if depth > 0 and _is_plain_object(value):
            self.parts = {name: Attributes(one, depth - 1) for name, one in vars(value).items()}
        self.fingerprint = Fingerprint(value if self.parts is None else type(value))

    def updates_since(self, old: "Attributes", path: tuple[str, ...] = ()) -> list[Update] | None:
        """None if only new workers can get the changes."""
        if self.parts is None or old.parts is None or self.value is not old.value:
            is_same = self.parts is old.parts is None and self.fingerprint == old.fingerprint
            return [] if is_same else _replacement(path, self.value)
        if self.fingerprint != old.fingerprint or not old.parts.keys() <= self.parts.keys():
            return None
        updates: list[Update] = []
        for name, part in self.parts.items():
            place = (*path, name)
            before = old.parts.get(name)
            found = part.updates_since(before, place) if before else _replacement(place, part.value)
            if found is None:
                return None
            updates += found
        return updates


def _is_plain_object(value: object) -> bool:
    """Whether its __dict__ holds all of its state."""
    kind = type(value)
    in_python = all(base.__flags__ & 1 << 9 for base in kind.__mro__[:-1])
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return in_python and bool(kind.__dictoffset__) and not has_slots and not is_opaque(kind)


def _replacement(path: tuple[str, ...], value: object) -> list[Update] | None:
    """A function is pickled by its name, without what it reads."""
    if not path or (callable(value) and not _is_plain_object(value)):
        return None
    try:
        return [Update(path, pickle.dumps(value))]
    except Exception:
        return None
