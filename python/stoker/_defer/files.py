"""Where deferring enters `open`, so that image files can come from the read-ahead and the cache."""

import builtins
import io
import os
import sys
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from stoker._defer.current import current
from stoker._defer.patches import Builtin, Patch

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_SUFFIXES += (".avif", ".jfif", ".jpe")  # type: ignore[assignment]
# A stream may go on after its JPEG, for ever.
_LONGEST_CONTENT = 256 << 20
_CHUNK = 256 << 10


def patches() -> list[Patch]:
    """pathlib calls `io.open`."""
    return [
        Patch(builtins, "open", _opening),
        Patch(io, "open", _opening),
        Patch(np, "fromfile", _reading_array),
    ]


def is_image_path(path: Any) -> bool:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return False
    return os.fsdecode(path).lower().endswith(_SUFFIXES)


def whole_content(file: Any) -> bytes | None:
    """Reads an open file from its start. None after any error, which Pillow will then meet."""
    try:
        source = file.raw if type(file) is io.BufferedReader else file
        if type(source) in (io.BytesIO, _ReadFile):
            file.seek(0, os.SEEK_END)
            return bytes(source.getvalue())
        file.seek(0)
        if type(source) is io.FileIO and os.fstat(source.fileno()).st_size < _LONGEST_CONTENT:
            return bytes(file.read())
        chunks = []
        while chunk := file.read(_CHUNK):
            chunks.append(chunk)
            if len(chunks) * _CHUNK > _LONGEST_CONTENT:
                return None
        return b"".join(chunks)
    except Exception:
        return None


class _ReadFile(io.BytesIO):
    """A file that has been read already. It is opened only for a caller that needs a descriptor."""

    mode = "rb"

    def __init__(self, content: bytes, name: str | bytes) -> None:
        super().__init__(content)
        self.name = name
        self._file: io.FileIO | None = None

    def writable(self) -> bool:
        return False

    def fileno(self) -> int:
        position = self.tell()
        if self._file is None:
            self._file = io.FileIO(self.name)
            self._file.seek(position)
        return self._file.fileno()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()


def _opening(original: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(original, BuiltinFunctionType):
        return original  # Somebody else decides what a path means.

    def open_file(*arguments: Any, **options: Any) -> Any:
        if (work := current.work) is not None and _reads_bytes(*arguments, **options):
            path = arguments[0]
            is_pillows = sys._getframe(1).f_globals.get("__name__") == "PIL.Image"
            if (is_pillows or is_image_path(path)) and (content := work.content(path)):
                return io.BufferedReader(_ReadFile(content, os.fspath(path)))
        return original(*arguments, **options)

    return Builtin(open_file, original)


def _reading_array(original: Callable[..., Any]) -> Builtin:
    """NumPy reads through the file's descriptor, which would fetch the file again."""

    def fromfile(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        is_plain = len(given) == 2 and options.keys() <= {"dtype"} and is_image_path(given[0])
        if (work := current.work) is None or not is_plain:
            return original(*arguments, **options)
        if (given[1] is np.uint8 or given[1] == "uint8") and (content := work.content(given[0])):
            return np.frombuffer(content, np.uint8).copy()
        # Or NumPy's own call of open() would count as a second file.
        current.work = None
        try:
            return original(*arguments, **options)
        finally:
            current.work = work

    return Builtin(fromfile, original)


def _reads_bytes(
    path: object = None,
    /,
    mode: object = "r",
    buffering: object = -1,
    *more: object,
    **rest: object,
) -> bool:
    is_plain = not rest and all(argument is None for argument in more)
    return mode == "rb" and is_plain and buffering == -1 and path is not None
