"""What deferring has seen. Workers send theirs along with their batches."""

from collections import Counter
from typing import Any, NamedTuple


class Forcing(NamedTuple):
    """A call that needed pixels, so that deferring ended there."""

    call: str
    line: str
    is_whole: bool
    """Whether it needed every pixel of a file."""


class Tally:
    """Sums, each under a kind and a key."""

    SAMPLES = "samples"
    # By how the file was decoded: DEFERRED, CACHED, NATIVE for a dataset that the core reads, or
    # else the kind of file, which its library has decoded.
    IMAGES = "images"
    DEFERRED, CACHED, NATIVE = "deferred", "cached", "native"
    # Image files that were opened by their paths, by whether they had been read ahead.
    PATHS = "paths"
    # How many batches had read-ahead turned on.
    READING_AHEAD = "reading ahead"
    # How many batches ran without stand-ins, because many before them had no image.
    UNWATCHED = "unwatched"
    STEPS = "steps"
    FORCINGS = "forcings"
    # Kinds of steps that are left to their library, because its pixels are not the core's.
    DISTRUSTED = "distrusted"
    # Of the samples that were timed: by the user's line, and PIXELS for the work of the core.
    SECONDS = "seconds"
    PIXELS = ""
    # The budget of a cache that had no room.
    FULL_CACHE = "full cache"
    WARNINGS = "warnings"

    def __init__(self) -> None:
        self.sums: dict[tuple[str, Any], float] = {}

    def add(self, kind: str, key: object = None, amount: float = 1) -> None:
        sums = self.sums
        sums[kind, key] = sums.get((kind, key), 0) + amount

    def merge(self, sums: dict[tuple[str, Any], float]) -> None:
        for (kind, key), amount in sums.items():
            self.add(kind, key, amount)

    def take(self) -> dict[tuple[str, Any], float]:
        """All sums so far. The tally starts again from nothing."""
        sums, self.sums = self.sums, {}
        return sums

    def get(self, kind: str, key: object = None) -> float:
        return self.sums.get((kind, key), 0)

    def of(self, kind: str) -> Counter[Any]:
        return Counter({key: sum for (own, key), sum in self.sums.items() if own == kind})
