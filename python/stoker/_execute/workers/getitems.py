"""Calls a dataset's `__getitems__`, which makes a whole batch at once."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from stoker import _core
from stoker._base.types import Batch, Dataset, Index, Sample
from stoker._execute.workers.failures import READING
from stoker._execute.workers.transport import digest
from stoker._random.keyed import KeyedRngs

Getitems = Callable[[list[Index]], Batch]

_PROBED_ROWS, _PROBES = 4, 4


def getitems_of(dataset: Dataset) -> Getitems | None:
    """None also for torch's Subset, where its `__getitems__` would only loop."""
    data, inner = sys.modules.get("torch.utils.data"), dataset
    while data is not None and type(inner) is data.Subset:
        inner = inner.dataset
    return dataset.__getitems__ if getattr(inner, "__getitems__", None) else None


class BatchGetter:
    """One call for the batch, as torch makes it, or one for each sample.

    With an explicit seed, a sample's random draws must not depend on its batch. So if samples draw,
    each gets a call of its own, unless the call does something to the batch as a whole.
    """

    def __init__(self, getitems: Getitems, keys_rows: bool, at: Callable[[int], None]) -> None:
        self._getitems, self._keys_rows, self._at = getitems, keys_rows, at
        # Tells which call to try first. That saves time, and changes no result.
        self._last_batch_drew = False
        self._mixes_rows: bool | None = None

    def get(self, indices: list[Index], keys: list[int], batch_key: int, rngs: KeyedRngs) -> Batch:
        key = _core.child_key(batch_key, 0)
        if not self._keys_rows or self._mixes_rows:
            return self._together(indices, keys, key, rngs)[0]
        together = None
        if not self._last_batch_drew:
            together = self._together(indices, keys, key, rngs)
            if not together[1] or self._probe_for_mixing(rngs):
                return together[0]
        samples = self._singly(indices, keys, rngs)
        self._last_batch_drew = samples is not None
        ragged = None if samples is None else _ragged_fields(samples)
        if ragged is not None and not ragged:
            return samples
        batch = (together or self._together(indices, keys, key, rngs))[0]
        is_padded = ragged is None or not ragged <= _ragged_fields(batch)
        return batch if is_padded else samples

    def _together(
        self, indices: list[Index], keys: list[int], key: int, rngs: KeyedRngs
    ) -> tuple[Batch, bool]:
        """The samples, and whether any random number was drawn for them."""
        self._at(READING)
        has_drawn = rngs.seed_and_watch(key)
        try:
            return self._getitems(list(indices)), has_drawn()
        except Exception:
            # To name the sample. If all load, it was this call's draws that failed.
            samples = self._singly(indices, keys, rngs)
            if samples is None or not self._keys_rows:
                self._at(READING)
                raise
            return samples, True

    def _singly(
        self, indices: list[Index], keys: list[int], rngs: KeyedRngs
    ) -> list[Sample] | None:
        """None if no sample draws, or if the dataset collates by itself."""
        samples, drew = [], False
        for row, index in enumerate(indices):
            self._at(row)
            if drew:
                rngs.seed(keys[row])
                one = self._getitems([index])
            else:
                has_drawn = rngs.seed_and_watch(keys[row])
                one, drew = self._getitems([index]), has_drawn()
            if not isinstance(one, (list, tuple)) or len(one) != 1:
                return None
            samples.append(one[0])
        return samples if drew else None

    def _probe_for_mixing(self, rngs: KeyedRngs) -> bool:
        """Whether a sample changes with its neighbours, as in MixUp. All workers find the same."""

        def first_row(indices: list[int], key: int) -> bytes:
            rngs.seed(key)
            return digest(self._getitems(indices)[0])

        if self._mixes_rows is None:
            various, alike = list(range(_PROBED_ROWS)), [0] * _PROBED_ROWS
            try:
                self._mixes_rows = any(
                    first_row(various, key) != first_row(alike, key) for key in range(_PROBES)
                )
            except Exception:  # The dataset may lack those indices.
                self._mixes_rows = False
        return self._mixes_rows


def _ragged_fields(samples: object) -> set[object]:
    """The fields in which the samples' shapes differ."""
    if not isinstance(samples, (list, tuple)):
        return set()
    shapes = [_shapes(sample) for sample in samples]
    return {field for one in shapes for field in one if one[field] != shapes[0].get(field)}


def _shapes(sample: Sample) -> dict[object, object]:
    if isinstance(sample, Mapping):
        return {name: _shape(value) for name, value in sample.items()}
    if isinstance(sample, (list, tuple)):
        return {None: len(sample)} | dict(enumerate(map(_shape, sample)))
    return {None: _shape(sample)}


def _shape(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _shapes(value)
    if isinstance(value, (list, tuple)):
        return len(value), _shape(value[0]) if value else None
    return getattr(value, "shape", None) or (value.size if hasattr(value, "getbands") else None)
