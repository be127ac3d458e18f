"""Puts the stand-ins into the libraries that are imported, for as long as any thread needs them."""

import contextlib
import importlib
import os
import sys
import threading

from stoker._defer.patches import Patches

# A library's module that must be imported, and the function of ours that gives its patches.
_LIBRARIES = [
    ("PIL.Image", "files", "patches"),
    ("PIL.Image", "pillow", "patches"),
    ("cv2", "files", "patches"),
    ("cv2", "opencv", "patches"),
    ("torchvision.transforms", "torchvision", "patches"),
    ("torchvision.transforms.v2", "torchvision", "v2_patches"),
    ("torchvision.io", "torchvision", "reading_patches"),
]


class Hooks:
    def __init__(self) -> None:
        self._patches = Patches()
        self._missing = list(_LIBRARIES)
        self._added: set[tuple[str, str]] = set()
        self._users = 0
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    @property
    def has_library(self) -> bool:
        """Whether any library for images has been imported."""
        with self._lock:
            for entry in [one for one in self._missing if _is_imported(one[0])]:
                self._missing.remove(entry)
                self._add(*entry[1:])
        return bool(self._added)

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            self._patches.apply()

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._patches.remove()

    def _add(self, module: str, function: str) -> None:
        if (module, function) not in self._added:
            self._added.add((module, function))
            # Another release may keep its functions elsewhere. It then does all its own work.
            with contextlib.suppress(ImportError, AttributeError, KeyError):
                ours = importlib.import_module(f"stoker._defer.{module}")
                self._patches.add(getattr(ours, function)())

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


hooks = Hooks()
