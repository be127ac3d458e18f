"""Datasets for the tests of workers. A spawned worker imports this module, so it has no torch."""

import ctypes
import os
import random
import signal
import time

import numpy as np

import stoker


class Calls:
    """Sample i is `function(i)`."""

    def __init__(self, function, size=12):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Counting:
    """Each replica gives its own of the numbers below `size`, and a random number with each."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        info = stoker.get_worker_info()
        first, step = (info.id, info.num_workers) if info else (0, 1)
        return ((number, random.random()) for number in range(first, self.size, step))


def draws(index):
    # An odd number of normal deviates leaves a spare one in both libraries.
    values = [random.random(), random.gauss(0, 1), np.random.rand(), np.random.randn()]
    return {"index": index, "values": np.array(values), "name": f"sample {index}"}


def pid(index):
    return os.getpid()


def large(index):
    return np.full((100, 300), index, np.float32)


def read_all(tensors, value, index):
    return [*(tensor.item() for tensor in tensors), value.value]


def stuck_after_two(index):
    """In C, with the GIL, and deaf to every signal that can be ignored."""
    if index < 2:
        return os.getpid()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.write(1, b"stuck\n")
    while True:
        ctypes.PyDLL(None).sleep(100)


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
