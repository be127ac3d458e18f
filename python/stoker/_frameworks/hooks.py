"""Teaches Accelerate and Fabric to take stoker.DataLoader.

Both take only torch's own class, and libraries such as transformers make their own Accelerator, so
there is no import for the user to change. Nothing changes for any other loader.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

# Each framework's module, and the module of ours whose `adapt` takes it.
_ADAPTERS = {
    "accelerate": "stoker._frameworks.accelerate",
    "lightning.fabric": "stoker._frameworks.fabric",
    "lightning_fabric": "stoker._frameworks.fabric",
}


def adapt_frameworks() -> None:
    """Those that are imported now, and the others when they are."""
    finder = _AfterImport()
    sys.meta_path.insert(0, finder)
    finder.adapt_imported()


def _adapt(framework: ModuleType) -> None:
    importlib.import_module(_ADAPTERS[framework.__name__]).adapt(framework)


class _AfterImport:
    """An import finder that finds nothing by itself, and notices the end of some imports."""

    def __init__(self) -> None:
        self.awaited = set(_ADAPTERS)

    def adapt_imported(self) -> None:
        """Under `stoker run`, Stoker may be imported in the middle of a framework's import."""
        for name in list(self.awaited):
            module = sys.modules.get(name)
            is_whole = module and not getattr(module.__spec__, "_initializing", False)
            if module and is_whole and name in self.awaited:
                self.awaited.remove(name)
                _adapt(module)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        self.adapt_imported()
        if name not in self.awaited:
            return None
        others = (one for one in sys.meta_path if one is not self and hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        loader: Any = getattr(spec, "loader", None)
        if hasattr(loader, "exec_module") and hasattr(loader, "__dict__"):
            execute = loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                if module.__name__ in self.awaited:
                    self.awaited.remove(module.__name__)
                    _adapt(module)

            loader.exec_module = execute_and_adapt
        return spec
