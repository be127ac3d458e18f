"""Gives each micro-batch its own random numbers."""

import random
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from stoker import _core
from stoker._random.keyed import seed_library


class Generators:
    """Saves the global generators of Python, NumPy, torch and some devices, to restore them."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._python = random.getstate()
        self._numpy: Any = np.random.get_state(legacy=False)
        self._torch = torch.get_rng_state()
        backends = ((device, getattr(torch, device.type, None)) for device in devices)
        self._devices: list[tuple[torch.device, Any, torch.Tensor]] = [
            (device, backend, backend.get_rng_state(device))
            for device, backend in backends
            if device.type != "cpu" and backend is not None and hasattr(backend, "get_rng_state")
        ]

    def seed(self, key: int) -> None:
        """Users' weights depend on how, so it never changes."""
        python, numpy, host, on_device = (_core.child_key(key, number) for number in range(4))
        seed_library("python", python)
        seed_library("numpy", numpy)
        # torch.manual_seed() would also reach devices whose states are not put back.
        torch.default_generator.manual_seed(host >> 1)
        for number, (device, backend, _) in enumerate(self._devices):
            with getattr(backend, "device", lambda _: nullcontext())(device):
                backend.manual_seed(_core.child_key(on_device, number) >> 1)

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        for device, backend, state in self._devices:
            backend.set_rng_state(state, device)
