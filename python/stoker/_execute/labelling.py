"""The labels of a native batch, where they are no table of numbers or have a target_transform."""

import contextlib
from collections.abc import Sequence

from stoker._base.types import Batch
from stoker._data.fields import Record
from stoker._data.sources import Source
from stoker._execute.workers.collate import default_collator
from stoker._order.requests import Request
from stoker._random.keyed import KeyedRngs, seed_by_index


class Labeller:
    """Gives the labels that a worker would, with the same random numbers."""

    def __init__(self, source: Source, output: str, seeded: dict[str, int]) -> None:
        """`seeded` is as `seed_by_index` takes it."""
        self._source, self._seeded = source, seeded
        self._collate = default_collator(output, batched=True)
        self._may_draw = bool(source.steps)

    def __call__(self, request: Request, records: Sequence[Record | None]) -> Batch:
        labels = []
        with KeyedRngs() if self._may_draw else contextlib.nullcontext() as seed:
            rows = zip(map(int, request.indices), request.keys.tolist(), records, strict=True)
            for index, key, record in rows:
                if seed is not None:
                    seed(key)
                    seed_by_index(self._seeded, index)
                labels.append(self._source.label(index, record))
        return self._collate(tuple(labels))
