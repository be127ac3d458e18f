"""What a loader's statistics and its explanation say about deferred images."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from stoker import _core
from stoker._base.arguments import warn
from stoker._base.text import storable
from stoker._defer.tally import Tally

# A pass with fewer samples so far is reported together with the one before it.
_ENOUGH_SAMPLES = 64
_MOST_NAMED = 3
_LEAST_NAMED_SHARE = 0.05
_BY_THE_CORE = (Tally.DEFERRED, Tally.CACHED, Tally.NATIVE)


class DeferredReport:
    def __init__(self) -> None:
        self.tally = Tally()
        self._earlier: dict[tuple[str, Any], float] = {}
        self._warned: set[str] = set()
        self._keys_seen = 0

    def begin_pass(self) -> None:
        self._earlier = self._recent().sums
        self.tally.take()
        self._keys_seen = 0

    def warn(self, say: Callable[[str], None] = warn) -> None:
        """Of a cache that cannot be used, once for all workers."""
        if len(self.tally.sums) > self._keys_seen:
            self._keys_seen = len(self.tally.sums)
            for text in self.tally.of(Tally.WARNINGS).keys() - self._warned:
                self._warned.add(text)
                say(text)

    def share(self) -> float | None:
        """Of the decoded images, those that the core took. None if there were none."""
        images = self._recent().of(Tally.IMAGES)
        return sum(images[one] for one in _BY_THE_CORE) / images.total() if images else None

    def describe(self, setup: _core.Setup, is_on: bool, has_cache: bool) -> None:
        tally, facts = self._recent(), setup.deferred
        images, paths = tally.of(Tally.IMAGES), tally.of(Tally.PATHS)
        seconds = tally.of(Tally.SECONDS)
        facts.is_on = is_on
        facts.opens_images, facts.reads_ahead = bool(paths), paths[True] > paths[False]
        facts.pixel_share = seconds[Tally.PIXELS] / (seconds.total() or 1)
        facts.jpeg_share = images[Tally.DEFERRED] / max(tally.get(Tally.SAMPLES), 1)
        if slowest := _slowest_lines(seconds):
            facts.slowest_line, facts.slowest_share = storable(slowest[0][0]), slowest[0][1]
        for forcing, count in tally.of(Tally.FORCINGS).most_common():
            if forcing.is_whole and 2 * count >= images.total():
                facts.forcing_line = storable(f"{forcing.line} ({forcing.call})")
                break
        jpegs = images[Tally.CACHED] + images[Tally.DEFERRED]
        if setup.data == _core.Data.python and jpegs and has_cache:
            setup.has_cache, facts.cache_hit_share = True, images[Tally.CACHED] / jpegs
            for budget in tally.of(Tally.FULL_CACHE):
                setup.cache_is_full, setup.cache_budget = True, budget

    def lines(self, is_on: bool) -> Iterator[str]:
        """For `explain()`."""
        tally = self._recent()
        if not is_on:
            yield "Deferring is off, so the Python steps do all their own pixel work and reading."
        elif not (samples := int(tally.get(Tally.SAMPLES))):
            yield "Their pixel work is deferred to the core. Ask again after a few batches."
        else:
            yield f"In the latest {samples:,} samples:"
            yield from (f"  {line}" for line in _findings(tally))

    def _recent(self) -> Tally:
        both = Tally()
        both.merge(self.tally.sums)
        if both.get(Tally.SAMPLES) < _ENOUGH_SAMPLES:
            both.merge(self._earlier)
        return both


def _findings(tally: Tally) -> Iterator[str]:
    images, paths = tally.of(Tally.IMAGES), tally.of(Tally.PATHS)
    if by_core := sum(images[one] for one in _BY_THE_CORE):
        cached = (
            f", {images[Tally.CACHED]:,} of them from the cache" if images[Tally.CACHED] else ""
        )
        yield f"The core decoded {by_core:,} images{cached}."
    for kind, count in images.most_common():
        if kind not in _BY_THE_CORE:
            yield f"Pillow or OpenCV decoded {count:,} {kind}."
    if steps := tally.of(Tally.STEPS):
        yield f"Deferred to the core: {', '.join(steps)}."
    elif not images:
        yield "Nothing was deferred: no image was decoded by Pillow, cv2.imread or cv2.imdecode."
    if unwatched := int(tally.get(Tally.UNWATCHED)):
        yield f"Stoker did not look into {unwatched:,} batches, since many before had no image."
    for name in tally.of(Tally.DISTRUSTED):
        yield f"Not deferred, since the installed library gives other pixels than Stoker: {name}."
    for (call, line, is_whole), count in tally.of(Tally.FORCINGS).most_common(_MOST_NAMED):
        what = "the whole image" if is_whole else "pixels"
        cost = " A crop before it would decode less." if is_whole and "fit" not in call else ""
        yield f"{line or 'The loader'} needed {what} for {call}, {count:,} times.{cost}"
    if paths[True]:
        yield f"{paths[True]:,} of {paths.total():,} image files came from the read-ahead."
    seconds = tally.of(Tally.SECONDS)
    shares = [f"{share:.0%} at {line}" for line, share in _slowest_lines(seconds)]
    if seconds[Tally.PIXELS] >= _LEAST_NAMED_SHARE * seconds.total() > 0:
        shares.insert(0, f"{seconds[Tally.PIXELS] / seconds.total():.0%} in the core")
    if shares:
        yield f"Their time: {', '.join(shares)}."


def _slowest_lines(seconds: Counter[Any]) -> list[tuple[str, float]]:
    total = seconds.total() or 1
    shares = [(line, own / total) for line, own in seconds.most_common() if line]
    return [one for one in shares[:_MOST_NAMED] if one[1] >= _LEAST_NAMED_SHARE]
