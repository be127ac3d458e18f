"""The states of the global generators, and the phases of a step in which they change."""

import random
from array import array
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from stoker._core import LedgerKind, LedgerPhase
from stoker._job.ledger.journal import Journal
from stoker._job.ledger.values import Values


def _numpy_state() -> bytes:
    state: Any = np.random.get_state(legacy=False)
    words = bytes(state["state"].pop("key", b""))
    return words + repr(state).encode()


def _python_state() -> bytes:
    _, words, spare = random.getstate()
    return array("I", words).tobytes() + repr(spare).encode()


_ON_THE_HOST: dict[str, Callable[[], bytes]] = {
    "torch": lambda: torch.get_rng_state().numpy().tobytes(),
    "numpy.random": _numpy_state,
    "random": _python_state,
}


def state_of(generator: str, device: torch.device | None = None) -> bytes:
    """Empty for a device that is not in use. A device's generator lives on the host, so reading it
    waits for nothing."""
    if generator in _ON_THE_HOST:
        return _ON_THE_HOST[generator]()
    backend: Any = getattr(torch, generator.removeprefix("torch."), None)
    if (
        not hasattr(backend, "get_rng_state")
        or not getattr(backend, "is_initialized", lambda: True)()
    ):
        return b""
    state = backend.get_rng_state() if device is None else backend.get_rng_state(device)
    return bytes(state.numpy())


def _states(devices: Iterable[torch.device]) -> tuple[list[str], Values]:
    states = {name: read() for name, read in _ON_THE_HOST.items()}
    for device in sorted(devices, key=str):
        if device.type != "cpu" and (state := state_of(f"torch.{device.type}", device)):
            states[f"torch.{device.type}"] = state
    return list(states), Values.of_bytes([*states.values()])


class Phases:
    """Notes the generators' states each time that the trainer goes from one phase to another."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._phase = LedgerPhase.START
        self._devices: set[torch.device] | None = None
        self._is_step_taken = False

    def enter(self, phase: LedgerPhase) -> None:
        if phase == self._phase or self._is_step_taken:
            return
        ended, self._phase = self._phase, phase
        if (ended, phase) == (LedgerPhase.LOOP, LedgerPhase.BACKWARD):  # with no fetch in between
            ended = LedgerPhase.FORWARD
        self._journal.mark(ended, *_states(self._devices_in_use()))

    def add_states(self, devices: set[torch.device]) -> None:
        """Records the step's own states. What is drawn from here on belongs to the next step."""
        self._devices = devices
        names, states = _states(devices)
        self._journal.mark(self._phase, names, states)
        self._journal.add(LedgerKind.GENERATORS, names, states)
        self._phase, self._is_step_taken = LedgerPhase.LOOP, True

    def begin_step(self) -> None:
        self._is_step_taken = False

    def _devices_in_use(self) -> set[torch.device]:
        """Before the first step's gradients show them, it is CUDA's current device."""
        if self._devices is None and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return {torch.device("cuda")}
        return self._devices or set()
