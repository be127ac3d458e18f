"""Batches from workers are pinned on a thread. A batch's own pin_memory() stands in for CUDA."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import pytest
import torch
from torch.utils import data

import stoker
from stoker._execute import devices
from stoker._execute.finisher import Finisher

PATIENCE = 60


class Batch:
    """Its pinning waits for `gate`."""

    gate = threading.Event()
    begun = threading.Semaphore(0)

    def __init__(self, samples):
        self.samples = samples

    def pin_memory(self):
        Batch.begun.release()
        assert Batch.gate.wait(PATIENCE)
        if self.samples == [13]:
            raise ValueError("unlucky")
        self.thread, self.torch_threads = threading.current_thread(), torch.get_num_threads()
        return self


class Stream(data.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@pytest.fixture(autouse=True)
def _can_pin(monkeypatch):
    monkeypatch.setattr(devices, "can_pin", lambda: True)
    Batch.gate, Batch.begun = threading.Event(), threading.Semaphore(0)
    yield
    Batch.gate.set()


def loader_of(dataset, **arguments):
    options = {"num_workers": 1, "multiprocessing_context": "fork", "pin_memory": True}
    return stoker.DataLoader(dataset, collate_fn=Batch, **options | arguments)


both_styles = pytest.mark.parametrize("style", [list, Stream])


@both_styles
def test_the_next_batch_is_pinned_during_the_step(style, monkeypatch):
    def ready(lease):
        lease.wait(PATIENCE)
        return True

    monkeypatch.setattr("stoker._execute.workers.remote.Lease.ready", ready)
    Batch.gate.set()
    threads, samples = torch.get_num_threads(), []
    for step, batch in enumerate(loader_of(style(range(5)))):
        for _ in range({0: 2, 4: 0}.get(step, 1)):
            assert Batch.begun.acquire(timeout=PATIENCE)
        assert batch.thread is not threading.current_thread() and batch.torch_threads == 1
        samples += batch.samples
    assert (samples, torch.get_num_threads()) == (list(range(5)), threads)


@both_styles
def test_an_error_comes_in_its_batchs_turn(style):
    Batch.gate.set()
    batches = iter(loader_of(style([12, 13, 14])))
    assert next(batches).samples == [12]
    with pytest.raises(ValueError, match="unlucky"):
        next(batches)
    assert [batch.samples for batch in batches] == [[14]]


@both_styles
def test_ctrl_c_and_a_timeout_lose_no_batch(style):
    def interrupt():
        assert Batch.begun.acquire(timeout=PATIENCE)
        trainer = threading.main_thread().ident
        while sys._current_frames()[trainer].f_back.f_back.f_code is not waiting:
            Batch.gate.wait(0.001)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)  # This wakes no other thread.

    waiting = stoker._execute.finisher.Finishing.wait.__code__
    loader = loader_of(style(range(3)))
    batches = iter(loader)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    loader.timeout = 0.01
    with pytest.raises(TimeoutError, match="not pinned"):
        next(batches)
    loader.timeout = 0
    Batch.gate.set()
    assert [batch.samples for batch in batches] == [[0], [1], [2]]


def test_a_forked_child_finishes_the_batch_itself():
    def child():
        Batch.gate, Batch.begun = threading.Event(), threading.Semaphore(0)
        Batch.gate.set()
        started.wait(PATIENCE)
        os._exit(started.result().samples[0])

    started = Finisher(lambda batch: batch, True, None, True).start(lambda: Batch([7]))
    assert Batch.begun.acquire(timeout=PATIENCE)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 7


def test_the_thread_pins_for_the_trainers_gpu(monkeypatch):
    current = threading.local()

    class Guard:
        def __init__(self, device):
            self.index = device.index

        def __enter__(self):
            self.before, current.gpu = getattr(current, "gpu", 0), self.index

        def __exit__(self, *error):
            current.gpu = self.before

    current.gpu = 3
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "gpu", 0))
    monkeypatch.setattr(torch.cuda, "device", Guard)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: torch.cuda.current_device())
    started = Finisher(lambda batch: batch, True, None, True).start(lambda: torch.ones(1))
    started.wait(PATIENCE)
    assert started.result() == 3


def test_without_a_thread_to_spare_the_trainer_pins(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    Batch.gate.set()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    started = Finisher(lambda batch: batch, True, None, True).start(lambda: Batch([7]))
    started.wait(PATIENCE)
    assert started.result().thread is threading.current_thread()


def test_a_stuck_pinning_does_not_hold_up_the_exit():
    script = """
import threading, torch
from stoker._execute.finisher import Finisher
class Stuck:
    pin_memory = threading.Event().wait
Finisher(lambda batch: batch, True, None, True).start(Stuck)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("native", [True, False])
def test_the_default_device_does_not_reach_a_batch_of_images(native, workers):
    images = torch.randint(256, (4, 128, 128, 3), dtype=torch.uint8)
    if native:
        dataset = stoker.ImageArray(images, range(4), stoker.transforms.PILToTensor())
    else:
        dataset = [(image.permute(2, 0, 1),) for image in images]
    with torch.device("meta"):
        (batch,) = stoker.DataLoader(dataset, 4, num_workers=workers)
    assert torch.equal(batch[0], images.permute(0, 3, 1, 2))
