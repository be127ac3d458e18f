"""Deferring for one pass in one process, batch by batch."""

import importlib
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stoker import _core
from stoker._base.types import Dataset, Index, Indices
from stoker._data.cache import Cache
from stoker._data.sources import is_iterable, size_of
from stoker._defer.columns import Columns
from stoker._defer.current import Work, current
from stoker._defer.guesses import Guesser, Recollection
from stoker._defer.hooks import hooks
from stoker._defer.lines import LineTimer, caller
from stoker._defer.read_ahead import ReadAhead
from stoker._defer.tally import Forcing, Tally

_NO_ROW = -100
_SWITCH = dict.fromkeys(("", "1", "true", "on", "yes"), True)
_SWITCH |= dict.fromkeys(("0", "false", "off", "no"), False)
# After so many batches in a row with no image, only one in so many gets the stand-ins.
_IDLE_BATCHES, _WATCHED_ONE_IN = 8, 32
# Once a sample has taken in this many bytes of pixels, its small images let go of their sources.
_MOST_HELD_BYTES = 16 << 20
# With more calls of getpixel or putpixel a sample, the hooks would cost more than they save.
_MOST_PIXEL_CALLS = 1000


@dataclass(frozen=True)
class Deferral:
    """A loader's settings."""

    is_on: bool
    cache: Cache
    recollection: Recollection

    def prepare(self, dataset: Dataset) -> None:
        """Before workers are forked, which inherit both the imports and the memory."""
        if self.is_on and hooks.has_library and not is_iterable(dataset):
            self.recollection.prepare(size_of(dataset))


def defers_by_default() -> bool:
    value = os.environ.get("STOKER_DEFER", "").strip().lower()
    if value not in _SWITCH:
        raise _core.UsageError(f"STOKER_DEFER must be 0 or 1, not {value!r:.60}.")
    return _SWITCH[value]


class HasRow(Protocol):
    row: int
    """Of the sample that is being made. Negative for work on the whole batch."""


class _LateCache:
    """Opens the cache when it is first called. None if there is none, or it cannot be used."""

    def __init__(self, cache: Cache, tally: Tally) -> None:
        self._cache, self._tally = cache, tally
        self._opened: _core.OpenCache | str | None = None

    def __call__(self) -> _core.OpenCache | None:
        if self._opened is None and self._cache.folder:
            self._opened = _core.OpenCache.open(self._cache.folder, self._cache.budget)
            if isinstance(self._opened, str):
                self._tally.add(Tally.WARNINGS, self._opened)
        return None if isinstance(self._opened, str) else self._opened


