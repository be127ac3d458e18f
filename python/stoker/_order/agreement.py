"""How the ranks of a process group compare notes on a loader.

Some loaders are used by only some ranks, so no collective will do. The notes go through the group's
key-value store, and every wait has a limit. The ranks know a loader by the lines that built it.
"""

import hashlib
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

# How long a rank waits for rank 0's offer, and for the other ranks' settings.
_OFFER_SECONDS = 10.0
_SETTINGS_SECONDS = 1.0
_CALLERS = 6

_loaders_built: Counter[str] = Counter()  # by site
_loaders_announced: Counter[str] = Counter()  # by kind
# Where a wait was in vain. Later loaders from there do not wait.
_sites_of_few_ranks: set[str] = set()
_inherited_stores: list[Any] = []


class StoreError(RuntimeError):
    """The process that served the store has ended."""


class Agreement:
    """For one loader, and its copies in other processes. Without a group it does nothing."""

    def __init__(self) -> None:
        self._site = _call_site()
        self._name = f"{self._site}/{_loaders_built[self._site]}"
        _loaders_built[self._site] += 1
        # The loader's place among those of its kind, for ranks that build it in other lines.
        self._other_name: str | None = None

    def announce(self, kind: str, offer: str) -> None:
        """Lets the other ranks go on without waiting for rank 0 to use the loader."""
        if self._other_name is not None or (group := _Group.find()) is None:
            return
        self._other_name = f"{kind}/{_loaders_announced[kind]}"
        _loaders_announced[kind] += 1
        if group.rank == 0:
            group.first(f"{self._name}/offer", group.first(self._other_name, offer))

    def agree(self, kind: str, offer: str, has_changed: bool) -> str | None:
        """Rank 0's offer, or else that of the first rank to ask. All ranks get the same.

        `has_changed` says that the script has seeded again since the loader was announced.
        """
        if (group := _Group.find()) is None:
            return None
        self.announce(kind, offer)
        assert self._other_name is not None
        final, announced = f"{self._name}/agreed", f"{self._name}/offer"
        wanted = [final] if has_changed else [final, announced]
        if group.rank != 0 and self._site not in _sites_of_few_ranks:
            _wait_until(lambda: any(map(group.has, wanted)), _OFFER_SECONDS)
        if not group.has(announced) and not group.has(final):
            _sites_of_few_ranks.add(self._site)
            offer = group.first(self._other_name, offer)
        elif not has_changed and group.has(announced):
            offer = group.first(announced, offer)
        return group.first(final, offer)

    def another_ranks_settings(self, settings: str) -> str | None:
        """Those of a rank that has others. Of two such ranks, at least the later one learns it."""
        if (group := _Group.find()) is None:
            return None
        earliest, other = f"{self._name}/settings", f"{self._name}/other settings"
        first = group.first(earliest, settings)
        if first != settings:
            group.first(other, settings)
            return first
        count = f"{self._name}/ranks"
        group.add(count, 1)
        if f"{self._site}/settings" not in _sites_of_few_ranks and not _wait_until(
            lambda: group.add(count, 0) >= group.size or group.has(other), _SETTINGS_SECONDS
        ):
            _sites_of_few_ranks.add(f"{self._site}/settings")
        return group.first(other, "") if group.has(other) else None


class _Group:
    """The default process group's store. Its methods raise StoreError."""

    def __init__(self, store: "Store", rank: int, size: int) -> None:
        self._store, self.rank, self.size = store, rank, size
        # torchrun keeps its store when it starts the ranks again.
        self._prefix = f"stoker/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/"

    @classmethod
    def find(cls) -> "_Group | None":
        store = _default_store()
        if store is None or any(store is inherited for inherited in _inherited_stores):
            return None
        distributed = sys.modules["torch"].distributed
        # The MPI backend has a store in name only.
        if distributed.get_world_size() == 1 or distributed.get_backend() == "mpi":
            return None
        return cls(store, distributed.get_rank(), distributed.get_world_size())

    def has(self, key: str) -> bool:
        return bool(self._call("check", [self._prefix + key]))

    def first(self, key: str, value: str) -> str:
        """Sets the key unless it has a value, and gives the value that it then has."""
        return str(self._call("compare_set", self._prefix + key, "", value).decode())

    def add(self, key: str, amount: int) -> int:
        return int(self._call("add", self._prefix + key, amount))

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._store, method)(*arguments)
        except RuntimeError as error:
            raise StoreError(str(error)) from error


def _default_store() -> Any:
    distributed = getattr(sys.modules.get("torch"), "distributed", None)
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.distributed_c10d._get_default_store()  # noqa: SLF001


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    return True


def _call_site() -> str:
    """The innermost callers outside this package. Hosts may keep the files at other paths."""
    frame: Any = sys._getframe()
    callers: list[tuple[str, int]] = []
    while frame is not None and len(callers) < _CALLERS:
        if str(frame.f_globals.get("__name__")).partition(".")[0] != "stoker":
            callers.append((frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    return hashlib.sha256(repr(callers).encode()).hexdigest()[:16]


def _note_inherited_store() -> None:
    """A forked process shares its parent's connection, and must not speak on it."""
    if (store := _default_store()) is not None:
        _inherited_stores.append(store)


os.register_at_fork(after_in_child=_note_inherited_store)
