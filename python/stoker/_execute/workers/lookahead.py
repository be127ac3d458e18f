"""Keeps storage busy with the requests that wait for a worker."""

import pickle
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._execute.executors import PipelineFront, Reader
from stoker._order.requests import Request

# Each worker is told of so many samples ahead: a quarter of a second of its fastest work.
ROWS_AHEAD = 256


class Hint(NamedTuple):
    """Tells a worker of a request that it will get."""

    indices: NDArray[np.int64]
    certain: bool
    """If not, it is a guess at the next pass."""


class Hints:
    """Each worker reads for itself, and so learns of its requests well before it may make them."""

    def __init__(self, notify: Callable[[int, bytes], None], workers: int, guesses: bool) -> None:
        """With `guesses`, the workers outlive the pass."""
        self._notify, self._workers, self._guesses = notify, workers, guesses
        self._guessed = 0
        self._rows = 0  # of the requests that are not retired, and of the guesses

    def wants_more(self) -> bool:
        return self._rows < ROWS_AHEAD * self._workers

    def add(self, request: Request, worker: int, waits: bool) -> None:
        self._rows += len(request.indices)
        if waits and isinstance(request.indices, np.ndarray):
            self._notify(worker, pickle.dumps(Hint(request.indices, certain=True)))

    def retire(self, rows: int) -> None:
        """The oldest request's batch has been taken."""
        self._rows -= rows

    def reader(self) -> Reader:
        return self

    def wants_guess(self) -> bool:
        return self._guesses and self.wants_more()

    def expect(self, indices: NDArray[np.int64], runs: Sequence[Sequence[int]]) -> None:
        hint = Hint(indices, certain=False)
        self._notify(self._guessed % self._workers, pickle.dumps(hint))
        self._guessed += 1
        self._rows += len(indices)

    def ready(self) -> bool:
        return True

    def wait(self, timeout: float) -> None:
        pass

    def take(self) -> Sequence[NDArray[np.uint8] | None]:
        return ()


class Relay(PipelineFront):
    """The samples of a run belong to the batches of all workers. So the trainer's process reads
    it, and each request takes its samples' stored bytes along."""

    def __init__(self, dataset: _core.Dataset, pool: _core.BufferPool) -> None:
        self._pipeline = _core.Pipeline(dataset, pool, threads=2, prefetch=1, decodes=False)

    def add(self, request: Request, worker: int, waits: bool) -> None:
        self.submit(request)

    def retire(self, rows: int) -> None:
        pass

    def take(self) -> Sequence[NDArray[np.uint8] | None]:
        """The stored bytes of the oldest request."""
        return self._pipeline.take_stored(0)
