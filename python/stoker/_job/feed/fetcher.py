"""Surrounds torch's fetcher, which calls the dataset and collates, with deferring."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.data._utils import fetch

from stoker import _core
from stoker._base.types import Batch, Index
from stoker._defer.batch import Batchwork, Deferral
from stoker._defer.tally import Tally
from stoker._execute.workers.collate import columns_for, stack_as_torch_does, stacking_by
from stoker._execute.workers.failures import COLLATING, READING
from stoker._execute.workers.fetch import Progress
from stoker._execute.workers.meters import Meters

_MAP, _STREAM = (vars(fetch).get(f"_{kind}DatasetFetcher") for kind in ("Map", "Iterable"))


class Fetcher:
    @staticmethod
    def suits(torchs: Any) -> bool:
        names = {"dataset", "auto_collation", "collate_fn"}
        return type(torchs) in (_MAP, _STREAM) and names <= vars(torchs).keys()

    def __init__(
        self, torchs: Any, deferral: Deferral, progress: Progress, processes: int, meters: Meters
    ) -> None:
        self._torchs, self._progress = torchs, progress
        self._meter = _core.PythonMeter(meters.work)
        self._is_map, dataset = type(torchs) is _MAP, torchs.dataset
        is_batched = self._is_batched = bool(torchs.auto_collation)
        columns = columns_for(torchs.collate_fn) if self._is_map and is_batched else None
        self._work = Batchwork(deferral, dataset, progress, processes, meters.tally, columns)
        self._tells_rows = is_batched and (not self._is_map or _only_loops(dataset))
        torchs.collate_fn = _Collation(torchs.collate_fn, progress, self._work)
        self._collation = torchs.collate_fn

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_torchs"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._torchs, name, value)

    def expect(self, indices: object) -> None:
        """Says which batch comes after those expected so far."""
        if self._is_map and self._is_batched and type(indices) is list:
            self._work.expect(indices)

    def fetch(self, indices: Any) -> Batch:
        work, is_list = self._work, self._is_batched and type(indices) is list
        rows = indices if is_list else [indices]
        if self._is_map:
            work.begin_batch(rows, rows)
        else:
            work.tally.add(Tally.SAMPLES, None, len(rows))
        self._progress.at(READING if self._is_batched else 0)
        self._meter.start()
        with work:
            if work.is_deferring and rows:
                indices = self._watched(indices, len(rows), is_list and self._tells_rows)
            batch = self._torchs.fetch(indices)
            work.lines.stop()
        self._meter.stop(len(rows))
        return batch

    def _watched(self, indices: Any, count: int, tells_rows: bool) -> Any:
        timed = self._work.lines.rows_to_time(count)
        self._collation.weight = len(timed) / count
        if tells_rows:
            return _Rows(indices, self._progress, self._work, timed)
        if timed:
            self._work.lines.start(len(timed) / count)
        return indices


def _only_loops(dataset: Any) -> bool:
    """Whether nothing but torch's own loop over `__getitem__` gets the batch's indices."""
    while type(dataset) is torch.utils.data.Subset:
        dataset = dataset.dataset
    names = [*(vars(kind) for kind in type(dataset).__mro__), getattr(dataset, "__dict__", {})]
    return not any("__getitems__" in one or "__getattr__" in one for one in names)


class _Rows:
    """A batch's indices, which tell how far torch's loop has come."""

    def __init__(
        self, indices: Sequence[Index], progress: Progress, work: Batchwork, timed: range
    ) -> None:
        self._indices, self._at, self._lines, self._timed = indices, progress.at, work.lines, timed

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Index]:
        for row, index in enumerate(self._indices):
            self._at(row)
            if row in self._timed:
                self._lines.start(1)
                yield index
                self._lines.stop()
            else:
                yield index
        self._at(READING)


class _Collation:
    def __init__(self, collate: Any, progress: Progress, work: Batchwork) -> None:
        self._collate, self._progress, self._work = collate, progress, work
        self._with_own_stacking = stacking_by(collate, stack_as_torch_does)
        self._in_worker = torch.utils.data.get_worker_info() is not None
        self.weight = 0.0  # with which the collation is timed

    def __call__(self, samples: Any) -> Batch:
        self._progress.at(COLLATING)
        work = self._work
        if not work.is_deferring:
            return (self._with_own_stacking if self._in_worker else self._collate)(samples)
        if self.weight:
            work.lines.stop()
            work.lines.start(self.weight)
        return self._with_own_stacking(samples)
