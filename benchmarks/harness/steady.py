"""Times a loader in its steady state."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

WARM_UP_SECONDS = 1.0


@dataclass
class Stream:
    """Endless (images, labels) batches."""

    batches: Iterator[Any]
    # Workers that each make whole batches finish them together. The clock is read only between
    # such bursts, so that as much work is under way when it starts as when it stops.
    burst: int = 1
    # Enough for the loader to have touched all its buffers. With 0 the clock covers its start too.
    warm_up_bursts: int = 4
    # Added to the report's description of the contender.
    note: str = ""
    # For a loader that would leave something behind if its workers were killed.
    close: Callable[[], object] = lambda: None

    @classmethod
    def of_epochs(cls, loader: Iterable[Any], note: str = "") -> "Stream":
        return cls(itertools.chain.from_iterable(itertools.repeat(loader)), note=note)

    def drain(self, seconds: float, bursts: int = 1) -> int:
        """Takes whole bursts, at least that many and for at least that long; counts the images."""
        deadline = time.perf_counter() + seconds
        images = taken = 0
        while taken < bursts or time.perf_counter() < deadline:
            images += sum(len(next(self.batches)[0]) for _ in range(self.burst))
            taken += 1
        return images


@dataclass(frozen=True)
class Timing:
    images: int
    seconds: float
    cpu_seconds: float

    @property
    def rate(self) -> float:
        return self.images / self.seconds


def measure(
    stream: Stream, seconds: float, cpu_clock: Callable[[], float] = time.process_time
) -> Timing:
    """The warm-up takes batches as fast as they come, so none is waiting when the clock starts."""
    if stream.warm_up_bursts > 0:
        stream.drain(min(seconds, WARM_UP_SECONDS), stream.warm_up_bursts)
    cpu_start, start = cpu_clock(), time.perf_counter()
    images = stream.drain(seconds)
    return Timing(images, time.perf_counter() - start, cpu_clock() - cpu_start)
