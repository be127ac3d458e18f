"""Starts the rest of Stoker, once the script has imported torch or mpi4py."""

from __future__ import annotations

import os
import sys

from _stoker_agent.connection import supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def start_features() -> None:
    """Starts the modules in STOKER_FEATURES."""
    _start(filter(None, os.environ.get("STOKER_FEATURES", "").split(",")))


def start_watching_mpi() -> None:
    _start(["stoker._job.watch.mpi"])


def _start(modules: Iterable[str]) -> None:
    import importlib

    for name in modules:
        try:
            importlib.import_module(name).start()
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name in ("stoker", "stoker._job"):
                place = f"{sys.executable} on {os.uname().nodename}"
                supervisor.send("blind", f"Stoker is not installed in {place}")
                return
            supervisor.send(
                "unseen", f"{name} cannot start, and the job goes on without it: {error!r}"
            )


class AfterImport:
    """A finder that finds nothing by itself, and notices the end of one module's import."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self.name, self.then, self.is_searching = name, then, False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (one.find_spec(name, path, target) for one in finders)), None)
        finally:
            self.is_searching = False
        loader = spec.loader if spec else None
        if loader is None or not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self.then()

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
