"""What is done to each batch in the trainer's process: its format, pinning and the device."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from stoker._base.types import Batch
from stoker._execute import devices

if TYPE_CHECKING:
    import torch

# What `take` gives in place of a batch for which it would have to wait.
NOT_READY = object()

_EXIT_SECONDS = 1.0
# A wait on a lock misses a Ctrl-C that comes just before it, or that another thread receives.
_SIGNAL_SECONDS = 0.1

_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


class Finishing:
    """One batch on its way to the trainer. `work` returns the function that hands it over."""

    def __init__(self, work: Callable[[], Callable[[], Batch]]) -> None:
        self._work: Callable[[], Callable[[], Batch]] | None = work
        self._hand_over: Callable[[], Batch]
        self._errors: list[BaseException] = []  # Raising empties it, so that no cycle remains.
        self._done = threading.Event()
        self._process = os.getpid()

    def run(self, caught: type[BaseException] = Exception) -> None:
        try:
            if self._work is not None:
                self._hand_over = self._work()
        except caught as error:
            self._errors.append(error)
        self._work = None
        self._done.set()

    def wait(self, timeout: float) -> None:
        """If this raises, the batch is still to come. A timeout of 0 is no limit."""
        if self._process != os.getpid():  # A forked child lacks the thread.
            self._done, self._process = threading.Event(), os.getpid()
            self.run()
        deadline = time.monotonic() + timeout
        while not self._done.wait(_SIGNAL_SECONDS):
            if timeout and time.monotonic() >= deadline:
                raise TimeoutError(
                    f"DataLoader timed out: a batch was not pinned within {timeout} seconds. Check "
                    "that the GPU and the batch's own pin_memory() are not stuck, or raise timeout."
                )

    def result(self) -> Batch:
        """After wait(), and only once: the batch, or its error."""
        if self._errors:
            raise self._errors.pop()
        return self._hand_over()


class Finisher:
    """Batches from workers are pinned on a thread, as with torch's loader, beside the step."""

    def __init__(
        self,
        format_batch: Callable[[Batch], Batch],
        pinned: bool,
        device: "torch.device | None",
        from_workers: bool,
    ) -> None:
        self._format, self.pins, self._device = format_batch, pinned, device
        self._stream = None if device is None else devices.copy_stream(device)
        self.uses_threads = pinned and from_workers

    @property
    def overlaps(self) -> bool:
        """Whether starting on a batch early gains anything."""
        return self._stream is not None or self.uses_threads

    def start(self, take: Callable[[], Batch]) -> Finishing | None:
        """Calls `take` at once, and keeps any error for the result. None if it gives NOT_READY."""
        device = devices.pinning_device(self._device) if self.pins else self._device
        try:
            with devices.current_device(device):
                batch = take()
        except Exception as error:
            finishing = Finishing(partial(_raise, [error]))
        else:
            if batch is NOT_READY:
                return None
            finishing = Finishing(partial(self._finish, batch, device))
            if self.uses_threads and _start_thread(finishing):
                return finishing
        finishing.run()
        return finishing

    def _finish(self, batch: Batch, pinning_device: "torch.device | None") -> Callable[[], Batch]:
        with devices.current_device(pinning_device):
            batch = self._format(batch)
            if self._device is not None:
                return devices.Transfer(batch, self._device, self._stream).result
            batch = devices.pin(batch) if self.pins else batch
            return lambda: batch


def _raise(errors: list[Exception]) -> Any:
    raise errors.pop()


def _start_thread(finishing: Finishing) -> bool:
    """A thread for each batch costs far less than its copy, and none is left idle between them."""
    from stoker._execute.workers.torch_threads import one_torch_thread

    def run() -> None:
        with one_torch_thread():  # A copy would otherwise take every CPU from the step.
            finishing.run(caught=BaseException)

    thread = threading.Thread(target=run, name="stoker-pin", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The process may start no more threads.
        return False
    _threads.add(thread)
    return True


@atexit.register
def _await_threads() -> None:
    """A thread that returns from torch while Python shuts down aborts the process."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in list(_threads):
        thread.join(max(0, deadline - time.monotonic()))
