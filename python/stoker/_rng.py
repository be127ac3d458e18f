"""Seeds the global generators from a key. Users' batches depend on how, so it never changes.

The first 312 numbers of the key's stream (base/random.h) are the state of `random`, and the next
312 that of `numpy.random`. torch's CPU generator gets `manual_seed(key)`, which keeps 32 bits.
albumentations' steps draw from the first two in place of their own generators.
"""

import os
import random
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from stoker import _core

_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
_ALBUMENTATIONS_BASES = {
    "albumentations.core.transforms_interface": "BasicTransform",
    "albumentations.core.composition": "BaseCompose",
}


class _PortableTwisters:
    """`_core.Twisters` through the libraries' own methods, which is far slower."""

    def __init__(self, numpy: np.random.MT19937) -> None:
        self._numpy = numpy

    def seed(self, key: int) -> None:
        python, numpy = _core.twister_words(key)
        _PYTHON.setstate((3, (*python, 0), None))
        words = np.array(numpy, np.uint32)
        self._numpy.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 0}}

    def untouched(self) -> bool:
        return bool(_PYTHON.getstate()[1][-1] == self._numpy.state["state"]["pos"] == 0)


class _Generators:
    """What all of a process's `KeyedRngs` share."""

    def __init__(self) -> None:
        self.numpy = np.random.MT19937(0)
        state = self.numpy.state["state"]
        reported = [*state["key"].tolist(), state["pos"]]
        direct = _core.Twisters.open(_PYTHON, _PYTHON.getstate()[1], self.numpy, reported)
        self.twisters = direct or _PortableTwisters(self.numpy)
        self.for_albumentations = {
            "py_random": _PYTHON,
            "random_generator": np.random.Generator(self.numpy),
        }
        self.has_albumentations = False
        self._small = np.random.SFC64(0)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self.keyed = False  # guarded by lock

    def numpy_may_have_a_spare(self) -> bool:
        """A normal deviate. Only get_state tells, and it is slow to list a Twister's words."""
        legacy: Any = np.random.rand.__self__  # type: ignore[attr-defined]
        try:
            own, legacy._bit_generator = legacy._bit_generator, self._small
        except AttributeError:
            return True
        try:
            return bool(legacy.get_state(legacy=False)["has_gauss"])
        finally:
            legacy._bit_generator = own

    def adopt_albumentations(self) -> bool:
        """True if it is newly imported. The hook is on the classes, so no pipeline can hide."""
        if self.has_albumentations or any(m not in sys.modules for m in _ALBUMENTATIONS_BASES):
            return False
        for module, base in _ALBUMENTATIONS_BASES.items():
            for name in self.for_albumentations:
                setattr(getattr(sys.modules[module], base), name, self._stand_in(name))
        self.has_albumentations = True
        return True

    def _stand_in(self, name: str) -> property:
        def read(step: Any) -> Any:
            if self.keyed:
                return self.for_albumentations[name]
            if name not in vars(step):
                raise AttributeError(name)
            return vars(step)[name]

        def write(step: Any, generator: Any) -> None:
            vars(step)[name] = generator

        return property(read, write)


_generators = cache(_Generators)


class KeyedRngs:
    """`with KeyedRngs() as seed:` gives `seed(key)`, and restores the generators afterwards.

    For one thread at a time.
    """

    def __enter__(self) -> Callable[[int], None]:
        shared = self._shared = _generators()
        self._lock = shared.lock
        self._lock.acquire()
        try:
            self._python_state = _PYTHON.getstate()
            self._numpy = get_bit_generator()
            # Otherwise it is enough to put the user's bit generator back.
            save = self._numpy is shared.numpy or shared.numpy_may_have_a_spare()
            self._numpy_state: Any = np.random.get_state(legacy=False) if save else None
            self._torch: Any = None
            self.notice_imports()
        except BaseException:
            self._lock.release()
            raise
        self._was_keyed, shared.keyed = shared.keyed, True
        return self.seed

    def __exit__(self, *_: object) -> None:
        try:
            self._shared.keyed = self._was_keyed
            _PYTHON.setstate(self._python_state)
            set_bit_generator(self._numpy)
            if self._numpy_state is not None:
                np.random.set_state(self._numpy_state)
            if self._torch is not None:
                self._torch.set_state(self._torch_state)
        finally:
            self._lock.release()

    def seed(self, key: int) -> None:
        """`key` is below 2**64."""
        key, shared = int(key), self._shared
        shared.twisters.seed(key)
        # Both libraries keep a spare normal deviate, which these two lines drop.
        _PYTHON.gauss_next = None
        set_bit_generator(shared.numpy)
        if self._torch is not None:
            self._torch.manual_seed(key)

    def seed_and_watch(self, key: int) -> Callable[[], bool]:
        """Seeds, and returns a function that tells whether any generator has been used since."""
        self.seed(key)
        torch = self._torch
        before = None if torch is None else torch.get_state()
        return lambda: (
            not (
                self._shared.twisters.untouched()
                and (torch is None or torch.get_state().equal(before))
            )
        )

    def notice_imports(self) -> bool:
        """Takes in libraries that were imported within the context. True if there were any."""
        found = self._shared.adopt_albumentations()
        if self._torch is None and hasattr(sys.modules.get("torch"), "default_generator"):
            generator = sys.modules["torch"].default_generator
            self._torch_state, self._torch, found = generator.get_state(), generator, True
        return found
