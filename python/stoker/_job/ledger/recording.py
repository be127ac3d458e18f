"""Hooks a ledger into torch. Whatever goes wrong in here ends the recording, and not the job."""

import atexit
import datetime
import inspect
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from types import CodeType
from typing import NoReturn, ParamSpec, TypeVar

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim import optimizer as optimizers
from torch.utils.hooks import unserializable_hook
from torch.utils.weak import WeakIdKeyDictionary

from stoker._core import LedgerEnding, LedgerPhase, UsageError
from stoker._job.ledger.device import is_capturing
from stoker._job.ledger.facts import Facts, rank_and_size
from stoker._job.ledger.fields import fields_of, sample_indices
from stoker._job.ledger.models import named, slots_of
from stoker._job.ledger.steps import FetchedBatch, Steps
from stoker._job.ledger.untrained import watch_modules
from stoker._job.ledger.values import unobserved
from stoker._job.loader_hooks import Observer, add_observer, loader_of
from stoker._loader.iterator import Batches
from stoker._order.ranks import process_group

_STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__
_MEETING_LIMIT = datetime.timedelta(seconds=60)

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Arguments = tuple[tuple[object, ...], dict[str, object]]


@dataclass
class _Pass:
    """What is known of one iterator over a loader."""

    loader: int
    is_ahead: bool
    """Accelerate fetches one batch ahead, so a batch is recorded once the next is asked for."""
    held: FetchedBatch | None = None


