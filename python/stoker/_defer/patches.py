"""Stand-ins for the libraries' functions, which are in place only while a batch is made."""

import functools
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any, NamedTuple


class Patch(NamedTuple):
    owner: Any
    """A class or a module, or a dict."""
    name: Any
    make: Callable[[Any], Any]
    """Gives the stand-in for what is there."""


class Builtin:
    """A stand-in for a function written in C. Like that, it does not become a method in a class."""

    __slots__ = ("__call__", "__dict__")

    def __init__(self, function: Callable[..., Any], original: Callable[..., Any]) -> None:
        self.__call__ = function
        functools.update_wrapper(self, original)

    def __reduce__(self) -> Any:
        return functools.partial, (vars(self)["__wrapped__"],)


class Patches:
    """Others may patch the same names at any time, and neither side undoes the other's work."""

    def __init__(self) -> None:
        self._patches: list[Patch] = []
        # For each patch, what was there when it was last applied, and the stand-in for that.
        self._pairs: list[tuple[Any, Any]] = []

    def add(self, patches: Iterable[Patch]) -> None:
        """They take effect at the next apply()."""
        for patch in patches:
            if patch.name in _namespace(patch.owner):
                self._patches.append(patch)
                self._pairs.append((None, None))

    def apply(self) -> None:
        for place, (owner, name, make) in enumerate(self._patches):
            found, (original, stand_in) = _namespace(owner)[name], self._pairs[place]
            if found is stand_in:
                continue
            if found is not original:
                stand_in = make(found)
                self._pairs[place] = found, stand_in
            _put(owner, name, stand_in)

    def remove(self) -> None:
        for (owner, name, _), (original, stand_in) in zip(self._patches, self._pairs, strict=True):
            if _namespace(owner)[name] is stand_in:
                _put(owner, name, original)


def _namespace(owner: Any) -> MutableMapping[Any, Any]:
    return owner if type(owner) is dict else vars(owner)


def _put(owner: Any, name: Any, value: object) -> None:
    if type(owner) is dict:
        owner[name] = value
    else:
        setattr(owner, name, value)
