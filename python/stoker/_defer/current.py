"""Which batch, if any, the calling thread is making with deferring on."""

import threading
from collections.abc import Callable
from typing import Protocol

from stoker._core import Picture
from stoker._defer.columns import Columns
from stoker._defer.lines import LineTimer
from stoker._defer.tally import Tally


class Work(Protocol):
    """What the stand-ins ask of the batch. Batchwork describes each."""

    tally: Tally
    lines: LineTimer
    columns: Columns | None

    def row(self) -> int: ...
    def notice_sample(self) -> None: ...
    def content(self, path: object) -> bytes | None: ...
    def track(self, image: object) -> None: ...
    def make_room(self, size: int) -> None: ...
    def note_forcing(self, is_whole: bool) -> None: ...
    def note_encoding(self) -> None: ...
    def note_pixel(self) -> None: ...
    def open_jpeg(
        self, data: bytes, decode: Callable[[bytes], Picture] | None
    ) -> Picture | None: ...


class _Current(threading.local):
    work: Work | None = None


current = _Current()
