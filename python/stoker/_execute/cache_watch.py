"""Adds the hits and misses of a dataset's caches to a loader's statistics."""

from dataclasses import dataclass, field
from typing import Any

from stoker import _core
from stoker._data.sources import Source


@dataclass
class CacheWatch:
    """Passes on to a meter what a source's caches count from now on."""

    source: Source
    meter: _core.WorkMeter
    _seen: tuple[int, int] = field(init=False)

    def __post_init__(self) -> None:
        self._seen = self._totals()

    def counts(self) -> list[dict[str, Any]]:
        catalogs = {id(leaf.catalog): leaf.catalog for leaf in self.source.leaves}
        return list(filter(None, (catalog.cache_counts() for catalog in catalogs.values())))

    def update(self) -> None:
        (hits, misses), self._seen = self._seen, self._totals()
        self.meter.count_cache(self._seen[0] - hits, self._seen[1] - misses)

    def _totals(self) -> tuple[int, int]:
        counts = self.counts()
        return sum(one["hits"] for one in counts), sum(one["misses"] for one in counts)
