"""Keeps a loader's epoch and that of the user's sampler equal, whichever of them is set."""

import functools
import weakref
from typing import Any

from stoker._base.arguments import count
from stoker._base.types import Sampler
from stoker._order.order import nested_samplers

# How often each watched sampler's `set_epoch` was called, by the sampler's id. Setting the epoch
# that it has already is a choice too, and leaves no other trace.
_calls: dict[int, int] = {}
_counting_methods: weakref.WeakSet[Any] = weakref.WeakSet()


class EpochWatch:
    def __init__(self) -> None:
        self._sampler: Any = None
        self._seen: tuple[int, int] | None = None

    def news(self, sampler: Sampler | None) -> int | None:
        """The epoch that `sampler.set_epoch` has chosen since the last call, if any."""
        keeper = _keeper(sampler)
        if keeper is None or (keeper is self._sampler and _reading(keeper) == self._seen):
            return None
        # A new sampler is at epoch 0 without anybody's choice.
        chosen = keeper is self._sampler or keeper.epoch != 0
        self.accept(sampler)
        return count("The sampler's epoch", keeper.epoch, most=2**63 - 1) if chosen else None

    def accept(self, sampler: Sampler | None) -> None:
        """Takes the sampler's present epoch as known."""
        self._sampler = _keeper(sampler)
        if self._sampler is not None:
            _count_calls(self._sampler)
            self._seen = _reading(self._sampler)

    def tell(self, sampler: Sampler | None, epoch: int, chosen: bool) -> None:
        """A sampler that hides its epoch may have been set by the user, so only a choice counts."""
        setter = next((s for s in nested_samplers(sampler) if hasattr(s, "set_epoch")), None)
        if setter is not None and (chosen or _keeper(sampler) is not None):
            setter.set_epoch(epoch)
            self.accept(sampler)


def _keeper(sampler: Sampler | None) -> Any:
    for inner in nested_samplers(sampler):
        epoch: Any = getattr(inner, "__dict__", {}).get("epoch")
        if hasattr(epoch, "__index__") and hasattr(inner, "set_epoch"):
            return inner
    return None


def _reading(keeper: Any) -> tuple[int, int]:
    return int(keeper.epoch), _calls.get(id(keeper), 0)


def _count_calls(keeper: object) -> None:
    """Wraps the method of its class, so that the sampler itself stays as the user made it."""
    if id(keeper) in _calls or not hasattr(keeper, "__weakref__"):
        return
    _calls[id(keeper)] = 0
    weakref.finalize(keeper, _calls.pop, id(keeper), None)
    owner: Any = next((kind for kind in type(keeper).__mro__ if "set_epoch" in vars(kind)), None)
    set_epoch = None if owner is None else vars(owner)["set_epoch"]
    if not callable(set_epoch) or set_epoch in _counting_methods:
        return

    @functools.wraps(set_epoch)
    def counted(sampler: object, /, *args: object, **kwargs: object) -> Any:
        if id(sampler) in _calls:
            _calls[id(sampler)] += 1
        return set_epoch(sampler, *args, **kwargs)

    _counting_methods.add(counted)
    owner.set_epoch = counted
