"""Records each c10d operator on its way to the backend, whether Python or C++ has called it."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch._ops import OpOverload
from torch.distributed import distributed_c10d as c10d

from stoker import _core
from stoker._job.watch.agent import agent, observers
from stoker._job.watch.rank import GroupBackend, Rank

_numel = torch.Tensor.numel
_C10D = vars(c10d)
_REDUCE_OPS: dict[int, int] = {
    id(op): op.value for op in dist.ReduceOp.RedOpType.__members__.values()
}


def _total(tensors: torch.Tensor | list[torch.Tensor]) -> int:
    return sum(map(_numel, tensors)) if isinstance(tensors, list) else _numel(tensors)


def _each_if_even(lists: Sequence[Sequence[torch.Tensor]]) -> int:
    sizes = {tensor.numel() for tensor in lists[0]} if len(lists) == 1 else ()
    return next(iter(sizes)) if len(sizes) == 1 else -1


def _unknown(_: object) -> int:
    return -1


class _Operator(NamedTuple):
    kind: str
    counted: int
    """The place of the argument whose number of elements must be the same on all ranks."""
    count: Callable[..., int]
    """Counts that argument's elements, or gives -1 if ranks need not agree."""


_OPERATORS = {
    "allreduce_": _Operator("all_reduce", 0, _total),
    "allreduce_coalesced_": _Operator("all_reduce", 0, _total),
    "broadcast_": _Operator("broadcast", 0, _total),
    "reduce_": _Operator("reduce", 0, _total),
    "allgather_": _Operator("all_gather", 0, _each_if_even),
    "_allgather_base_": _Operator("all_gather", 1, _total),
    "allgather_coalesced_": _Operator("all_gather", 1, _total),
    "allgather_into_tensor_coalesced_": _Operator("all_gather", 1, _total),
    "gather_": _Operator("gather", 1, _total),
    "gather_into_tensor_": _Operator("gather", 1, _total),
    "scatter_": _Operator("scatter", 0, _total),
    "reduce_scatter_": _Operator("reduce_scatter", 1, _each_if_even),
    "_reduce_scatter_base_": _Operator("reduce_scatter", 0, _total),
    "reduce_scatter_tensor_coalesced_": _Operator("reduce_scatter", 0, _total),
    "alltoall_": _Operator("all_to_all", 1, _unknown),
    "alltoall_base_": _Operator("all_to_all", 1, _total),
    "barrier": _Operator("barrier", 0, _unknown),
    "monitored_barrier_": _Operator("monitored_barrier", 0, _unknown),
    "send": _Operator("send", 0, _total),
    "recv_": _Operator("recv", 0, _total),
    "recv_any_source_": _Operator("recv", 0, _total),
}

# torch.library.Library would take the kernels away before the script's exit handlers have run.
_library: object = None


def current_stream(tensor: torch.Tensor) -> int | None:
    """The tensor's stream, or None while a CUDA graph is captured, whose replays cannot be seen."""
    if not tensor.is_cuda:
        return 0
    if torch._C._cuda_isCurrentStreamCapturing():  # noqa: SLF001
        return None
    return int(torch._C._cuda_getCurrentRawStream(tensor.get_device()))  # noqa: SLF001


def _reduce_op_of_caller() -> int:
    """The `op` of the function of torch.distributed that has called the kernel, or -1."""
    # Skips begin() and the kernel.
    caller = sys._getframe(2).f_back
    if caller is None or caller.f_globals is not _C10D:
        return -1
    return _REDUCE_OPS.get(id(caller.f_locals.get("op")), -1)


def _caller() -> FrameType | None:
    """The frame that has called the kernel. On a GPU, a backward pass runs on a thread that has
    none, while the main thread waits for it.
    """
    frame = sys._getframe(2).f_back
    return frame or agent.innermost_frames().get(threading.main_thread().ident or 0)


def _can_read_reduce_ops() -> bool:
    return bool(torch.classes.c10d.ReduceOp()._has_method("op"))  # noqa: SLF001


