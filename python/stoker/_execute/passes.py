"""One pass over a loader: requests go out ahead, and the position follows what is delivered."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from stoker import _core
from stoker._base.types import Batch
from stoker._execute.executors import Executor, Stream, plain_indices
from stoker._execute.finisher import Finisher, Finishing
from stoker._execute.replacing import Mended, Replacement, Reporter, as_delivered
from stoker._order.requests import Request, Requests

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Delivery:
    batch: Batch
    request: Request | None
    """With the substitutes of bad images. None for an iterable dataset."""
    last: bool
    padding: int = 0
    """How many of the last rows are padding."""


class MapPass:
    """In a forked child, or after Ctrl-C in a hand-over, it goes on with a new executor."""

    def __init__(
        self,
        walk: _core.Walk,
        requests: Requests,
        make_executor: Callable[[], Executor],
        finisher: Finisher,
        report: Reporter,
    ) -> None:
        self.walk, self._report = walk, report
        self._replacements: list[Replacement] = []  # of the batch that was taken last
        self._requests, self._make_executor, self._finisher = requests, make_executor, finisher
        self._taken = 0
        self._submitted: deque[Request] = deque()
        self._executor: Executor | None = None
        self._process = os.getpid()
        # Whether the executor holds just what is submitted and not started. Ctrl-C leaves it false.
        self._in_step = True
        self._lost_order = False  # Ctrl-C has ended the generators behind `requests`.
        # The oldest submitted batch, if its pinning or its copy to the device has begun.
        self._started: Finishing | None = None

    def next(self, timeout: float) -> Delivery | None:
        if self._lost_order:
            raise _core.UsageError(
                "This pass was interrupted inside its sampler, and cannot go on. For the rest of "
                "its epoch, call loader.load_state_dict(loader.state_dict()) and iterate again."
            )
        for _ in range(self._ask(lambda: self._requests.advance(self._taken))):
            self._in_step = False
            self._submitted.pop()
        if not self._submitted and self._ask(self._requests.peek) is None:
            return None
        executor = self._fed_executor()
        if self._started is None:
            executor.wait(timeout)
            self._start(executor, timeout)
            self._fed_executor()
        assert self._started is not None
        self._started.wait(timeout)
        started, self._started = self._started, None
        request = self._submitted.popleft()
        self._taken += 1
        last = not self._submitted and self._ask(self._requests.has_ended)
        try:
            batch = started.result()
            self._report(self._replacements)
        except BaseException:
            self.walk.skip()
            raise
        finally:
            if last:
                self.close()
        self.walk.deliver()
        padding = len(request.valid) - int(request.valid.sum()) if last else 0
        request = as_delivered(request, self._replacements)
        if last:
            self.walk.stop()
        elif self._finisher.overlaps and self._submitted and executor.ready():
            self._start(executor, timeout)
        return Delivery(batch, request, last, padding)

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.close()

    def _start(self, executor: Executor, timeout: float) -> None:
        self._in_step = False
        self._started = self._finisher.start(lambda: self._take(executor, timeout))
        self._in_step = True

    def _take(self, executor: Executor, timeout: float) -> Batch:
        taken = executor.take(timeout)
        batch, self._replacements = taken if isinstance(taken, Mended) else (taken, [])
        return batch

    def _fed_executor(self) -> Executor:
        if self._executor is None or self._process != os.getpid() or not self._in_step:
            self._in_step = False
            self.close()
            self._executor, self._process, self._started = self._make_executor(), os.getpid(), None
            for request in self._submitted:
                self._executor.submit(request)
            self._in_step = True
        while (upcoming := self._ask(self._requests.peek)) is not None:
            if len(self._submitted) >= 2 and not self._executor.wants_more():
                return self._executor
            self._in_step = False
            self._executor.submit(upcoming)
            self._submitted.append(upcoming)
            self._requests.pop()
            self._in_step = True
        # The next epoch's first reads start while this one's last batches are made.
        reader = self._executor.reader()
        while reader is not None and reader.wants_guess() and (fields := self.walk.guess()):
            guess = Request(*fields)
            reader.expect(plain_indices(guess), guess.runs)
        return self._executor

    def _ask(self, question: Callable[[], _Answer]) -> _Answer:
        """Asks something that may run the user's sampler."""
        try:
            return question()
        except BaseException as error:
            self._lost_order = not isinstance(error, Exception)
            raise


class StreamPass:
    """Over an iterable dataset, whose end shows only when it comes."""

    def __init__(self, walk: _core.Walk, stream: Stream, finisher: Finisher) -> None:
        self.walk = walk
        self._stream, self._finisher = stream, finisher
        self._started: Finishing | None = None  # The next batch, if it was taken early.

    def next(self, timeout: float) -> Delivery | None:
        self._started = self._started or self._finisher.start(lambda: self._stream.take(timeout))
        assert self._started is not None
        self._started.wait(timeout)
        started, self._started = self._started, None
        try:
            batch = started.result()
        except StopIteration:
            return None
        self.walk.deliver()
        if self._finisher.uses_threads:
            self._started = self._finisher.start(lambda: self._stream.take(timeout, waits=False))
        return Delivery(batch, None, last=False)

    def close(self) -> None:
        self._stream.close()