class Batchwork:
    """`with work:` surrounds all of the user's code for one batch.

    The loader does nothing here for each sample, since most datasets have no images. The stand-ins
    notice when the row has changed.
    """

    def __init__(
        self,
        deferral: Deferral,
        dataset: Dataset,
        progress: HasRow,
        processes: int,
        tally: Tally,
        columns: Columns | None,
    ) -> None:
        self.tally, self.columns, self.lines = tally, columns, LineTimer(tally)
        self._deferral, self._progress = deferral, progress
        guesser = Guesser(dataset, deferral.recollection)
        self._cache = _LateCache(deferral.cache, tally)
        self._ahead = ReadAhead(guesser, self._cache, processes, tally)
        self._row = _NO_ROW
        self._has_encoded = False  # in the current sample
        # The images that got a stand-in, and where the current sample's begin.
        self._images: list[weakref.ref[Any]] = []
        self._first_of_sample = 0
        self._outer: Work | None = None
        self._idle_batches = self._held_bytes = self._pixel_calls = 0
        self._has_hooks = False
        self.is_deferring = False

    @property
    def reads_ahead(self) -> bool:
        return self._ahead.is_on

    def expect(self, indices: Indices) -> None:
        self._ahead.expect(indices)

    def begin_batch(self, indices: Indices, rows: Sequence[Index]) -> None:
        """For a map-style dataset. `rows` are the indices as the dataset gets them."""
        self.tally.add(Tally.SAMPLES, None, len(rows))
        self._ahead.expect(indices)
        self._ahead.begin_batch(indices, rows)
        if self.columns is not None:
            self.columns.begin_batch(len(rows))

    def image_of(self, picture: _core.Picture, is_whole_file: bool) -> Any:
        """A Pillow image of what the core has read for Python steps."""
        image = importlib.import_module("stoker._defer.pillow").image_of(
            picture, is_whole_file, self._has_hooks
        )
        self.tally.add(Tally.IMAGES, Tally.NATIVE)
        self._idle_batches = 0
        return image

    def __enter__(self) -> None:
        self._outer, current.work = current.work, None
        idle, self._idle_batches = self._idle_batches, self._idle_batches + 1
        is_due = self._deferral.is_on and (idle < _IDLE_BATCHES or idle % _WATCHED_ONE_IN == 0)
        self.is_deferring = is_due and hooks.has_library and _pillow_bears_it(self)
        if self.is_deferring:
            hooks.enter()
            current.work, self._has_hooks, self._pixel_calls = self, True, 0
        elif self._deferral.is_on and not is_due:
            self.tally.add(Tally.UNWATCHED)

    def __exit__(self, *_: object) -> None:
        self.lines.discard()
        current.work = None
        try:
            if self.is_deferring:
                self._end_deferring()
                if self.columns is not None:
                    self.columns.end_batch()
        finally:
            current.work = self._outer

    # The stand-ins call the methods below.

    def row(self) -> int:
        return self._progress.row

    def notice_sample(self) -> None:
        if self._progress.row != self._row:
            self._end_sample(sheds=True)
            self._row, self._idle_batches = self._progress.row, 0

    def content(self, path: object) -> bytes | None:
        """An image file's bytes, if they were read ahead or cached."""
        self.notice_sample()
        return self._ahead.content(path)

    def track(self, image: object) -> None:
        self.notice_sample()
        self._images.append(weakref.ref(image))

    def make_room(self, size: int) -> None:
        """Call it before taking in that many bytes of pixels, and never under a picture's lock."""
        self.notice_sample()
        if self._held_bytes > _MOST_HELD_BYTES:
            _shed(self._living_images())
            self._held_bytes = 0
        self._held_bytes += size

    def note_pixel(self) -> None:
        """A loop over single pixels ends the deferring for the rest of its batch."""
        self._pixel_calls += 1
        if self._pixel_calls > _MOST_PIXEL_CALLS * max(self._progress.row + 1, 1):
            current.work = None
            self._end_deferring()

    def note_forcing(self, is_whole: bool) -> None:
        self.tally.add(Tally.FORCINGS, Forcing(*caller(sys._getframe(1)), is_whole))

    def note_encoding(self) -> None:
        """A JPEG that the sample makes for itself, as an augmentation, is never seen again."""
        self.notice_sample()
        self._has_encoded = True

    def open_jpeg(
        self, data: bytes, decode: Callable[[bytes], _core.Picture] | None
    ) -> _core.Picture | None:
        cache = None if self._has_encoded else self._cache()
        picture, was_cached = _core.Picture.of_jpeg(data, cache, decode)
        if picture is not None:
            self.make_room(picture.size[0] * picture.size[1] * picture.channels)
            self.tally.add(Tally.IMAGES, Tally.CACHED if was_cached else Tally.DEFERRED)
            if cache is not None and not was_cached and not cache.has_room(2 * len(data)):
                self.tally.add(Tally.FULL_CACHE, cache.budget)
        return picture

    def _living_images(self) -> list[Any]:
        """Of the current sample."""
        first, images = self._first_of_sample, self._images
        alive = [image for reference in images[first:] if (image := reference()) is not None]
        images[first:] = map(weakref.ref, alive)
        return alive

    def _end_sample(self, sheds: bool) -> None:
        self._ahead.end_sample(self._row)
        self._has_encoded, self._held_bytes = False, 0
        alive = self._living_images()
        self._first_of_sample = len(self._images)
        _shed(alive if sheds else ())

    def _end_deferring(self) -> None:
        """Images that outlive it become ordinary ones."""
        if not self._has_hooks:
            return
        self._end_sample(sheds=False)
        self._row = _NO_ROW
        for reference in self._images:
            if (image := reference()) is not None:
                sys.modules["stoker._defer.pillow"].release(image)
        self._images, self._first_of_sample = [], 0
        # After Ctrl-C in the lines above the hooks stay, since an image may yet need them.
        self._has_hooks = False
        hooks.leave()


def _shed(images: Sequence[Any]) -> None:
    for image in images:
        sys.modules["stoker._defer.pillow"].shed(image)


_trials: list[bool] = []


def _pillow_bears_it(work: Batchwork) -> bool:
    """A release of Pillow that Stoker does not know gets one trial, with and without stand-ins."""
    pillow = sys.modules.get("stoker._defer.pillow")
    if pillow is None or not pillow.needs_trial():
        return True
    if not _trials:
        sums = work.tally.take()
        hooks.enter()
        try:
            wanted, current.work = pillow.trial(), work
            _trials.append(pillow.trial() == wanted)
        except Exception:
            _trials.append(False)
        finally:
            current.work, work.tally.sums = None, sums
            hooks.leave()
    if not _trials[0]:
        work.tally.add(Tally.DISTRUSTED, "all of this release of Pillow")
    return _trials[0]
