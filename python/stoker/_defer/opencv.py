"""Where deferring enters OpenCV: reading and decoding files. Their callers need all pixels."""

import contextlib
import functools
import io
import os
import pathlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._defer.current import current
from stoker._defer.patches import Builtin, Patch
from stoker._defer.tally import Tally
from stoker._defer.trust import Trust

Pixels = NDArray[np.uint8]

_UNCHANGED, _GREY, _BGR, _IGNORE_ORIENTATION, _RGB = -1, 0, 1, 128, 256
_LARGEST_FILE = 64 << 20
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)


def patches() -> list[Patch]:
    cv2 = sys.modules["cv2"]
    decoder = _Decoder(cv2.imdecode, cv2.imencode)
    return [
        Patch(cv2, "imread", functools.partial(_reading, decoder)),
        Patch(cv2, "imdecode", functools.partial(_decoding, decoder)),
        Patch(cv2, "imencode", _encoding),
    ]


class _Decoder:
    def __init__(self, imdecode: Callable[..., Any], imencode: Callable[..., Any]) -> None:
        self.imdecode, self._imencode = imdecode, imencode
        self._trusts = {
            flags: Trust("OpenCV's decoding", functools.partial(self._agrees, flags))
            for colours in (_GREY, _BGR, _RGB)
            for flags in (_UNCHANGED, colours, colours | _IGNORE_ORIENTATION)
        }

    def decode(self, data: bytes, flags: object) -> Pixels | None:
        """None where OpenCV must do it."""
        work = current.work
        assert work is not None
        work.notice_sample()
        pixels, obstacle = None, "files for OpenCV that are no JPEGs"
        if data.startswith(b"\xff\xd8\xff"):
            obstacle = "unusual or damaged JPEGs, or unusual flags of OpenCV"
            # OpenCV's grey is a colour JPEG's own luma.
            if flags in (_GREY, _IGNORE_ORIENTATION) and not _is_grey(data):
                obstacle = "colour JPEGs as grey"
            elif type(flags) is int and self._trusts.get(flags):
                pixels = self._pixels(work.open_jpeg(data, None), data, flags)
        if pixels is None:
            work.tally.add(Tally.IMAGES, obstacle)
        return pixels

    def _pixels(self, picture: _core.Picture | None, data: bytes, flags: int) -> Pixels | None:
        colours = flags if flags == _UNCHANGED else flags & ~_IGNORE_ORIENTATION
        if picture is None or (colours == _GREY and picture.channels == 3):
            return None
        if flags != _UNCHANGED and not flags & _IGNORE_ORIENTATION:
            if (orientation := self._orientation(data)) is None:
                return None
            picture = picture.turned(orientation)
        if colours in (_BGR, _RGB):
            picture = picture.with_channels(3)
        (width, height), channels = picture.size, picture.channels
        pixels = np.empty((height, width, 3) if channels == 3 else (height, width), np.uint8)
        try:
            picture.write_packed(pixels, colours != _RGB)
        except _core.DataError:
            return None
        return pixels

    def _orientation(self, data: bytes) -> int | None:
        """Decodes a tiny JPEG with the file's metadata, to learn what OpenCV makes of that."""
        segments = list(_segments(data))
        if not segments or segments[-1][1] != _START_OF_SCAN:
            return None
        if all(segment[1] != _APP1 for segment in segments):
            return 1
        metadata = b"".join(one for one in segments if 0xE0 <= one[1] <= _APP1)
        file, orientations = self._probe
        turned = self.imdecode(np.frombuffer(file[:2] + metadata + file[2:], np.uint8), _GREY)
        return None if turned is None else orientations.get((turned.shape, turned.tobytes()))

    @functools.cached_property
    def _probe(self) -> tuple[bytes, dict[tuple[tuple[int, int], bytes], int]]:
        file = self._jpeg(np.array([[0, 50, 100], [150, 200, 250]], np.uint8))
        picture = _core.Picture.of_jpeg(file, None, None)[0]
        assert picture is not None
        turns = {number: picture.turned(number) for number in range(1, 9)}
        return file, {(one.size[::-1], one.packed_bytes()): number for number, one in turns.items()}

    def _agrees(self, flags: int) -> bool:
        noise = np.frombuffer(random.Random(0).randbytes(17 * 23 * 3), np.uint8).reshape(17, 23, 3)
        for image in (noise[:, :, 0], noise)[: 1 if flags in (0, _IGNORE_ORIENTATION) else 2]:
            file = self._jpeg(image)
            ours = self._pixels(_core.Picture.of_jpeg(file, None, None)[0], file, flags)
            theirs = self.imdecode(np.frombuffer(file, np.uint8), flags)
            if ours is None or not np.array_equal(ours, theirs):
                return False
        return True

    def _jpeg(self, image: Pixels) -> bytes:
        return bytes(self._imencode(".jpg", image)[1].tobytes())


