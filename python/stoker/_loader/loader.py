"""The loader: torch's interface around the core's passes."""

import contextlib
import copy
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import GenericAlias
from typing import Any, Literal

from stoker import _core
from stoker._base import pillow as _pillow
from stoker._base.arguments import check_combination, count, flag, integer, shuffling
from stoker._data.sources import Source, is_iterable, resolve, size_of
from stoker._execute import device as _device
from stoker._execute.executors import Buffers
from stoker._execute.output import converter, image_dtype_name
from stoker._execute.replacing import check_policy, check_source
from stoker._loader.explain import explanation, write_preview
from stoker._loader.iterator import Batches, BatchInfo
from stoker._loader.stats import LoaderStats, Monitor, trace_path
from stoker._loader.views import BatchSamplerView, SamplerView, given
from stoker._order.epoch_watch import EpochWatch
from stoker._order.order import Order, order_of
from stoker._order.ranks import Adoption, Sharding
from stoker._order.requests import ComputedRequests, Requests, counting_schedule, indices_of
from stoker._order.sampler_requests import SamplerRequests
from stoker._order.seeds import Seed, Seeds
from stoker._order.state import State

# What belongs to one process, and is made anew in a copy.
_LOCAL = (
    "_bad_files",
    "_buffers",
    "_crew",
    "_source",
    "_epoch_watch",
    "_monitor",
    "_description",
    "_latest",
)


