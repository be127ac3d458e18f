"""Puts a pass together from a loader's settings, as they are at its first batch."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from stoker import _device
from stoker._arguments import warn
from stoker._executors import Executor, NativeExecutor, image_formatter
from stoker._order import Order
from stoker._passes import Finisher, MapPass, StreamPass
from stoker._replacing import Reporter, candidates_of, check_policy, check_source
from stoker._sources import Fingerprint, Source, is_iterable, resolve, size_of

if TYPE_CHECKING:
    from stoker._loader import DataLoader


def begin_pass(loader: "DataLoader") -> MapPass | StreamPass:
    order = loader._order()
    if loader.shuffle and loader._sampler is None and not order.is_sharded:
        loader._sharding.check_chosen()
    source = loader._source = resolve(loader.dataset)
    monitor = loader._own_monitor()
    monitor.follow(source, order)
    loader._buffers.pool.count_in(monitor.work)
    substitutes = _substitutes(loader, source, order)
    native = source.native if source.is_native and not loader._python_collation() else None
    device = _device.device_of(loader.device)
    wants_pinning = loader.pin_memory if device is None else device.type == "cuda"
    pinned = wants_pinning and loader._output == "torch" and _device.can_pin()
    formats = (loader._dtype, loader._channels_last)
    finisher = Finisher(
        image_formatter(*(formats if native is None else (None, False))), pinned, device
    )

    walk = loader._walk(order)
    if walk.repeats:
        warn(
            "The last two passes over this sharded loader were left early, so this one "
            "repeats their batches. Call loader.set_epoch(epoch) before each pass."
        )
    if is_iterable(loader.dataset):
        stream = _crew(loader, None).stream(
            walk.workers_key, loader.batch_size, loader.drop_last, walk.offset
        )
        return StreamPass(walk, stream, finisher)
    make_executor: Callable[[], Executor]
    if native is not None:
        threading = (loader._buffers, loader.threads or 0, loader.prefetch_factor)
        make_executor = partial(
            NativeExecutor, native, *threading, loader._output, *formats, pinned, substitutes
        )
    else:
        kept = loader.persistent_workers and loader.num_workers > 0
        fingerprint = Fingerprint(source, loader._collate_fn) if kept else None
        make_executor = partial(
            _crew(loader, substitutes).start, walk.workers_key, fingerprint, source.native
        )
    report = Reporter(loader._bad_files, size_of(loader.dataset), loader.max_bad_share)
    return MapPass(walk, loader._requests(order, walk), make_executor, finisher, report)


def _substitutes(loader: "DataLoader", source: Source, order: Order) -> bytes | None:
    check_policy(loader.on_error, loader.max_bad_share)
    if loader.on_error != "replace":
        return None
    check_source(source)
    return candidates_of(order, len(loader.dataset))


def _crew(loader: "DataLoader", substitutes: bytes | None) -> Any:
    """The crew for the present settings, which the user may change between passes."""
    from stoker._workers import Crew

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
        "meter": loader._own_monitor().work,
        "trace": loader._own_monitor().trace,
    }
    if loader._crew is None or loader._crew[0] is not loader.dataset or loader._crew[1] != settings:
        loader._crew = loader.dataset, settings, Crew(loader.dataset, **settings)
    return loader._crew[2]
