"""Libraries that Stoker uses where they are installed."""

import importlib
from types import ModuleType


def optional_module(name: str) -> ModuleType | None:
    """The module, or None if it is not installed. A broken installation still raises."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != name.partition(".")[0]:
            raise
        return None
