"""Keeps storage busy with the requests that wait for a worker."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker import _core
from stoker._requests import Request

# Each worker is told of so many samples ahead: a quarter of a second of its fastest work.
_ROWS_A_WORKER = 256


class Hint(NamedTuple):
    """Tells a worker of a request that it will get."""

    indices: Any
    certain: bool
    """If not, it is a guess at the next pass."""


class Hints:
    """Each worker reads for itself, and so learns of its requests well before it may make them."""

    def __init__(self, notify: Callable[[int, bytes], None], workers: int, guesses: bool) -> None:
        """With `guesses`, the workers outlive the pass."""
        self._notify, self._workers, self._guesses = notify, workers, guesses
        self._guessed = 0
        self._guessed_rows = 0

    def wants_more(self, rows: int) -> bool:
        """`rows` are submitted and not taken."""
        return rows < _ROWS_A_WORKER * self._workers

    def add(self, request: Request, worker: int, waits: bool) -> None:
        if waits and isinstance(request.indices, np.ndarray):
            self._notify(worker, pickle.dumps(Hint(request.indices, certain=True)))

    def wants_guess(self, rows: int) -> bool:
        return self._guesses and self.wants_more(rows + self._guessed_rows)

    def expect(self, request: Request) -> None:
        hint = Hint(request.indices, certain=False)
        self._notify(self._guessed % self._workers, pickle.dumps(hint))
        self._guessed += 1
        self._guessed_rows += len(request.indices)

    def ready(self) -> bool:
        return True

    def wait(self, timeout: float) -> None:
        pass

    def take(self) -> Sequence[Any]:
        return ()


class Relay:
    """The samples of a run belong to the batches of all workers. So the trainer's process reads
    it, and each request takes its samples' stored bytes along."""

    def __init__(self, dataset: _core.Dataset, pool: _core.BufferPool) -> None:
        self._pipeline = _core.Pipeline(dataset, pool, threads=2, prefetch=1, decodes=False)

    def wants_more(self, rows: int) -> bool:
        return self._pipeline.wants_more()

    def add(self, request: Request, worker: int, waits: bool) -> None:
        self._pipeline.submit(request.indices, request.keys, request.runs)

    def wants_guess(self, rows: int) -> bool:
        return self._pipeline.wants_guess()

    def expect(self, request: Request) -> None:
        self._pipeline.expect(request.indices, request.runs)

    def ready(self) -> bool:
        return self._pipeline.ready()

    def wait(self, timeout: float) -> None:
        self._pipeline.wait(timeout)

    def take(self) -> Sequence[Any]:
        """The stored bytes of the oldest request."""
        return self._pipeline.take_stored(0)
