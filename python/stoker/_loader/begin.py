"""Puts a pass together from a loader's settings, as they are at its first batch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from stoker import _core
from stoker._base.arguments import warn
from stoker._data.sources import size_of
from stoker._execute import device as _device
from stoker._execute.cpus import follow_process_group
from stoker._execute.executors import Executor, NativeExecutor, image_formatter
from stoker._execute.finisher import Finisher
from stoker._execute.passes import MapPass, StreamPass
from stoker._execute.replacing import Reporter, candidates_of, check_policy, check_source
from stoker._order.order import Order
from stoker._random.keyed import Keys

if TYPE_CHECKING:
    from stoker._loader.loader import DataLoader


def begin_pass(loader: "DataLoader", least_lead: int, tells_last: bool) -> MapPass | StreamPass:
    """A sampler of the user's runs at least `least_lead` batches ahead."""
    follow_process_group()
    order = loader._order()
    if loader.shuffle and loader._sampler is None and not order.is_sharded:
        loader._sharding.check_chosen()
    source = loader._source = loader._resolve()
    loader._description = None
    monitor = loader._own_monitor()
    monitor.follow(source, order)
    loader._buffers.pool.count_in(monitor.work)
    check_policy(loader.on_error, loader.max_bad_share)
    if loader.on_error == "replace":
        check_source(source)
    native = source.native if source.is_native and not loader._python_collation() else None
    device = _device.device_of(loader.device)
    wants_pinning = loader.pin_memory if device is None else device.type == "cuda"
    pinned = wants_pinning and loader._output == "torch" and _device.can_pin()
    formats = (loader._dtype, loader._channels_last)
    format_batch = image_formatter(*(formats if native is None else (None, False)))
    finisher = Finisher(format_batch, pinned, device, native is None and loader.num_workers > 0)

    walk = loader._walk(order)
    if walk.repeats:
        warn(
            "The last two passes over this sharded loader were left early, so this one "
            "repeats their batches. Call loader.set_epoch(epoch) before each pass."
        )
    if order.is_stream:
        plan = _stream_plan(loader, order, walk)
        loader._seeds.begin_pass(order, loader.generator)
        crew = _crew(loader, order, None)
        return StreamPass(walk, crew.stream(plan, walk.offset), finisher)
    lead = max(least_lead, loader.num_workers * loader.prefetch_factor)
    requests = loader._requests(order, walk, lead, tells_last)
    loader._seeds.begin_pass(order, loader.generator)
    replaces = loader.on_error == "replace"
    substitutes = candidates_of(order, requests, len(loader.dataset)) if replaces else None
    make_executor: Callable[[], Executor]
    if native is not None:
        threading = (loader._buffers, loader.threads or 0, loader.prefetch_factor)
        make_executor = partial(
            NativeExecutor, native, *threading, loader._output, *formats, pinned, substitutes
        )
    else:
        crew = _crew(loader, order, substitutes)
        make_executor = partial(crew.start, walk.workers_key, source.native)
    report = Reporter(loader._bad_files, size_of(loader.dataset), loader.max_bad_share)
    return MapPass(walk, requests, make_executor, finisher, report)


def _stream_plan(loader: "DataLoader", order: Order, walk: _core.Walk) -> Any:
    from stoker._execute.workers.recipe import StreamPlan

    def keys_of(key: int) -> Keys:
        keys = loader._seeds.keys_for_own_order(key, order, loader.num_workers == 0)
        # torch seeds all of a worker's generators from its own.
        return keys if loader.num_workers == 0 else Keys.all(keys.torch)

    keys, first_epoch = keys_of(walk.workers_key), loader._seed(order).reseeded_at or 0
    persists = loader.persistent_workers and loader.num_workers > 0
    init_keys = keys_of(walk.workers_key_of(first_epoch)) if persists else keys
    epoch = (walk.epoch - first_epoch) % 2**64
    return StreamPlan(keys, init_keys, epoch, loader.batch_size, loader.drop_last)


def _crew(loader: "DataLoader", order: Order, substitutes: bytes | None) -> Any:
    """The crew for the present settings, which the user may change between passes."""
    from stoker._execute.workers import WorkerManager

    settings = {
        "collate_fn": loader._collate_fn,
        "batched": loader._is_batched(),
        "num_workers": loader.num_workers,
        "worker_init_fn": loader.worker_init_fn,
        "multiprocessing_context": loader.multiprocessing_context,
        "persistent": loader.persistent_workers,
        "prefetch": loader.prefetch_factor,
        "threads": loader.threads,
        "output": loader._output,
        "substitutes": substitutes,
        "pillow": loader._pillow,
        "keys_rows": loader._seed(order).explicit,
        "meter": loader._own_monitor().work,
        "trace": loader._own_monitor().trace,
    }
    if loader._crew is None or loader._crew[0] is not loader.dataset or loader._crew[1] != settings:
        loader._crew = loader.dataset, settings, WorkerManager(loader.dataset, **settings)
    return loader._crew[2]
