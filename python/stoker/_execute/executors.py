"""What turns a pass's requests into batches."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.types import Batch
from stoker._execute import devices
from stoker._execute.labelling import Labeller
from stoker._execute.output import Output
from stoker._execute.replacing import Replacement, as_delivered, mended
from stoker._order.requests import Request


class Reader(Protocol):
    """Storage may start on requests that the next pass will probably make."""

    def wants_guess(self) -> bool: ...
    def expect(self, indices: NDArray[np.int64], runs: Sequence[Sequence[int]]) -> None: ...


class Executor(Protocol):
    def wants_more(self) -> bool: ...
    def submit(self, request: Request) -> None: ...
    def reader(self) -> Reader | None:
        """What reads storage for it, if Stoker does."""

    def ready(self) -> bool:
        """Whether `take` would return at once."""

    def wait(self, timeout: float) -> None:
        """For the oldest batch. If this raises, that batch is still to come. 0 is no limit."""

    def take(self, timeout: float) -> Batch:
        """The oldest batch, as `Mended` if it has replacements, or its error."""

    def close(self) -> None: ...


class Stream(Protocol):
    """One pass over an iterable dataset. Dropping it closes it."""

    def take(self, timeout: float, waits: bool = True) -> Batch:
        """The next batch or its error. After TimeoutError or Ctrl-C, the same batch is still due.

        A timeout of 0 is no limit. Without `waits`, a worker's batch that is not there yet gives
        NOT_READY. Raises StopIteration at the end.
        """

    def close(self) -> None: ...


def plain_indices(request: Request) -> NDArray[np.int64]:
    if not isinstance(request.indices, np.ndarray):
        raise _core.UsageError(
            f"The sampler gave {request.indices[0]!r:.60} as an index, and this dataset takes "
            "integers. Pass a sampler of lists as batch_sampler."
        )
    return request.indices


class Buffers:
    """A loader's memory for batches, and what it has read ahead, kept from pass to pass."""

    def __init__(self, prefetch: int) -> None:
        self.pool = _core.BufferPool(prefetch)
        # Unknown at first, so a loader's first batches are pinned by a copy.
        self.batch_bytes = 0

    def supply_pinned(self) -> None:
        while self.batch_bytes > 0 and self.pool.wants_supply():
            memory = devices.pinned_bytes(self.batch_bytes)
            self.pool.supply(memory, memory.numpy())


class PipelineFront:
    """The calls of an `Executor` that the core's pipeline answers by itself."""

    _pipeline: _core.Pipeline

    def wants_more(self) -> bool:
        return self._pipeline.wants_more()

    def submit(self, request: Request) -> None:
        self._pipeline.submit(
            plain_indices(request), request.keys, request.runs, (), request.substitutes
        )

    def reader(self) -> Reader:
        return self._pipeline

    def ready(self) -> bool:
        return self._pipeline.ready()

    def wait(self, timeout: float) -> None:
        self._pipeline.wait(timeout)


class NativeExecutor(PipelineFront):
    """The core's threads write each batch straight into the memory that the user gets."""

    def __init__(
        self,
        dataset: _core.Dataset,
        buffers: Buffers,
        output: Output,
        *,
        threads: int,
        prefetch: int,
        pinned: bool,
        substitutes: bytes | None,
    ) -> None:
        self._pipeline = _core.Pipeline(
            dataset,
            buffers.pool,
            threads,
            prefetch,
            output.dtype,
            output.channels_last,
            substitutes=substitutes,
        )
        self._buffers, self._output, self._pinned = buffers, output, pinned

    def take(self, timeout: float) -> Batch:
        images, labels = self._take_pair(timeout)
        return mended([images, self._output.wrap(labels)], self._pipeline.replacements())

    def close(self) -> None:
        vars(self).pop("_pipeline", None)

    def _take_pair(self, timeout: float) -> tuple[Any, NDArray[Any]]:
        if self._pinned:
            self._buffers.supply_pinned()  # Taking a batch starts another.
        pixels, labels, supplied = self._pipeline.take(timeout)
        images = self._output.wrap_images(pixels)
        if supplied is not None:
            # As a view of torch's own tensor, so that torch learns of each copy out of it.
            images = supplied.view(images.dtype).as_strided(images.shape, images.stride())
        if self._pinned:
            self._buffers.batch_bytes = max(self._buffers.batch_bytes, pixels.nbytes)
            self._buffers.supply_pinned()
        return images, labels


class LabellingExecutor(NativeExecutor):
    """The images are native, and Python makes the labels as each batch is taken."""

    def __init__(self, labeller: Labeller, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._labeller = labeller
        self._requests: deque[Request] = deque()
        # Of the oldest request, from when the core hands it over until its labels are made.
        self._taken: tuple[Any, list[Any], list[Replacement]] | None = None

    def submit(self, request: Request) -> None:
        super().submit(request)
        self._requests.append(request)

    def ready(self) -> bool:
        return self._taken is not None or super().ready()

    def wait(self, timeout: float) -> None:
        if self._taken is None:
            super().wait(timeout)

    def take(self, timeout: float) -> Batch:
        """The oldest request is used up, unless Ctrl-C or the like intervenes."""
        self.wait(timeout)
        try:
            if self._taken is None:
                images, _ = self._take_pair(timeout)
                self._taken = images, self._pipeline.take_records(), self._pipeline.replacements()
            images, records, replacements = self._taken
            labels = self._labeller(as_delivered(self._requests[0], replacements), records)
        except Exception:
            self._advance()
            raise
        self._advance()
        return mended([images, labels], replacements)

    def _advance(self) -> None:
        self._requests.popleft()
        self._taken = None
