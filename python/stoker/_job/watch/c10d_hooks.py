"""Records each c10d operator on its way to the backend, whether Python or C++ has called it."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from stoker import _core
from stoker._job.watch import observers
from stoker._job.watch import rank as ranks

Count = Callable[[Any], int]

_numel = torch.Tensor.numel
_C10D = vars(c10d)
_REDUCE_OPS: dict[int, int] = {
    id(op): op.value for op in dist.ReduceOp.RedOpType.__members__.values()
}


def _total(tensors: Any) -> int:
    return sum(map(_numel, tensors)) if type(tensors) is list else _numel(tensors)


def _each_if_even(lists: Sequence[Sequence[torch.Tensor]]) -> int:
    sizes = {tensor.numel() for tensor in lists[0]} if len(lists) == 1 else ()
    return next(iter(sizes)) if len(sizes) == 1 else -1


def _unknown(_: object) -> int:
    return -1


# For each operator: what it is, and the argument whose count of elements all ranks share.
_OPERATORS: dict[str, tuple[str, int, Count]] = {
    "allreduce_": ("all_reduce", 0, _total),
    "allreduce_coalesced_": ("all_reduce", 0, _total),
    "broadcast_": ("broadcast", 0, _total),
    "reduce_": ("reduce", 0, _total),
    "allgather_": ("all_gather", 0, _each_if_even),
    "_allgather_base_": ("all_gather", 1, _total),
    "allgather_coalesced_": ("all_gather", 1, _total),
    "allgather_into_tensor_coalesced_": ("all_gather", 1, _total),
    "gather_": ("gather", 1, _total),
    "gather_into_tensor_": ("gather", 1, _total),
    "scatter_": ("scatter", 0, _total),
    "reduce_scatter_": ("reduce_scatter", 1, _each_if_even),
    "_reduce_scatter_base_": ("reduce_scatter", 0, _total),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 0, _total),
    "alltoall_": ("all_to_all", 1, _unknown),
    "alltoall_base_": ("all_to_all", 1, _total),
    "barrier": ("barrier", 0, _unknown),
    "monitored_barrier_": ("monitored_barrier", 0, _unknown),
    "send": ("send", 0, _total),
    "recv_": ("recv", 0, _total),
    "recv_any_source_": ("recv", 0, _total),
}

# torch.library.Library would take the kernels away before the script's exit handlers have run.
_library: Any = None


def current_stream(tensor: torch.Tensor) -> int | None:
    """None while a CUDA graph is captured: its replays cannot be seen."""
    if not tensor.is_cuda:
        return 0
    if torch._C._cuda_isCurrentStreamCapturing():
        return None
    return int(torch._C._cuda_getCurrentRawStream(tensor.get_device()))


def _reduce_op_of_caller() -> int:
    """The `op` of the function of torch.distributed that has called the kernel, or -1."""
    caller = sys._getframe(2).f_back  # past begin() and the kernel
    if caller is None or caller.f_globals is not _C10D:
        return -1
    return _REDUCE_OPS.get(id(caller.f_locals.get("op")), -1)


def _can_read_reduce_ops() -> bool:
    return bool(torch.classes.c10d.ReduceOp()._has_method("op"))


def _kernel(operator: Any, kind: str, counted: int, count: Count) -> Callable[..., Any]:
    names = [argument.name for argument in operator._schema.arguments]

    def place(*choices: str) -> int:
        return next((names.index(name) for name in choices if name in names), -1)

    group_at = names.index("process_group")
    peer_at, tag_at, reduce_at = place("root_rank", "dst", "src"), place("tag"), place("reduce_op")
    splits_at = place("output_split_sizes")
    is_message = kind in ("send", "recv")
    has_dtype = "barrier" not in kind
    # Gloo ends these only inside wait(), and to ask MPI about a message takes its global lock.
    is_polled = not is_message and kind != "reduce_scatter"
    kind_number = _core.Journal.kind_named(kind)
    later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    meta = torch._C.DispatchKey.Meta
    bits_of = getattr(torch._C.DispatchKeySet, "raw_repr", repr)
    redispatch = getattr(getattr(operator, "_handle", None), "redispatch_boxed", None)
    redispatch = redispatch or operator.redispatch
    unbox_group, unbox_work = dist.ProcessGroup.unbox, dist.Work.unbox
    can_read_reduce_ops = _can_read_reduce_ops()
    # For each set of keys: those to go on with, and whether the tensors are real.
    routes: dict[object, tuple[Any, bool]] = {}
    dtype_names: dict[torch.dtype, str] = {}

    def begin(rank: ranks.Rank, arguments: Sequence[Any]) -> tuple[int, ranks.Lane] | None:
        if rank.polled:
            rank.poll(only_oldest=True)
        tensor = given = arguments[counted]
        while type(tensor) is list:
            if not tensor:
                return None
            tensor = tensor[0]
        lane = rank.lane(
            unbox_group(arguments[group_at]), "cpu" if tensor.is_cpu else tensor.device.type
        )
        if lane is None:
            return None
        stream: int | None = 0
        if lane.on_device:
            stream = current_stream(tensor)
            if stream is None:
                rank.journal.uncount(lane.number)
                return None
            lane.has_messages |= is_message
            lane.has_collectives |= not is_message
        dtype = tensor.dtype
        if dtype not in dtype_names:
            dtype_names[dtype] = str(dtype).removeprefix("torch.")
        is_uneven = splits_at >= 0 and (arguments[splits_at] or arguments[splits_at + 1])
        # To ask the boxed one is slow, and older releases do not tell.
        reduce_op = _reduce_op_of_caller() if reduce_at >= 0 else -1
        if reduce_op < 0 <= reduce_at and can_read_reduce_ops:
            reduce_op = arguments[reduce_at]._get_method("op")()
        operation = rank.journal.call(
            lane.number,
            kind_number,
            -1 if is_uneven else count(given),
            dtype_names[dtype] if has_dtype else "",
            arguments[peer_at] if peer_at >= 0 else -1,
            # NCCL matches messages by their order alone.
            arguments[tag_at] if tag_at >= 0 and not lane.on_device else 0,
            reduce_op,
            stream or 0,
        )
        if kind == "barrier":  # NCCL enqueues it, and then waits inside the call.
            lane.enqueued = operation
        if observers:
            rank.began[operation] = (kind, time.monotonic_ns())
        return operation, lane

    def posted(rank: ranks.Rank, operation: int, lane: ranks.Lane, result: Any) -> None:
        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else unbox_work(boxed)
        if work is None and not lane.on_device:
            rank.end(operation)
            return
        # NCCL gives no Work for a synchronous collective, which it puts on the caller's stream,
        # nor for the messages of a batch, which run together and so do not wait for each other.
        rank.journal.returned(operation, work is None and not is_message)
        if work is not None:
            rank.follow(operation, work, lane.on_device, is_polled and not lane.on_device)
            if observers and is_polled and not lane.on_device:
                _tell_when_done(rank, operation, work)
        if lane.on_device:
            lane.enqueued, lane.is_busy = operation, True
            rank.tell_observers(operation)

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        rank, begun = ranks.current, None
        if (route := routes.get(bits := bits_of(keys))) is None:
            route = routes[bits] = keys & later_keys, not keys.has(meta)
        keys, is_real = route
        if rank is not None and rank.world is not None and is_real:
            try:
                begun = begin(rank, arguments)
            except Exception as error:
                rank.go_blind(error)
        if rank is None or begun is None:
            return redispatch(keys, *arguments, **keywords)
        try:
            result = redispatch(keys, *arguments, **keywords)
        except BaseException as error:
            rank.journal.refused(begun[0], _is_of_a_peer(error) or kind == "monitored_barrier")
            rank.began.pop(begun[0], None)
            raise
        try:
            posted(rank, *begun, result)
        except Exception as error:
            rank.go_blind(error)
        return result

    return kernel


def _tell_when_done(rank: ranks.Rank, operation: int, work: Any) -> None:
    """Polling would see the end of DDP's all-reduce only at the next operation."""
    began = rank.began.get(operation)

    def done(_: object) -> None:
        if rank.began.get(operation) is began:
            rank.tell_observers(operation)

    try:
        work.get_future().add_done_callback(done)
    except RuntimeError:  # a backend without futures
        return