class DataLoader:
    """Batches that depend only on the data, the transform, the seed and the epoch.

    The arguments up to `in_order` are torch's; docs/reference/loader.md describes them all.
    This is no subclass of torch's loader, because frameworks would rebuild it as a stock one.
    """

    _source: Source | None  # of the latest pass or state
    _description: str | None  # of the order, kept while a pass is under way

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | Literal["blocks"] | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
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
        device: Any = None,
        dtype: Any = None,
        channels_last: bool = False,
        on_error: Literal["raise", "replace"] = "raise",
        max_bad_share: float | None = None,
        output: Literal["torch", "numpy"] = "torch",
        trace: str | os.PathLike[str] | None = None,
        pillow: int | None = None,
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
        self.device = _device.device_of(device)
        self._dtype = image_dtype_name(dtype)
        self._channels_last = flag("channels_last", channels_last)
        self.on_error, self.max_bad_share = on_error, max_bad_share
        self._output = output
        self._trace = trace_path(trace)
        self._sharding = Sharding.of(distributed, rank, world_size)
        self._adoption: Adoption | None = None
        converter(output, self._dtype)  # A missing library is reported here, not at first use.
        check_combination(self, is_iterable(dataset))
        check_policy(on_error, max_bad_share)
        if on_error == "replace":
            with _pillow.following(_pillow.checked_rule(pillow)):
                check_source(resolve(dataset))
        if batch_sampler is not None:
            self.batch_size = None

        self._pillow_argument = self._pillow = _pillow.checked_rule(pillow)
        argument = None if seed is None else integer("seed", seed) % 2**64
        self._seeds = Seeds(argument, self._early_order(), generator)
        self._position = _core.Position()
        self._warned_of_padding = False
        self._make_local()
        self._follow_sampler()

    def __class_getitem__(cls, sample: Any) -> GenericAlias:
        """Scripts annotate torch's loader as `DataLoader[Sample]`."""
        return GenericAlias(cls, sample)

    @property
    def collate_fn(self) -> Any:
        """The user's, or the function of torch's whose results the loader gives."""
        if self._collate_fn is not None or self._output != "torch":
            return self._collate_fn
        data = importlib.import_module("torch.utils.data")
        return data.default_collate if self._is_batched() else data.default_convert

    @collate_fn.setter
    def collate_fn(self, collate_fn: Any) -> None:
        self._collate_fn = collate_fn

    @property
    def sampler(self) -> Any:
        """The user's, or a view of this loader's own order with a `set_epoch`."""
        return SamplerView(self) if self._sampler is None else self._sampler

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        self._sampler = given(sampler, self)

    @property
    def batch_sampler(self) -> Any:
        if self._batch_sampler is None and self.batch_size is not None:
            return BatchSamplerView(self)
        return self._batch_sampler

    @batch_sampler.setter
    def batch_sampler(self, batch_sampler: Any) -> None:
        self._batch_sampler = given(batch_sampler, self)

    @property
    def bad_files(self) -> dict[str, str]:
        """Those that on_error="replace" has met in this process: each name, and its problem."""
        return dict(self._bad_files.files())

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a resume."""
        if is_iterable(self.dataset):
            return len(Order(len(self.dataset), self.batch_size or 1, self.drop_last))
        return len(self._order())

    def __iter__(self) -> Iterator[Any]:
        return Batches(self, with_info=False)

    def with_info(self) -> Iterator[tuple[Any, BatchInfo]]:
        """One pass, like `iter(loader)`, that gives `(batch, info)`."""
        return Batches(self, with_info=True)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. A restored position within that epoch is kept."""
        self._position.set_epoch(count("epoch", epoch, most=2**63 - 1))
        self._epoch_watch.accept(self._outer_sampler())

    def state_dict(self) -> dict[str, Any]:
        """The position, as a few plain values that are equal on all ranks."""
        self._follow_sampler()
        order = self._order()
        between_passes = self._position.current()[1] == 0
        if between_passes or self._source is None or self._source.dataset is not self.dataset:
            self._source, self._description = self._resolve(), None
        return self._state(order, self._source, self._seed(order)).to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position, with its seed."""
        saved, order = State.from_dict(state_dict), self._order()
        _pillow.checked_rule(saved.pillow or None)
        self._source, self._description = self._resolve(), None
        own = self._state(order, self._source, saved.seed)
        self._position.restore(saved.native(), own.native())
        self._epoch_watch.accept(self._outer_sampler())
        self._seeds.give(saved.seed, order, self.generator)
        self._follow_pillow(saved.pillow)

    def explain(self) -> str:
        """Which steps run natively, and why the others do not."""
        order = None if is_iterable(self.dataset) else self._order()
        return explanation(self._resolve(), order, self._python_collation(), self.num_workers)

    def stats(self) -> LoaderStats:
        """What limits the run, and what to do about it. It prints as one sentence."""
        return (self._monitor or Monitor(None, self)).stats(self)

    def preview(self, path: str | os.PathLike[str]) -> None:
        """Writes the next pass's first batch as a PNG contact sheet. The position stays."""
        twin = self._twin()
        twin.device, twin.pin_memory, twin.num_workers = None, False, 0
        for batch, _ in twin.with_info():
            return write_preview(batch, self._resolve(), path)
        raise _core.UsageError("There is nothing to preview: the next pass has no batch.")

    def __getstate__(self) -> dict[str, Any]:
        self._follow_sampler()
        return {name: value for name, value in vars(self).items() if name not in _LOCAL}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._position, self._seeds = copy.copy(self._position), copy.copy(self._seeds)
        self._make_local()
        self._epoch_watch.accept(self._outer_sampler())

    def _make_local(self) -> None:
        self._buffers = Buffers(self.prefetch_factor)
        self._bad_files = _core.BadFileLog()
        self._crew: Any = None
        self._monitor: Monitor | None = None
        self._source = None
        self._description = None
        self._latest: BatchInfo | None = None
        self._epoch_watch = EpochWatch()

    def _follow_pillow(self, saved: int) -> None:
        """Takes a state's release of Pillow, unless that was unknown or the user has pinned one."""
        self._pillow = self._pillow_argument or saved or self._pillow

    def _resolve(self) -> Source:
        with _pillow.following(self._pillow):
            return resolve(self.dataset)

    def _twin(self) -> "DataLoader":
        """A loader at the same position, whose passes do not move this one's."""
        self._follow_sampler()
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _position=copy.copy(self._position), _crew=None)
        twin._monitor = twin._trace = None
        return twin

    # Ranks

    def _adopt(self, adoption: Adoption) -> bool:
        """A framework's request to shard. False where the user has settled that already."""
        if is_iterable(self.dataset) or self._sharding.distributed is not None:
            return False
        if self._unsharded_order().is_sharded:
            return False
        self._adoption = adoption
        return True

    def _outer_sampler(self) -> Any:
        return self._sampler if self._batch_sampler is None else self._batch_sampler

    def _unsharded_order(self) -> Order:
        """As the samplers alone give it."""
        block_size = self.block_size if self.shuffle == "blocks" else 0
        plain = Order(0, self.batch_size or 1, self.drop_last, bool(self.shuffle), block_size)
        if is_iterable(self.dataset):
            return replace(plain, foreign=self.dataset, is_stream=True)
        return order_of(self.dataset, self._sampler, self._batch_sampler, plain)

    def _order(self) -> Order:
        order = self._unsharded_order()
        if order.is_sharded:
            return order
        if self._adoption is not None:
            return self._adoption.apply(order)
        shard = self._sharding.resolve()
        return replace(order, shard=shard) if order.foreign is None else replace(order, share=shard)

    # Seeds and epochs

    def _early_order(self) -> Order:
        """While the loader is built, its dataset and its process group may not be ready."""
        for order in (self._order, self._unsharded_order):
            with contextlib.suppress(Exception):
                return order()
        return Order(0, 1, False, bool(self.shuffle))

    def _seed(self, order: Order) -> Seed:
        return self._seeds.current(order, self.generator)

    def _follow_sampler(self) -> None:
        epoch = self._epoch_watch.news(self._outer_sampler())
        if epoch is not None:
            self.set_epoch(epoch)

    def _state(self, order: Order, source: Source, seed: Seed) -> State:
        epoch, delivered = self._position.current()
        sampler = self._description = self._description or order.description()
        if is_iterable(self.dataset):
            sampler += f" from {max(1, self.num_workers)} worker(s)"
        dataset = size_of(self.dataset), source.identity
        rule = self._pillow or _pillow.current_rule()
        blocks = order.block_size, self._position.slots()
        return State(seed, epoch, delivered, order.shuffle, *dataset, sampler, rule, *blocks)

    # Passes

    def _schedule(self, order: Order) -> _core.Schedule:
        return order.schedule() if order.foreign is None else counting_schedule(order.is_sharded)

    def _peek(self, order: Order) -> _core.Walk:
        """Where a pass would start now. Its order means nothing."""
        self._follow_sampler()
        schedule = self._schedule(replace(order, weights=None, block_size=0))
        return _core.Walk(schedule, Seed(0).native(), copy.copy(self._position))

    def _next_epoch(self) -> int:
        return self._peek(self._order()).epoch

    def _restart_at(self, epoch: int) -> None:
        self._position = _core.Position()
        self._position.set_epoch(epoch)

    def _walk(self, order: Order) -> _core.Walk:
        start = self._peek(order)
        if start.offset == 0 and not start.chosen:
            self._seeds.notice_seeding(order, self.generator, start.epoch)
        self._seeds.check_ranks(order, self.generator)
        seed = self._seeds.for_walk(order, self.generator)
        walk = _core.Walk(self._schedule(order), seed, self._position)
        if order.foreign is not None:
            self._epoch_watch.tell(
                self._outer_sampler(), walk.epoch, walk.chosen or walk.offset > 0
            )
        return walk

    def _next_indices(self) -> Iterator[list[Any]]:
        """The next pass's batches of indices."""
        order = self._order()
        return indices_of(self._requests(order, self._twin()._walk(order), 0, tells_last=False))

    def _requests(self, order: Order, walk: _core.Walk, lead: int, tells_last: bool) -> Requests:
        if order.foreign is None:
            return ComputedRequests(walk, order.interleaved and order.shard != (0, 1))
        keys = self._seeds.keys_for_own_order(walk.sampler_key, order, looks_at_trainer=True)
        return SamplerRequests(order, walk, keys, lead, tells_last, self._running_sampler)

    @contextlib.contextmanager
    def _running_sampler(self) -> Iterator[None]:
        """A sampler may count up its own epoch as it runs ahead, which is nobody's choice."""
        self._follow_sampler()
        yield
        self._epoch_watch.accept(self._outer_sampler())

    def _is_batched(self) -> bool:
        return self.batch_size is not None or self._batch_sampler is not None

    def _python_collation(self) -> str | None:
        """Why the core cannot stack the samples, if it cannot."""
        data = sys.modules.get("torch.utils.data")
        if not self._is_batched():
            return "With batch_size=None each sample comes alone."
        if self.collate_fn not in (None, getattr(data, "default_collate", None)):
            return "collate_fn is Python code. MixUp and the like are faster in your loop."
        return None

    def _own_monitor(self) -> Monitor:
        if self._monitor is None or self._monitor.process != os.getpid():
            self._monitor = Monitor(self._trace, self)
        return self._monitor
