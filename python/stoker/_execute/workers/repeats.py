"""Notices workers that each give the whole of an iterable dataset."""

from stoker._base.arguments import warn
from stoker._base.types import Batch, Dataset
from stoker._data.sources import size_of
from stoker._execute.workers.transport import digest

# One equal batch may be chance, such as padding.
_COMPARED_BATCHES = 2


class RepeatWatch:
    """For one loader. It warns once."""

    def __init__(self, dataset: Dataset, workers: int) -> None:
        self._dataset, self._workers = dataset, workers
        self._is_settled = workers < 2
        self._digests: list[list[bytes]] = []
        self._counts: dict[int, int] = {}

    def begin_pass(self) -> None:
        self._digests, self._counts = [[] for _ in range(self._workers)], {}

    def see_batch(self, worker: int, batch: Batch) -> None:
        if self._is_settled or len(self._digests[worker]) == _COMPARED_BATCHES:
            return
        self._digests[worker].append(digest(batch))
        if len(set(self._digests[0])) == _COMPARED_BATCHES and self._began_alike():
            self._warn("begin with the same batches")

    def see_end(self, worker: int, items: int) -> None:
        self._counts[worker] = items
        if self._is_settled or len(self._counts) < self._workers:
            return
        self._is_settled = True
        if items > 0 and set(self._counts.values()) == {items}:
            if len(self._digests[0]) == 1 and self._began_alike():
                self._warn("give the same batch")
            elif items == size_of(self._dataset):
                self._warn(f"give as many items each as the whole dataset has ({items:,})")

    def _began_alike(self) -> bool:
        return all(digests == self._digests[0] for digests in self._digests)

    def _warn(self, finding: str) -> None:
        self._is_settled = True
        warn(
            f"All {self._workers} workers of {type(self._dataset).__qualname__} {finding}, so each "
            f"sample comes {self._workers} times. Divide the stream in __iter__ by the id and "
            "num_workers of get_worker_info(), or pass num_workers=1."
        )
