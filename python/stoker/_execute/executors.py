"""What turns a pass's requests into batches."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from stoker import _core
from stoker._execute import device as _device
from stoker._execute.output import converter
from stoker._execute.replacing import mended
from stoker._order.requests import Request


class Executor(Protocol):
    def wants_more(self) -> bool: ...
    def submit(self, request: Request) -> None: ...
    def wants_guess(self) -> bool: ...
    def expect(self, request: Request) -> None:
        """A request that the next pass will probably make, and that storage may start on."""

    def ready(self) -> bool:
        """Whether `take` would return at once."""

    def wait(self, timeout: float) -> None:
        """For the oldest batch. If this raises, that batch is still to come. 0 is no limit."""

    def take(self, timeout: float) -> Any:
        """The oldest batch, as `Mended` if it has replacements, or its error."""

    def close(self) -> None: ...


def plain_indices(request: Request) -> Any:
    if not isinstance(request.indices, np.ndarray):
        raise _core.UsageError(
            f"The sampler gave {request.indices[0]!r:.60} as an index, and this dataset takes "
            "integers. Pass a sampler of lists as batch_sampler."
        )
    return request.indices


class Buffers:
    """A loader's memory for batches, and its head start on slow storage, kept from pass to pass."""

    def __init__(self, prefetch: int) -> None:
        self.pool = _core.BufferPool(prefetch)
        # Unknown at first, so a loader's first batches are pinned by a copy.
        self.batch_bytes = 0

    def supply_pinned(self) -> None:
        while self.batch_bytes > 0 and self.pool.wants_supply():
            memory = _device.pinned_bytes(self.batch_bytes)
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

    def wants_guess(self) -> bool:
        return self._pipeline.wants_guess()

    def expect(self, request: Request) -> None:
        self._pipeline.expect(request.indices, request.runs)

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
        threads: int,
        prefetch: int,
        output: str,
        dtype: str | None,
        channels_last: bool,
        pinned: bool,
        substitutes: bytes | None,
    ) -> None:
        self._pipeline = _core.Pipeline(
            dataset, buffers.pool, threads, prefetch, dtype, channels_last, substitutes=substitutes
        )
        self._buffers, self._pinned = buffers, pinned
        self._convert = converter(output, dtype)

    def take(self, timeout: float) -> Any:
        if self._pinned:
            self._buffers.supply_pinned()  # Taking a batch starts another.
        *arrays, supplied = self._pipeline.take(timeout)
        images, labels = self._convert(arrays)
        if supplied is not None:
            # As a view of torch's own tensor, so that torch learns of each copy out of it.
            images = supplied.view(images.dtype).as_strided(images.shape, images.stride())
        if self._pinned:
            self._buffers.batch_bytes = max(self._buffers.batch_bytes, arrays[0].nbytes)
            self._buffers.supply_pinned()
        return mended([images, labels], self._pipeline.replacements())

    def close(self) -> None:
        vars(self).pop("_pipeline", None)


def image_formatter(dtype: str | None, channels_last: bool) -> Callable[[Any], Any]:
    """Does to a batch from Python steps what the core does to its own."""

    def convert(images: Any) -> Any:
        if dtype == "uint8" and "uint8" not in str(images.dtype):
            raise _core.UsageError(f"dtype=uint8 cannot hold the transform's {images.dtype}.")
        if isinstance(images, np.ndarray):
            if dtype is not None:
                images = images.astype(dtype, copy=False)
            if channels_last:
                images = np.ascontiguousarray(images.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
            return images
        torch = sys.modules["torch"]
        layout = torch.channels_last if channels_last else torch.preserve_format
        return images.to(getattr(torch, dtype) if dtype else images.dtype, memory_format=layout)

    def format_batch(batch: Any) -> Any:
        if dtype is None and not channels_last:
            return batch
        if type(batch) not in (list, tuple) or not batch or getattr(batch[0], "ndim", 0) != 4:
            raise _core.UsageError(
                "dtype and channels_last apply to batches that are [images, ...], with images of "
                "four dimensions. Leave them out, and convert in collate_fn."
            )
        return type(batch)([convert(batch[0]), *batch[1:]])

    return format_batch