def _kernel(operator: OpOverload, details: _Operator) -> Callable[..., object]:
    """A kernel that records each call of `operator`, and passes it on to the backend."""
    kind, counted, count = details
    names = [argument.name for argument in operator._schema.arguments]  # noqa: SLF001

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
    later_keys = torch._C._dispatch_keyset_full_after(torch.DispatchKey.BackendSelect)  # noqa: SLF001
    meta = torch.DispatchKey.Meta
    bits_of = getattr(torch.DispatchKeySet, "raw_repr", repr)
    redispatch = getattr(getattr(operator, "_handle", None), "redispatch_boxed", None)
    redispatch = redispatch or operator.redispatch
    unbox_group, unbox_work = dist.ProcessGroup.unbox, dist.Work.unbox
    can_read_reduce_ops = _can_read_reduce_ops()
    # For each set of dispatch keys: the keys to pass on, and whether the tensors hold data.
    routes: dict[object, tuple[torch.DispatchKeySet, bool]] = {}
    dtype_names: dict[torch.dtype, str] = {}

    def begin(rank: Rank, arguments: Sequence[Any]) -> tuple[int, GroupBackend] | None:
        if rank.polled:
            rank.poll(only_oldest=True)
        tensor = given = arguments[counted]
        while type(tensor) is list:
            if not tensor:
                return None
            tensor = tensor[0]
        backend = rank.backend_of(
            unbox_group(arguments[group_at]), "cpu" if tensor.is_cpu else tensor.device.type
        )
        if backend is None:
            return None
        stream: int | None = 0
        if backend.on_device:
            stream = current_stream(tensor)
            if stream is None:
                rank.journal.uncount(backend.number)
                return None
            backend.has_messages |= is_message
            backend.has_collectives |= not is_message
        dtype = tensor.dtype
        if dtype not in dtype_names:
            dtype_names[dtype] = str(dtype).removeprefix("torch.")
        is_uneven = splits_at >= 0 and (arguments[splits_at] or arguments[splits_at + 1])
        # Reading the boxed ReduceOp is slow, and older releases of torch cannot do it.
        reduce_op = _reduce_op_of_caller() if reduce_at >= 0 else -1
        if reduce_op < 0 <= reduce_at and can_read_reduce_ops:
            reduce_op = arguments[reduce_at]._get_method("op")()  # noqa: SLF001
        operation = rank.journal.call(
            backend.number,
            kind_number,
            -1 if is_uneven else count(given),
            dtype_names[dtype] if has_dtype else "",
            arguments[peer_at] if peer_at >= 0 else -1,
            # NCCL matches messages by their order alone.
            arguments[tag_at] if tag_at >= 0 and not backend.on_device else 0,
            reduce_op,
            stream or 0,
            rank.origins.of(_caller()),
        )
        if kind == "barrier":  # NCCL enqueues it, and then waits inside the call.
            backend.enqueued = operation
        if observers:
            rank.began[operation] = (kind, time.monotonic_ns())
        return operation, backend

    def posted(
        rank: Rank,
        operation: int,
        backend: GroupBackend,
        result: torch.ScriptObject | tuple[torch.ScriptObject, ...] | None,
    ) -> None:
        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else unbox_work(boxed)
        if work is None and not backend.on_device:
            rank.end(operation)
            return
        # NCCL gives no Work for a synchronous collective, which it puts on the caller's stream,
        # nor for the messages of a batch, which run together and so do not wait for each other.
        rank.journal.returned(operation, work is None and not is_message)
        if work is not None:
            rank.follow(operation, work, backend.on_device, is_polled and not backend.on_device)
            if observers and is_polled and not backend.on_device:
                _tell_when_done(rank, operation, work)
        if backend.on_device:
            backend.enqueued, backend.is_busy = operation, True
            rank.tell_observers(operation)

    def kernel(keys: torch.DispatchKeySet, *arguments: object, **keywords: object) -> object:
        rank, begun = Rank.current, None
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


def _tell_when_done(rank: Rank, operation: int, work: dist.Work) -> None:
    """Tells observers as soon as the Work ends. Polling would notice only at the next operation."""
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


def _watch_waits() -> Callable[..., bool]:
    wait_natively = dist.Work.wait

    @functools.wraps(wait_natively)
    def wait(self: dist.Work, *arguments: timedelta, **keywords: timedelta) -> bool:
        rank = Rank.current
        entry = None if rank is None else rank.operations.pop(id(self), None)
        if rank is None or entry is None:
            return wait_natively(self, *arguments, **keywords)
        operation = entry.operation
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


def hide_from_dynamo(function: Callable[..., object], with_callees: bool = True) -> None:
    """Keeps torch.compile from compiling `function` after a graph break."""
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)  # noqa: SLF001
    if frames is None:
        return
    if hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction  # noqa: SLF001
        for_callees = actions.SKIP if with_callees else actions.DEFAULT
        strategy = frames._FrameExecStrategy(actions.SKIP, for_callees)  # noqa: SLF001
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)


def install() -> None:
    """Installs the kernels. Raises if this torch lacks something; the rank must then go blind."""
    global _library
    if _library is not None:
        return
    kernels = {
        name: _kernel(getattr(torch.ops.c10d, name).default, details)
        for name, details in _OPERATORS.items()
        if hasattr(torch.ops.c10d, name)
    }
    for needed in ("allreduce_", "broadcast_", "barrier", "send", "recv_"):
        hide_from_dynamo(kernels[needed])
    library = torch._C._dispatch_library("IMPL", "c10d", "", __file__, 0)  # noqa: SLF001
    for name, kernel in kernels.items():
        library.impl(name, "BackendSelect", kernel, True)  # type: ignore[call-arg]
    hide_from_dynamo(_watch_waits())
    _library = library
