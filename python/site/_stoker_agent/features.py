"""Starts the modules in STOKER_FEATURES, once the script has imported torch."""

from __future__ import annotations

import os
import sys

from _stoker_agent.connection import supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def start_features() -> None:
    import importlib

    for name in filter(None, os.environ.get("STOKER_FEATURES", "").split(",")):
        try:
            importlib.import_module(name).start()
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "stoker":
                reason = f"Stoker is not installed in {sys.executable}, so torch goes unwatched."
                supervisor.send("say", reason)
                return
            supervisor.send(
                "say", f"{name} cannot start, and the job goes on without it: {error!r}"
            )


class AfterTorch:
    """A finder that finds nothing by itself, and notices the end of torch's import."""

    is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self.is_searching:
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
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                start_features()

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