def _segments(data: bytes) -> Iterator[bytes]:
    """Those of a JPEG's header, as far as they follow one another with no gap."""
    start = 2
    while len(head := data[start : start + 4]) == 4 and head[0] == 0xFF != head[1]:
        end = start + 2 + int.from_bytes(head[2:], "big")
        yield data[start:end]
        if head[1] == _START_OF_SCAN:
            return
        start = end


def _is_grey(data: bytes) -> bool:
    return any(one[1] in _FRAMES and one[9:10] == b"\1" for one in _segments(data))


def _reading(decoder: _Decoder, original: Callable[..., Any]) -> Builtin:
    def read(filename: Any, flags: object = _BGR) -> Any:
        work = current.work
        assert work is not None
        # What else OpenCV takes for a path depends on its release.
        if type(filename) is not str and not (isinstance(filename, os.PathLike) and takes_paths()):
            return None
        ahead = work.content(filename)
        data = ahead or _jpeg_content(filename)
        pixels = None if data is None else decoder.decode(data, flags)
        # For a damaged JPEG the two functions give different results.
        if pixels is None and ahead and ahead.startswith((b"\x89PNG", b"RIFF")):
            return decoder.imdecode(np.frombuffer(ahead, np.uint8), flags)
        return pixels

    @functools.cache
    def takes_paths() -> bool:
        with contextlib.suppress(Exception):
            return sys.modules["cv2"].haveImageWriter(pathlib.PurePath("a.jpg")) is not None
        return False

    return _trying(read, original)


def _jpeg_content(path: Any) -> bytes | None:
    if not os.fspath(path).lower().endswith((".jpg", ".jpeg")):
        return None
    with contextlib.suppress(OSError, ValueError), io.FileIO(path) as file:
        if 0 < os.fstat(file.fileno()).st_size <= _LARGEST_FILE:
            return file.readall()
    return None


def _decoding(decoder: _Decoder, original: Callable[..., Any]) -> Builtin:
    def decode(buf: Any, flags: object) -> Pixels | None:
        is_plain = type(buf) is np.ndarray and buf.dtype == np.uint8 and buf.flags.c_contiguous
        if not is_plain or buf.shape not in ((buf.size,), (buf.size, 1), (1, buf.size)):
            return None
        return decoder.decode(buf.tobytes(), flags)

    return _trying(decode, original)


def _trying(ours: Callable[..., Any], original: Callable[..., Any]) -> Builtin:
    def call(*arguments: Any, **options: Any) -> Any:
        if current.work is not None and len(arguments) + len(options) <= 2:
            with contextlib.suppress(TypeError):
                if (pixels := ours(*arguments, **options)) is not None:
                    return pixels
        return original(*arguments, **options)

    return Builtin(call, original)


def _encoding(original: Callable[..., Any]) -> Builtin:
    def encode(*arguments: Any, **options: Any) -> Any:
        if (work := current.work) is not None:
            work.note_encoding()
        return original(*arguments, **options)

    return Builtin(encode, original)
