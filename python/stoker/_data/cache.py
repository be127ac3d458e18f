"""The datasets' and the loader's `cache` and `cache_size` arguments."""

import numbers
import os
import warnings
from typing import Literal, NamedTuple

from stoker import _core

CachePlace = str | bytes | os.PathLike[str] | os.PathLike[bytes] | Literal[False] | None
CacheSize = int | float | str | None


class CacheInfo(NamedTuple):
    hits: int
    """Samples that the cache has served to this dataset, also in forked workers."""
    misses: int
    """Samples that it has read from the source."""
    bytes: int
    """What the cache holds, for all datasets."""
    budget: int
    full: bool
    """Whether the latest miss found no room."""


class Cache(NamedTuple):
    """The arguments, or else the environment's variables."""

    folder: bytes = b""
    """Absolute; empty for no cache."""
    budget: int | None = None
    is_given: bool = False
    """Whether an argument names the folder, and not the environment."""

    @classmethod
    def choose(cls, cache: CachePlace = None, size: CacheSize = None) -> "Cache":
        if cache is False:
            return cls()
        if cache is not None and not isinstance(cache, (str, bytes, os.PathLike)):
            raise _core.UsageError(
                f"cache must be the path of a folder on a local disk, or False, not {cache!r:.60}."
            )
        if isinstance(size, numbers.Real) and not isinstance(size, bool):
            size = f"{float(size):f}"
        place = b"" if cache is None else os.path.expanduser(os.fsencode(cache))
        folder = _core.chosen_cache(place)
        if not folder:
            return cls()
        return cls(folder, _core.chosen_cache_size("" if size is None else str(size)), bool(place))

    def serve(self, catalog: _core.Catalog) -> _core.Catalog:
        """Puts the cache, if there is one, in front of the catalog's images."""
        if self.folder and (problem := catalog.use_cache(self.folder, self.budget)):
            warnings.warn(problem, stacklevel=3)
        return catalog
