"""Has the core write a sample's last tensor straight into its place in the batch."""

import mmap
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Allocate = Callable[[int], NDArray[np.uint8]]
# How many tensors of that shape the sample has made before, and the shape.
_Key = tuple[int, tuple[int, ...]]

_LEAST_BYTES = 256 << 10
# A larger column would leave the CPU's caches before it is read.
_MOST_CACHED_BYTES = 4 << 20
_MOST_BLOCKS = 64


class _Column:
    def __init__(self, values: NDArray[np.float32]) -> None:
        self.values = values
        # By row: the array over its place, which lives as long as any tensor uses that memory.
        self.lent: dict[int, weakref.ref[Any]] = {}

    def is_free(self, row: int) -> bool:
        return row not in self.lent or self.lent[row]() is None


class Recycler:
    """Gives memory for batches again once they are dropped. New pages cost more than the pixels."""

    def __init__(self) -> None:
        # Each block, with the array that lives as long as anything uses it.
        self._blocks: list[tuple[NDArray[np.uint8], weakref.ref[Any]]] = []

    def __call__(self, size: int) -> NDArray[np.uint8]:
        idle = [block for block, user in self._blocks if user() is None and len(block) == size]
        # From malloc, the blocks of one pass after another would fragment the heap.
        block = idle[0] if idle else np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        lent = np.frombuffer(block.data, np.uint8)
        others = [entry for entry in self._blocks if entry[0] is not block]
        # Where none has fitted, the idle blocks are of sizes that have gone out of use.
        others = [
            entry for entry in others[-_MOST_BLOCKS:] if len(idle) > 0 or entry[1]() is not None
        ]
        self._blocks = [*others, (block, weakref.ref(lent))]
        return lent


class Columns:
    """For the default collation, which changes no sample and keeps none.

    It expects each batch to stack the tensors that the last one did: the second that each sample
    made, say. A wrong expectation costs a copy. So does a dataset that keeps its tensors, since the
    batch must not share their memory.
    """

    def __init__(self, allocate: Allocate) -> None:
        self.allocate = allocate
        self._expected: set[_Key] = set()
        self._has_given_up = False
        self._rows = self._row = 0
        self._shapes: dict[tuple[int, ...], int] = {}  # of the current sample's tensors
        self._made: dict[int, tuple[weakref.ref[Any], _Key]] = {}  # by the tensor's id
        self._columns: dict[_Key, _Column] = {}
        self._stacked: list[tuple[Any, _Column]] = []
        self._seen: set[_Key] = set()

    def begin_batch(self, rows: int) -> None:
        self._rows, self._row = rows, -1

    def new_floats(self, shape: tuple[int, ...], row: int) -> tuple[Any, bool]:
        """A tensor, and whether to write it past the CPU's caches."""
        torch = sys.modules["torch"]
        if row != self._row:
            self._row, self._shapes = row, {}
        key = self._shapes.get(shape, 0), shape
        self._shapes[shape] = key[0] + 1
        column = self._column(key) if key in self._expected and 0 <= row < self._rows else None
        if column is None or not column.is_free(row):
            tensor, streams = torch.empty(shape, dtype=torch.float32, device="cpu"), False
        else:
            place = column.values[row]
            column.lent[row] = weakref.ref(place)
            tensor, streams = torch.from_numpy(place), column.values.nbytes > _MOST_CACHED_BYTES
        self._made[id(tensor)] = weakref.ref(tensor), key
        return tensor, streams

    def stack(self, tensors: Sequence[Any]) -> Any:
        """Of plain tensors with one dtype. None unless most lie in their places already."""
        if not self._made or len(tensors) != self._rows:
            return None
        keys = [self._key_of(tensor) for tensor in tensors]
        key = Counter(keys).most_common(1)[0][0]
        if key is None or any(tensor.shape != key[1] for tensor in tensors):
            return None
        self._seen.add(key)
        if (column := self._columns.pop(key, None)) is None:
            return None
        stacked = sys.modules["torch"].from_numpy(column.values)
        start, step = stacked.data_ptr(), column.values.strides[0]
        elsewhere = [
            row
            for row, tensor in enumerate(tensors)
            if tensor.data_ptr() != start + row * step or not tensor.is_contiguous()
        ]
        if tensors[0].dtype != stacked.dtype or not all(map(column.is_free, elsewhere)):
            return None
        for row in elsewhere:
            stacked[row] = tensors[row]
        self._stacked.append((stacked, column))
        return stacked

    def end_batch(self) -> None:
        """Call it once nothing of the loader's holds the samples."""
        for stacked, column in self._stacked:
            if not all(map(column.is_free, column.lent)):
                stacked.data = stacked.clone()
                self._has_given_up = True
        # A tensor that is kept and was not stacked holds a whole column's memory.
        self._has_given_up |= any(
            not all(map(column.is_free, column.lent)) for column in self._columns.values()
        )
        large = {key for key in self._seen if self._bytes_of(key) >= _LEAST_BYTES}
        self._expected = set() if self._has_given_up else large
        self._made, self._columns, self._stacked, self._seen = {}, {}, [], set()

    def _key_of(self, tensor: Any) -> _Key | None:
        made = self._made.get(id(tensor))
        return made[1] if made is not None and made[0]() is tensor else None

    def _bytes_of(self, key: _Key) -> int:
        channels, height, width = key[1]
        return 4 * self._rows * channels * height * width

    def _column(self, key: _Key) -> _Column:
        if key not in self._columns:
            values = self.allocate(self._bytes_of(key)).view(np.float32)
            self._columns[key] = _Column(values.reshape(self._rows, *key[1]))
        return self._columns[key]