def _is_of_a_peer(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or "gloo/transport" in str(error)


def _watch_waits() -> Callable[..., Any]:
    wait_natively = dist.Work.wait

    @functools.wraps(wait_natively)
    def wait(self: Any, *arguments: Any, **keywords: Any) -> Any:
        rank = ranks.current
        entry = None if rank is None else rank.operations.pop(id(self), None)
        if rank is None or entry is None:
            return wait_natively(self, *arguments, **keywords)
        operation = entry[0]
        rank.polled.pop(id(self), None)
        if rank.handed and rank.handed.get(threading.get_ident()) is self:
            rank.handed.pop(threading.get_ident(), None)
        began = time.monotonic_ns() if observers else 0
        has_limit = bool(arguments or keywords) and any((*arguments, *keywords.values()))
        rank.journal.wait(operation, has_limit)
        try:
            result = wait_natively(self, *arguments, **keywords)
        except BaseException:
            rank.end(operation, True)
            raise
        rank.journal.wait_over(operation)
        if began:
            name = rank.began.get(operation, ("wait",))[0]
            rank.tell_observers(operation)
            for observer in observers:
                observer(name, began, time.monotonic_ns(), True)
        return result

    dist.Work.wait = wait  # type: ignore[method-assign]
    return wait


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Or torch.compile would try to compile it, and what it calls, after a graph break."""
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP  # type: ignore[union-attr]
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))  # type: ignore[union-attr]
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)  # type: ignore[union-attr]


def install() -> None:
    """Raises if this torch lacks what it takes, and then nothing must be recorded."""
    global _library
    if _library is not None:
        return
    kernels = {
        name: _kernel(getattr(torch.ops.c10d, name).default, *details)
        for name, details in _OPERATORS.items()
        if hasattr(torch.ops.c10d, name)
    }
    for needed in ("allreduce_", "broadcast_", "barrier", "send", "recv_"):
        hide_from_dynamo(kernels[needed])
    library: Any = torch._C._dispatch_library("IMPL", "c10d", "", __file__, 0)
    for name, kernel in kernels.items():
        library.impl(name, "BackendSelect", kernel, True)
    hide_from_dynamo(_watch_waits())
    _library = library
