"""What the core needs to know of this interpreter's Pillow, to which it leaves some formats."""

import importlib.util
import os
import sys

from stoker import _core

# Pillow's names for the formats that the core decodes, by itself or through Pillow.
_FORMATS = {"JPEG", "MPO", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"}


def interpreter() -> str:
    """Empty where sys.executable is an application, and no Python."""
    return "" if getattr(sys, "frozen", False) else sys.executable or ""


def use_this_pillow() -> None:
    """Without importing it. If it is missing now, a helper looks for it when one is needed."""
    try:
        spec = importlib.util.find_spec("PIL")
    except (ImportError, ValueError):
        spec = None
    origin = spec.origin if spec and interpreter() else None
    folder = os.path.dirname(os.path.dirname(os.path.abspath(origin))) if origin else ""
    _core.configure_pillow(os.fsencode(interpreter()), os.fsencode(folder))


def foreign_extensions() -> tuple[str, ...]:
    """Those of the formats that Pillow and its plugins know, and Stoker does not."""
    extensions = importlib.import_module("PIL.Image").registered_extensions()
    return tuple(extension for extension, name in extensions.items() if name not in _FORMATS)
