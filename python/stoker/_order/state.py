"""The stored form of a loader's position. docs/reference/loader.md describes the fields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker import _core
from stoker._base.arguments import count, flag
from stoker._order.seed_sources import Seed

_VERSION = 2
# What version 1 means by the fields that it lacks.
_VERSION_1 = {"explicit_seed": True, "order_key": None, "reseeded_at": None, "pillow": 12}
_NUMBERS = ("epoch", "delivered", "pillow")


class DatasetIdentity(NamedTuple):
    size: int
    hash: int


@dataclass(frozen=True)
class State:
    seed: Seed
    epoch: int
    delivered: int
    dataset: DatasetIdentity
    shuffle: bool
    sampler: str
    pillow: int
    # Only with shuffle="blocks".
    block_size: int = 0
    slots: int = 0

    def to_dict(self) -> dict[str, Any]:
        saved = {
            "version": _VERSION,
            "seed": self.seed.value,
            "stream": self.seed.stream,
            "explicit_seed": self.seed.explicit,
            "order_key": self.seed.order,
            "reseeded_at": self.seed.reseeded_at,
            **{name: getattr(self, name) for name in (*_NUMBERS, "shuffle", "sampler")},
            "dataset_size": self.dataset.size,
            "dataset_identity": f"{self.dataset.hash:016x}",
        }
        if self.block_size > 0:
            saved |= {"shuffle": "blocks", "block_size": self.block_size, "slots": self.slots}
        return saved

    @classmethod
    def from_dict(cls, saved: object) -> "State":
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise _core.UsageError(
                f"This is not the state_dict() of a stoker.DataLoader: {saved!r:.80}"
            )
        if saved["version"] not in (1, _VERSION):
            raise _core.UsageError(
                f"The state has version {saved['version']!r}, and this Stoker reads up to version "
                f"{_VERSION}. Upgrade Stoker."
            )
        saved = {**saved, **_VERSION_1} if saved["version"] == 1 else saved
        identity = saved.get("dataset_identity")
        if not isinstance(identity, str) or not re.fullmatch("[0-9a-f]{16}", identity):
            raise _core.UsageError(f"The state is damaged: its dataset_identity is {identity!r}.")
        numbers = {name: _number(saved, name) for name in _NUMBERS}
        blocks = saved.get("shuffle") == "blocks"
        shuffle = blocks or flag("The state's shuffle", saved.get("shuffle", "missing"))
        if blocks:
            numbers["block_size"] = count("The state's block_size", saved.get("block_size"), 1)
            numbers["slots"] = count("The state's slots", saved.get("slots"), most=2**62)
        sampler = saved.get("sampler")
        if not isinstance(sampler, str):
            raise _core.UsageError(f"The state is damaged: its sampler is {sampler!r:.60}.")
        order, reseeded_at = (
            None if saved.get(name, "missing") is None else _number(saved, name)
            for name in ("order_key", "reseeded_at")
        )
        explicit = flag("The state's explicit_seed", saved.get("explicit_seed", "missing"))
        seed = Seed(_number(saved, "seed"), _number(saved, "stream"), explicit, order, reseeded_at)
        dataset = DatasetIdentity(_number(saved, "dataset_size"), int(identity, 16))
        return cls(seed, **numbers, dataset=dataset, shuffle=shuffle, sampler=sampler)

    def native(self) -> _core.LoaderState:
        return _core.LoaderState(
            self.epoch,
            self.delivered,
            self.shuffle,
            *self.dataset,
            self.sampler,
            self.block_size,
            self.slots,
        )


def _number(saved: Mapping[str, Any], name: str) -> int:
    return count(f"The state's {name}", saved.get(name), most=2**64 - 1)
