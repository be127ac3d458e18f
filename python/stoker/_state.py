"""The stored form of a loader's position. docs/reference/loader.md describes the fields."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from stoker import _core
from stoker._arguments import count, flag

_VERSION = 1
_NUMBERS = ("seed", "stream", "epoch", "delivered", "dataset_size")
_OF_BLOCKS = ("block_size", "slots")


@dataclass(frozen=True)
class State:
    seed: int
    stream: int
    epoch: int
    delivered: int
    shuffle: bool
    dataset_size: int
    dataset_identity: int
    sampler: str
    # Only with shuffle="blocks".
    block_size: int = 0
    slots: int = 0

    def to_dict(self) -> dict[str, Any]:
        identity = f"{self.dataset_identity:016x}"
        saved = {"version": _VERSION, **asdict(self), "dataset_identity": identity}
        if self.block_size > 0:
            return saved | {"shuffle": "blocks"}
        return {name: value for name, value in saved.items() if name not in _OF_BLOCKS}

    @classmethod
    def from_dict(cls, saved: Any) -> "State":
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise _core.UsageError(
                f"This is not the state_dict() of a stoker.DataLoader: {saved!r:.80}"
            )
        if saved["version"] != _VERSION:
            raise _core.UsageError(
                f"The state has version {saved['version']!r}, and this Stoker reads version "
                f"{_VERSION}. Upgrade Stoker."
            )
        identity = saved.get("dataset_identity")
        if not isinstance(identity, str) or not re.fullmatch("[0-9a-f]{16}", identity):
            raise _core.UsageError(f"The state is damaged: its dataset_identity is {identity!r}.")
        numbers = {
            name: count(f"The state's {name}", saved.get(name), most=2**64 - 1) for name in _NUMBERS
        }
        blocks = saved.get("shuffle") == "blocks"
        shuffle = blocks or flag("The state's shuffle", saved.get("shuffle", "missing"))
        if blocks:
            numbers["block_size"] = count("The state's block_size", saved.get("block_size"), 1)
            numbers["slots"] = count("The state's slots", saved.get("slots"), most=2**62)
        sampler = saved.get("sampler")
        if not isinstance(sampler, str):
            raise _core.UsageError(f"The state is damaged: its sampler is {sampler!r:.60}.")
        return cls(**numbers, shuffle=shuffle, dataset_identity=int(identity, 16), sampler=sampler)

    def native(self) -> _core.LoaderState:
        return _core.LoaderState(
            self.epoch,
            self.delivered,
            self.shuffle,
            self.dataset_size,
            self.dataset_identity,
            self.sampler,
            self.block_size,
            self.slots,
        )
