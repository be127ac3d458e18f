"""torch's interface, in front of a loader's options, progress and runtime."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator, Mapping
from multiprocessing.context import BaseContext
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from stoker._base.arguments import count, flag, integer
from stoker._base.pillow import checked_rule
from stoker._base.types import (
    Batch,
    CollateFn,
    Dataset,
    Sample,
    Sampler,
    SeededGenerator,
    WorkerInitFn,
)
from stoker._core import UsageError
from stoker._data.cache import Cache, CachePlace, CacheSize
from stoker._execute.devices import device_of
from stoker._execute.output import Output, image_dtype_name
from stoker._execute.replacing import check_policy, check_source
from stoker._loader.info import BatchInfo
from stoker._loader.iterator import Manner, Parts
from stoker._loader.options import Options, Shuffle, shuffling
from stoker._loader.runtime import Runtime
from stoker._loader.samplers import ShownBatchSampler, ShownSampler, given
from stoker._loader.stats import LoaderStats, trace_path
from stoker._loader.view import RankView
from stoker._order.order import Order
from stoker._order.progress import Progress
from stoker._order.ranks import Ranks

if TYPE_CHECKING:
    import torch


class DataLoader:
    """Batches that depend only on the data, the transform, the seed and the epoch.

    The arguments up to `in_order` are torch's; docs/reference/loader.md describes them all.
    This is no subclass of torch's loader, because frameworks would rebuild it as a stock one.
    Private names that a user's subclass might choose too have two underscores.
    """

    # The faces that for_ranks() makes share every attribute with their loader, except this one.
    __slots__ = ("__dict__", "__weakref__", "_stoker_assignment")

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = 1,
        shuffle: Shuffle | None = None,
        sampler: Sampler | None = None,
        batch_sampler: Sampler | None = None,
        num_workers: int = 0,
        collate_fn: CollateFn | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: WorkerInitFn | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: SeededGenerator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        block_size: int | None = None,
        distributed: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        device: "torch.device | str | int | None" = None,
        dtype: object = None,
        channels_last: bool = False,
        on_error: Literal["raise", "replace"] = "raise",
        max_bad_share: float | None = None,
        output: Literal["torch", "numpy"] = "torch",
        trace: str | os.PathLike[str] | None = None,
        pillow: int | None = None,
        defer: bool | None = None,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = None if batch_size is None else count("batch_size", batch_size, least=1)
        self.shuffle, self.block_size = shuffling(shuffle, block_size)
        self.drop_last = flag("drop_last", drop_last)
        self._sampler, self._batch_sampler = given(sampler, self), given(batch_sampler, self)
        self.num_workers = count("num_workers", num_workers, most=4096)
        self._collate_fn = collate_fn
        self.pin_memory = flag("pin_memory", pin_memory)
        self.pin_memory_device = pin_memory_device
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.prefetch_factor = (
            2 if prefetch_factor is None else count("prefetch_factor", prefetch_factor, least=1)
        )
        self.persistent_workers = flag("persistent_workers", persistent_workers)
        self.in_order = in_order
        self.threads = None if threads is None else count("threads", threads, least=1, most=4096)
        self.device = device_of(device)
        self.on_error, self.max_bad_share = on_error, max_bad_share
        self._output = Output(output, image_dtype_name(dtype), flag("channels_last", channels_last))
        self._trace = trace_path(trace)
        self.__defer = None if defer is None else flag("defer", defer)
        self.__cache = None if cache is None else Cache.choose(cache, cache_size)
        self.__cache_size = cache_size
        self._has_seed = seed is not None
        self.__ranks = Ranks(rank, world_size, distributed=distributed)
        if not isinstance(timeout, (int, float)) or not timeout >= 0:
            raise UsageError(f"timeout must be 0 or more seconds, not {timeout!r}.")
        self.__options().check()
        check_policy(on_error, max_bad_share)
        if batch_sampler is not None:
            self.batch_size = None

        options = self.__options()
        argument = None if seed is None else integer("seed", seed) % 2**64
        self.__progress = Progress(_early_order(options), argument, checked_rule(pillow))
        self.__runtime = Runtime(self.prefetch_factor)
        if on_error == "replace":
            check_source(self.__runtime.source(options, self.__progress))

    def __class_getitem__(cls, sample: Sample) -> GenericAlias:
        """Scripts annotate torch's loader as `DataLoader[Sample]`."""
        return GenericAlias(cls, sample)

    @property
    def collate_fn(self) -> CollateFn | None:
        """The user's, or the function of torch's whose results the loader gives."""
        if self._collate_fn is not None or self._output.library != "torch":
            return self._collate_fn
        name = "default_collate" if self.__options().is_batched else "default_convert"
        default: CollateFn = getattr(importlib.import_module("torch.utils.data"), name)
        return default

    @collate_fn.setter
    def collate_fn(self, collate_fn: CollateFn | None) -> None:
        self._collate_fn = collate_fn

    @property
    def sampler(self) -> Any:
        """The user's, or one that shows this loader's own order and has a `set_epoch`."""
        return ShownSampler(self.__parts()) if self._sampler is None else self._sampler

    @sampler.setter
    def sampler(self, sampler: Sampler | None) -> None:
        self._sampler = given(sampler, self)

    @property
    def batch_sampler(self) -> Any:
        if self._batch_sampler is None and self.batch_size is not None:
            return ShownBatchSampler(self.__parts())
        return self._batch_sampler

    @batch_sampler.setter
    def batch_sampler(self, batch_sampler: Sampler | None) -> None:
        self._batch_sampler = given(batch_sampler, self)

    @property
    def bad_files(self) -> dict[str, str]:
        """Those that on_error="replace" has met in this process: each name, and its problem."""
        return dict(self.__runtime.bad_files.files())

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a resume."""
        return len(self._stoker_view())

    def __iter__(self) -> Iterator[Batch]:
        is_wrapped = type(self).__iter__ is not DataLoader.__iter__
        return self._stoker_view().batches(Manner(notes_info=is_wrapped))

    def with_info(self) -> Iterator[tuple[Batch, BatchInfo]]:
        """One pass, like `iter(loader)`, that gives `(batch, info)`."""
        return self._stoker_view().batches(Manner(with_info=True))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. A restored position within that epoch is kept."""
        self._stoker_view().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, as a few plain values that are equal on all ranks."""
        return self._stoker_view().state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position, with its seed."""
        self._stoker_view().load_state_dict(state_dict)

    def explain(self) -> str:
        """Which steps run natively, and why the others do not."""
        return self._stoker_view().explain()

    def stats(self) -> LoaderStats:
        """What limits the run, and what to do about it. It prints as one sentence."""
        return self._stoker_view().stats()

    def preview(self, path: str | os.PathLike[str]) -> None:
        """Writes the next pass's first batch as a PNG contact sheet. The position stays."""
        self._stoker_view().preview(path)

    def for_ranks(self, ranks: Ranks, device: "torch.device | None" = None) -> "DataLoader":
        """For a framework: a second face of this loader, which gives one rank's part.

        The ranks and the device apply only where the loader was given none of its own.
        """
        whole = self.__assignment()[0]
        kind: type = type(whole)
        face: DataLoader = object.__new__(_without_finalizer(kind))
        object.__setattr__(face, "__dict__", vars(whole))
        object.__setattr__(face, "_stoker_assignment", (whole, ranks, device))
        return face

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        assignment = self.__assignment()
        if assignment[0] is self:
            return super().__reduce_ex__(protocol)
        return DataLoader.for_ranks, assignment

    def __getstate__(self) -> dict[str, Any]:
        self.__progress.follow(self.__options().outer_sampler)
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A shallow copy gets a progress and a runtime of its own too."""
        vars(self).update(state)
        self.__runtime = Runtime(self.prefetch_factor)
        self.__progress = self.__progress.detached(self.__options().outer_sampler)

    def __assignment(self) -> "tuple[DataLoader, Ranks | None, torch.device | None]":
        """The loader that this is a face of, and the arguments of its for_ranks()."""
        return getattr(self, "_stoker_assignment", None) or (self, None, None)

    def _stoker_view(self) -> RankView:
        return RankView(self.__parts())

    def __parts(self) -> Parts:
        return Parts(self, self.__options, self.__progress, self.__runtime)

    def __options(self) -> Options:
        _, framework_ranks, device = self.__assignment()
        return Options(
            dataset=self.dataset,
            batch_size=self.batch_size,
            shuffle=self.shuffle,
            block_size=self.block_size,
            drop_last=self.drop_last,
            sampler=self._sampler,
            batch_sampler=self._batch_sampler,
            generator=self.generator,
            has_seed=self._has_seed,
            ranks=self.__ranks,
            framework_ranks=framework_ranks,
            num_workers=self.num_workers,
            collate_fn=self._collate_fn,
            worker_init_fn=self.worker_init_fn,
            multiprocessing_context=self.multiprocessing_context,
            persistent_workers=self.persistent_workers,
            prefetch_factor=self.prefetch_factor,
            threads=self.threads,
            output=self._output,
            pin_memory=self.pin_memory,
            device=self.device or (device if self._output.library == "torch" else None),
            on_error=self.on_error,
            max_bad_share=self.max_bad_share,
            trace=self._trace,
            defer=self.__defer,
            cache=self.__cache,
            cache_size=self.__cache_size,
        )


view_of = DataLoader._stoker_view  # noqa: SLF001


@functools.cache
def _without_finalizer(kind: type) -> type:
    """A subclass's __del__ is for its loader, which outlives the faces."""
    if not hasattr(kind, "__del__"):
        return kind
    return type(kind.__name__, (kind,), {"__del__": lambda face: None})


def _early_order(options: Options) -> Order:
    """While a loader is built, its dataset and its process group may not be ready."""
    for order in (options.order, options.undivided_order):
        with contextlib.suppress(Exception):
            return order()
    return options.unsized_order()