def _uncompiled(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps torch.compile from tracing a hook, and imports Dynamo only when the hook first runs."""
    return torch._disable_dynamo(method)  # type: ignore[attr-defined]  # noqa: SLF001


def _callers() -> list[CodeType]:
    """The code of each function on the stack. Their frames would keep the job's tensors alive."""
    frame = inspect.currentframe()
    codes = []
    while frame is not None:
        codes.append(frame.f_code)
        frame = frame.f_back
    return codes


def _is_inner_step() -> bool:
    """Whether this step() runs inside another, as when an optimizer calls its base class's.

    It looks at the stack, because an exception would leave a counter wrong.
    """
    return sum(code is _STEP_WRAPPER for code in _callers()) > 1


class Recorder(Observer):
    """Records one process. A forked child starts afresh, and a process that never takes a step,
    such as a launcher or a loader's worker, writes nothing."""

    def __init__(self, folder: str, every: int, limit: int | None) -> None:
        if every < 1 or (limit is not None and limit < 1):
            raise UsageError("The steps between full records, and the limit, must be at least 1.")
        self._new_steps = partial(Steps, folder, every)
        self._limit = limit
        self._boundaries: dict[int, list[Callable[[], None]]] = {}
        self._hooked = WeakIdKeyDictionary()
        self._passes: weakref.WeakKeyDictionary[object, _Pass] = weakref.WeakKeyDictionary()
        self._reset()
        optimizers.register_optimizer_step_pre_hook(self._before_step)
        optimizers.register_optimizer_step_post_hook(self._after_step)
        add_observer(self)
        self._wrap_ddp()
        self._wrap_backward()
        watch_modules(self._note_module, self._before_saving)
        os.register_at_fork(after_in_child=self._forked)
        atexit.register(self.close)

    def at_step(self, step: int, begin: Callable[[], None], end: Callable[[], None]) -> None:
        """Calls `begin` once the step before is recorded, and `end` once this one is.

        So the step's batches are fetched in between. Dispatch modes do not see the recorder's work.
        """
        self._boundaries.setdefault(step + 1, []).insert(0, end)
        if step == self._steps.count:
            begin()
        else:
            self._boundaries.setdefault(step, []).append(begin)

    @_uncompiled
    def add_facts(self, facts: Facts) -> None:
        self._try(self._steps.add_facts, facts)

    def close(self, ending: LedgerEnding = LedgerEnding.EXITED) -> None:
        """Ends the ledger with the SHA-256 of the weights. It runs by itself at exit."""
        self._try(self._steps.close, ending)
        self._is_on = False
        self._close_as_failed()

    def _reset(self) -> None:
        self._steps, self._lock, self._is_on = self._new_steps(), threading.RLock(), True
        self._problem = ""
        self._has_stepped = False

    def _forked(self) -> None:
        self._steps.forget()
        self._reset()

    def _try(self, work: Callable[..., None], *arguments: object) -> None:
        """What happens while a CUDA graph is captured is left out: its kernels do not run then."""
        with self._lock:
            if not self._is_on or is_capturing():
                return
            try:
                with unobserved():
                    work(*arguments)
            except Exception as error:
                self._give_up(repr(error))

    def _give_up(self, problem: str) -> None:
        self._is_on, self._problem = False, problem
        self._close_as_failed()
        self._steps.forget()
        with suppress(Exception):
            message = f"recording has stopped after {self._steps.count} steps, and the job goes on"
            print(f"stoker: {message}. {problem}", file=sys.stderr)

    def _close_as_failed(self) -> None:
        """Closing waits for the device, so during a capture it is left to the exit.

        A failure before the first step gets its ledger once the process takes a step.
        """
        with self._lock, suppress(Exception):
            if self._problem and self._has_stepped and not is_capturing():
                self._steps.open()
                self._steps.close(LedgerEnding.FAILED, self._problem)

    # Batches

    @_uncompiled
    def starting(self, iterator: object) -> None:
        self._try(self._steps.enter_fetch, loader_of(iterator))

    @_uncompiled
    def before(self, iterator: object) -> None:
        self._try(self._steps.enter_fetch, loader_of(iterator))
        if (known := self._passes.get(iterator)) is not None and known.held is not None:
            held, known.held = known.held, None
            self._try(self._steps.add_batch, held)

    @_uncompiled
    def after(self, iterator: object, batch: object, indices: object) -> None:
        self._try(self._add_batch, iterator, batch, indices)

    @_uncompiled
    def failed(self, iterator: object, error: BaseException) -> None:
        self._try(self._steps.enter, LedgerPhase.LOOP)

    def _add_batch(self, iterator: object, batch: object, given: object) -> None:
        loader = loader_of(iterator)
        if self._steps.is_evaluation(loader):
            self._steps.count_evaluation_batch()
            return
        self._steps.enter(LedgerPhase.FORWARD)
        if (known := self._passes.get(iterator)) is None:
            number = self._steps.describe_loader(loader)
            file = getattr(sys.modules.get("accelerate.data_loader"), "__file__", None)
            is_ahead = any(code.co_filename == file for code in _callers())
            known = self._passes[iterator] = _Pass(number, is_ahead)
        indices = sample_indices(given)
        fields, dataset = fields_of(batch, len(indices)), id(getattr(loader, "dataset", None))
        fetched = FetchedBatch(known.loader, indices, fields, _own_rows(iterator), dataset)
        if known.is_ahead:
            known.held = fetched
        else:
            self._steps.add_batch(fetched)

    # Steps

    @_uncompiled
    def _before_step(
        self, optimizer: Optimizer, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> _Arguments | None:
        if not self._has_stepped:
            self._has_stepped = True
            # multiprocessing's children skip atexit.
            multiprocessing.util.Finalize(None, self.close, exitpriority=0)
            self._close_as_failed()
        if not self._is_on or _is_inner_step():
            return None
        if is_capturing():
            with self._lock:
                self._give_up("The steps of a CUDA graph cannot be seen.")
            return None
        self._try(self._steps.begin, optimizer)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._add_gradients(optimizer)
            return None

        # Under Lightning the closure is the forward and the backward pass.
        @wraps(closure, updated=())
        def observed(*args: object, **kwargs: object) -> object:
            loss = closure(*args, **kwargs)
            self._add_gradients(optimizer)
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": observed}
        return (args[0], observed, *args[2:]), kwargs

    @_uncompiled
    def _add_gradients(self, optimizer: Optimizer) -> None:
        self._try(self._steps.add_gradients, optimizer)

    @_uncompiled
    def _after_step(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if not self._is_on or _is_inner_step():
            return
        self._try(self._steps.finish, optimizer)
        for call in self._boundaries.get(self._steps.count, ()) if self._is_on else ():
            call()
        if self._steps.count == self._limit:
            self.close(LedgerEnding.STOPPED)
            _leave()

    # Modules that no optimizer trains

    def _note_module(self, module: torch.nn.Module) -> None:
        self._steps.untrained.note(module)

    def _before_saving(self, module: torch.nn.Module) -> None:
        self._steps.untrained.note_extra_state(module)
        if self._steps.is_open and self._steps.untrained.has_news():
            self._try(self._steps.notice_modules)

    # The backward pass

    def _wrap_backward(self) -> None:
        """backward() and grad() both end in this function."""
        run: Callable[..., object] = vars(torch.autograd)["_engine_run_backward"]

        @wraps(run)
        def observed(*args: object, **kwargs: object) -> object:
            self._enter_backward()
            try:
                return run(*args, **kwargs)
            finally:
                self._leave_backward()

        vars(torch.autograd)["_engine_run_backward"] = observed

    @_uncompiled
    def _enter_backward(self) -> None:
        self._try(self._steps.enter_backward)

    @_uncompiled
    def _leave_backward(self) -> None:
        self._try(self._steps.leave_backward)

    # Gradients before their reduction

    def _wrap_ddp(self) -> None:
        initialize: Callable[..., None] = DistributedDataParallel.__init__

        @wraps(initialize)
        def observed(ddp: DistributedDataParallel, *args: object, **kwargs: object) -> None:
            initialize(ddp, *args, **kwargs)
            self._try(self._watch_ddp, ddp)

        DistributedDataParallel.__init__ = observed  # type: ignore[method-assign, assignment]

    def _watch_ddp(self, ddp: DistributedDataParallel) -> None:
        self._steps.ddp = weakref.ref(ddp)
        for name, parameter in named(list(slots_of(ddp)), parameters=True):
            if parameter.requires_grad and parameter not in self._hooked:
                self._hooked[parameter] = True
                hook = unserializable_hook(partial(self._on_local_gradient, name))  # type: ignore[no-untyped-call]
                parameter.register_hook(hook)  # type: ignore[no-untyped-call]

    @_uncompiled
    def _on_local_gradient(self, name: str, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._try(self._steps.add_local_gradient, name, gradient)


def _own_rows(iterator: object) -> int | None:
    place = iterator.place() if isinstance(iterator, Batches) else None
    if place is None or not place.is_slice or place.shard != rank_and_size():
        return None
    return place.rows - place.padding


def _leave() -> NoReturn:
    """Exits at once. An exception would run `finally` blocks, which may overwrite a saved model."""
    # A rank that left at once could break the connection under a slower one's last all-reduce.
    with suppress(Exception):
        if process_group() is not None:
            torch.distributed.barrier(async_op=True).wait(_MEETING_LIMIT)
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    try:
        for child in multiprocessing.active_children():
            if child.daemon:
                child.terminate()
    finally:
        os._exit(0)
