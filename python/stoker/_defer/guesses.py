"""Guesses which files a sample will open, from those that other samples have opened."""

import bisect
import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker import _core
from stoker._base.types import Dataset, Index
from stoker._defer.lookups import Lookup, lookups

# A rule must explain so many samples.
_EXAMPLES = 3
_MOST_RULES = 64


def _stem(text: str) -> str:
    return os.path.splitext(text)[0]


_TEXT_FORMS: list[Callable[[Any], str]] = [
    str,
    _stem,
    os.path.basename,
    lambda text: _stem(os.path.basename(text)),
]
_NUMBER_FORMS: list[Callable[[Any], str]] = [
    (lambda number, width=width, first=first: f"{number + first:0{width}d}")  # type: ignore[misc]
    for first in (0, 1)
    for width in range(1, 13)
]


class _Piece(NamedTuple):
    """A part of a path that differs from sample to sample."""

    lookup: Lookup
    form: Callable[[Any], str]
    texts: tuple[str, ...]
    """What it is in each of the examples."""


Rule = list[str | _Piece]


def _rule_for(paths: Sequence[str], pieces: list[_Piece]) -> Rule | None:
    """Covers all that differs among the paths with pieces, which come longest first."""
    if len(set(paths)) == 1:
        return [paths[0]]
    fitting = [one for one in pieces if all(map(str.__contains__, paths, one.texts))]
    if not fitting:
        return None
    for split in (str.rpartition, str.partition):
        before, _, after = zip(*map(split, paths, fitting[0].texts), strict=True)
        if (left := _rule_for(before, fitting)) and (right := _rule_for(after, fitting)):
            return [*left, fitting[0], *right]
    return None


class _Rules:
    """For one dataset: a rule for the first file that a sample opens, the second, and so on."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._rules: list[Rule] = []
        self._examples: deque[tuple[int, list[bytes]]] = deque(maxlen=_EXAMPLES)
        self._misses, self._patience = 0, _EXAMPLES

    def guess(self, index: int) -> list[bytes]:
        paths = []
        for rule in self._rules:
            with contextlib.suppress(Exception):
                parts = (
                    one if isinstance(one, str) else one.form(one.lookup(index)) for one in rule
                )
                paths.append(os.fsencode("".join(parts)))
        return paths

    def note_miss(self, index: int, paths: list[bytes]) -> bool:
        """True if it has new rules. It tries ever more seldom."""
        if self._misses == 0 and self._examples:
            # The last rules may have taken for constant what only their examples had in common.
            self._examples = deque([self._examples[0]], maxlen=_EXAMPLES)
        self._examples.append((index, paths))
        self._misses += 1
        if self._misses < self._patience or len(self._examples) < _EXAMPLES:
            return False
        self._misses, self._patience = 0, self._patience * 2
        return self.learn(list(self._examples))

    def learn(self, examples: list[tuple[int, list[bytes]]]) -> bool:
        indices, opened = zip(*examples, strict=True)
        try:
            found = lookups(self._dataset, indices)
        except Exception:  # Another thread may change the dataset, or a library be unlike itself.
            return False
        pieces = [
            _Piece(lookup, form, texts)
            for lookup in found
            for form in (_TEXT_FORMS if type(lookup.values[0]) is str else _NUMBER_FORMS)
            if len({type(value) for value in lookup.values}) == 1
            and all(texts := tuple(map(form, lookup.values)))
            and len(set(texts)) > 1
        ]
        pieces.sort(key=lambda piece: -sum(map(len, piece.texts)))
        files = list(zip(*opened, strict=False))[:_MOST_RULES]
        rules = [_rule_for([os.fsdecode(path) for path in paths], pieces) for paths in files]
        self._rules = [rule for rule in rules if rule] or self._rules
        return any(rules)


class Recollection:
    """The paths of earlier epochs, for a dataset that no rule explains. Forked workers share it."""

    def __init__(self) -> None:
        self.memory: _core.PathMemory | None = None

    def __reduce__(self) -> tuple[type["Recollection"], tuple[()]]:
        return Recollection, ()

    def prepare(self, samples: int) -> None:
        if self.memory is None and samples > 0:
            with contextlib.suppress(OSError, MemoryError):
                self.memory = _core.PathMemory(samples)


class Guesser:
    def __init__(self, dataset: Dataset, recollection: Recollection) -> None:
        self._dataset, self._recollection = dataset, recollection
        self._rules: dict[int, _Rules] = {}  # by the id of a dataset inside Subset and the like

    def guess(self, index: Index) -> list[bytes]:
        if (index := _number(index)) is None or (place := self._locate(index)) is None:
            return []
        memory = self._recollection.memory
        if memory is not None and index >= 0 and (paths := memory.recall(index)):
            return paths.split(b"\0")
        return place[0].guess(place[1])

    def teach(self, index: Index, paths: list[bytes]) -> bool:
        """True if the guesses have changed for other samples too."""
        if (index := _number(index)) is None or (place := self._locate(index)) is None:
            return False
        rules, inner = place
        guessed = rules.guess(inner)
        if (memory := self._recollection.memory) is not None and index >= 0:
            # Where a rule explains some of the files, the others are probably drawn at random.
            is_explained = not set(guessed).isdisjoint(paths)
            memory.remember(index, b"" if is_explained else b"\0".join(paths))
        return guessed != paths and rules.note_miss(inner, paths)

    def teach_batch(self, indices: Sequence[Index], paths: list[bytes]) -> bool:
        """For `__getitems__`, which opens its files sample by sample or column by column."""
        count = len(indices)
        if count == 0 or len(paths) % count != 0:
            return False
        each = len(paths) // count
        by_sample = [paths[row * each : (row + 1) * each] for row in range(count)]
        by_column = [paths[row::count] for row in range(count)]
        # The files of a column usually lie in one folder.
        layout = min(by_sample, by_column, key=_folders_in_columns)
        return any(list(map(self.teach, indices, layout)))

    def _locate(self, index: int) -> tuple[_Rules, int] | None:
        data, dataset = sys.modules.get("torch.utils.data"), self._dataset
        try:
            while data is not None and isinstance(dataset, (data.Subset, data.ConcatDataset)):
                if isinstance(dataset, data.Subset):
                    dataset, index = dataset.dataset, int(dataset.indices[index])
                else:
                    ends = dataset.cumulative_sizes
                    part = bisect.bisect_right(ends, index)
                    dataset, index = dataset.datasets[part], index - (part and ends[part - 1])
        except (LookupError, TypeError, ValueError, AttributeError):
            return None
        if id(dataset) not in self._rules:
            self._rules[id(dataset)] = _Rules(dataset)
        return self._rules[id(dataset)], index


def _number(index: Index) -> int | None:
    return int(index) if isinstance(index, (int, np.integer)) and abs(int(index)) < 2**63 else None


def _folders_in_columns(rows: list[list[bytes]]) -> int:
    return sum(
        len({(os.path.dirname(path), os.path.splitext(path)[1]) for path in column})
        for column in zip(*rows, strict=True)
    )
