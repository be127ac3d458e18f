"""Reads a dataset's image files before it opens them, wherever storage makes it wait."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._base.types import Index, Indices
from stoker._defer.guesses import Guesser
from stoker._defer.tally import Tally

# A sample that opens more files than this is not read ahead.
_MOST_PATHS = 256


class ReadAhead:
    """For one pass in one process. It starts once samples that open images have blocked.

    The dataset's code is never run to learn its paths, since that may have side effects. They are
    guessed, and a guess is used only if the dataset then opens that very path.
    """

    def __init__(
        self,
        guesser: Guesser,
        cache: Callable[[], _core.OpenCache | None],
        processes: int,
        tally: Tally,
    ) -> None:
        self._guesser, self._cache, self._processes, self._tally = guesser, cache, processes, tally
        self._reader: _core.PathReader | None = None
        # The batches that follow the current one, each with its number.
        self._upcoming: dict[Hashable, tuple[int, Indices]] = {}
        self._numbers = 0
        self._indices: Sequence[Index] = ()  # of the current batch
        self._opened: list[bytes] = []  # by the current sample
        self._meter = _core.BlockMeter()
        self._blocked_samples, self._patience = 0, 2

    @property
    def is_on(self) -> bool:
        return self._reader is not None

    def expect(self, indices: Indices) -> None:
        """Says which batch comes after those expected so far. It may be said twice."""
        if (key := _key_of(indices)) not in self._upcoming:
            self._upcoming[key] = self._guess(indices), indices

    def begin_batch(self, indices: Indices, rows: Sequence[Index]) -> None:
        self._indices, key = rows, _key_of(indices)
        while key in self._upcoming:
            number, _ = self._upcoming.pop(next(iter(self._upcoming)))
            if self._reader is not None:
                self._reader.begin(number)
        if self._reader is not None:
            self._tally.add(Tally.READING_AHEAD)

    def content(self, path: Any) -> bytes | None:
        """What the file holds now. None if the caller must read it."""
        name = os.fsencode(path)
        if not self._opened:
            self._cache()  # Opening it blocks, which is not the storage's fault.
            self._meter.start()
        self._opened.append(name)
        content, was_early = self._take(name) or (None, False)
        self._tally.add(Tally.PATHS, was_early)
        return content

    def end_sample(self, row: int) -> None:
        """A row that is not one of the batch's stands for all of them."""
        if not self._opened:
            return
        opened, self._opened = self._opened, []
        has_blocked, was_on = self._meter.stop() > 0, self.is_on
        if self._reader is None:
            # One sample may block by chance, and a whole batch is many.
            weight = 1 if row >= 0 else len(opened)
            self._blocked_samples = max(self._blocked_samples + (weight if has_blocked else -1), 0)
            if self._blocked_samples >= self._patience:
                self._reader = _core.PathReader(self._cache(), self._processes)
        elif not self._reader.is_useful():
            # The samples may block on something else.
            self._reader, self._blocked_samples = None, 0
            self._patience = 8 * max(self._patience, 32)
        if self._reader is not None and (self._learn(row, opened) or not was_on):
            self._guess_again(self._reader, self._indices[row + 1 :] if row >= 0 else ())

    def _learn(self, row: int, opened: list[bytes]) -> bool:
        indices = self._indices
        if 0 <= row < len(indices):
            return len(opened) <= _MOST_PATHS and self._guesser.teach(indices[row], opened)
        return self._guesser.teach_batch(indices, opened)

    def _guess(self, indices: Iterable[Index]) -> int:
        self._numbers += 1
        if (reader := self._reader) is not None:
            for index in indices.tolist() if isinstance(indices, np.ndarray) else indices:
                for path in self._guesser.guess(index):
                    reader.expect(_absolute(path), self._numbers)
        return self._numbers

    def _guess_again(self, reader: _core.PathReader, rest_of_batch: Sequence[Index]) -> None:
        reader.forget_before(self._numbers + 1)
        self._guess(rest_of_batch)
        for key, (_, indices) in self._upcoming.items():
            self._upcoming[key] = self._guess(indices), indices

    def _take(self, name: bytes) -> tuple[bytes, bool] | None:
        reader = self._reader
        if reader is None or b"\0" in name or (file := reader.take(_absolute(name))) is None:
            return None
        content, stamp, was_early = file
        # This host may have changed the file since the batch began, even in this very sample.
        try:
            now = os.stat(name)
        except OSError:
            return None
        is_current = stamp == (now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        return (content, was_early) if is_current else None


def _key_of(indices: Indices) -> Hashable:
    return indices.tobytes() if isinstance(indices, np.ndarray) else id(indices)


def _absolute(path: bytes) -> bytes:
    try:
        return path if path.startswith(b"/") else os.path.join(os.getcwdb(), path)
    except OSError:  # The working directory is gone.
        return path
