"""The kinds of object that users hand to a loader, and get from it."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Whatever the user's code makes. Stoker passes these on without knowing their types.
Sample: TypeAlias = Any
Batch: TypeAlias = Any
# Mostly an integer, but a sampler may give any key that its dataset takes.
Index: TypeAlias = Any
# A batch's indices: an array where all are integers.
Indices: TypeAlias = NDArray[np.int64] | list[Index]
# A sampler gives indices, and a batch sampler lists of them.
Sampler: TypeAlias = Iterable[Index]
CollateFn: TypeAlias = Callable[[Any], Batch]
# A transform, or one step of it.
Step: TypeAlias = Callable[[Any], Any]
WorkerInitFn: TypeAlias = Callable[[int], object]
# Map-style or iterable, with or without a length: torch's loader asks for no base class either.
Dataset: TypeAlias = Any


class SeededGenerator(Protocol):
    """What Stoker uses of a torch.Generator."""

    @property
    def device(self) -> Any: ...
    def initial_seed(self) -> int: ...
    def get_state(self) -> Any: ...
    def set_state(self, state: Any, /) -> object: ...
    def manual_seed(self, seed: int, /) -> object: ...
