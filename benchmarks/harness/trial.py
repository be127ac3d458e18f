"""One measurement, in a process of its own."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

# Trials are forked from a process that has this already, which saves each of them seconds.
import torchvision  # noqa: F401

from benchmarks.harness import memory
from benchmarks.harness.job import Contender
from benchmarks.harness.steady import Stream, measure

PROCESSES = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
INSPECTION_SECONDS = 1.0
MEMORY_INTERVAL = 0.03

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    contender: Contender
    data: Path
    batch_shape: tuple[int, ...]
    workers: int | None
    seconds: float
    # Runs on after the timing, so that looking at its memory and batches disturbs no clock.
    inspect: bool
    dtype: str = "float32"
    largest_value: float = 3


@dataclass(frozen=True)
class Trial:
    workers: int | None
    images_per_second: float
    cpu_ms_per_image: float
    note: str
    peak_bytes: int | None = None


def in_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """Keeps what it imports and allocates out of this process, and so out of later trials."""
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        return pool.submit(function, *arguments).result()


def cpu_seconds() -> float:
    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # Its parent then has its time.
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def check_batch(
    batch: Any, shape: tuple[int, ...], dtype: str = "float32", largest: float = 3
) -> None:
    """Stops a contender that does another job than the rest."""
    images, labels = batch
    if (images.shape, images.dtype, len(labels)) != (shape, getattr(torch, dtype), shape[0]):
        sys.exit(f"expected {dtype} batches of {shape}, got {images.dtype} {tuple(images.shape)}")
    normalized = dtype != "float32" or -largest < images.min() < 0 < images.max() < largest
    dense = images.is_contiguous() or images.is_contiguous(memory_format=torch.channels_last)
    if not dense or not normalized:
        sys.exit("expected dense, normalized batches")


def inspect(stream: Stream, request: Request) -> None:
    deadline = time.perf_counter() + INSPECTION_SECONDS
    check_batch(next(stream.batches), request.batch_shape, request.dtype, request.largest_value)
    stream.drain(deadline - time.perf_counter(), bursts=0)


def is_worker(process: psutil.Process) -> bool:
    """Python's resource tracker has to live on, to remove what the workers leave in /dev/shm."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return "multiprocessing.resource_tracker" not in " ".join(process.cmdline())
    return False


def run_child(request: Request, results: Connection) -> None:
    os.environ.update(request.contender.environment)
    script = importlib.import_module(request.contender.script)
    stream = script.stream(request.data, request.batch_shape[0], request.workers)
    timing = measure(stream, request.seconds, cpu_seconds)
    cpu_ms = 1000 * timing.cpu_seconds / timing.images
    results.send(Trial(request.workers, timing.rate, cpu_ms, stream.note))
    if request.inspect:
        inspect(stream, request)
    stream.close()

    # An orderly exit would wait for every batch that is under way. torch raises on SIGCHLD.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    workers = [child for child in psutil.Process().children(recursive=True) if is_worker(child)]
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):  # as a pipe ends with its reader
            worker.kill()
    psutil.wait_procs(workers, timeout=5)
    os._exit(0)


def run_trial(request: Request) -> Trial:
    sample = request.inspect and memory.SUPPORTED
    shared_before = memory.shared_bytes() if sample else 0
    receiver, sender = PROCESSES.Pipe(duplex=False)
    child = PROCESSES.Process(target=run_child, args=(request, sender))
    with receiver:
        with sender:
            child.start()
        try:
            trial: Trial | None = receiver.recv()
        except EOFError:
            trial = None

    peak = 0
    while sample and child.is_alive():
        # This process counts too, since the trial shares its pages.
        peak = max(peak, memory.tree_bytes() + max(0, memory.shared_bytes() - shared_before))
        time.sleep(MEMORY_INTERVAL)
    child.join()
    if trial is None or child.exitcode != 0:
        sys.exit(f"{request.contender.name} failed (status {child.exitcode}).")
    return replace(trial, peak_bytes=peak or None)
