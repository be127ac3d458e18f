"""Seeds the global generators from a key. Users' batches depend on how, so it never changes.

The first 312 numbers of the key's stream (math/random.h) are the state of `random`, and the next
312 that of `numpy.random`. torch's CPU generator gets `manual_seed(key)`, which keeps 32 bits.
"""

import os
import random
import sys
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from stoker import _core
from stoker._random.albumentations import Hooks, Place, Scope
from stoker._random.marks import default_torch_generator
from stoker._random.turns import Turns

_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
# torch's seeds fit an int64, and a sample may carry one.
_TORCH_SEED_BITS = 2**63 - 1
# The size of the state that `_core.TorchTwister` knows. Another size may mean more to reset.
_TORCH_STATE_BYTES = 5056


class Keys(NamedTuple):
    """A key for each library's global generator."""

    python: int
    numpy: int
    torch: int

    @classmethod
    def all(cls, key: int) -> "Keys":
        return cls(key, key, key)

    def map(self, function: Callable[[int], int]) -> "Keys":
        return Keys(*map(function, self))


class _PortableTwisters:
    """`_core.Twisters` through the libraries' own methods, which is far slower."""

    def __init__(self, numpy: np.random.MT19937) -> None:
        self._numpy = numpy

    def seed(self, key: int) -> None:
        python, numpy = _core.twister_words(key)
        _PYTHON.setstate((3, (*python, 0), None))
        words = np.array(numpy, np.uint32)
        self._numpy.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 0}}
        set_bit_generator(self._numpy)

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
        self.albumentations = Hooks()
        self._small = np.random.SFC64(0)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.turns: Turns[KeyedRngs] = Turns()
        self.albumentations.is_keyed = False

    def numpy_may_have_a_spare(self) -> bool:
        """A normal deviate. Only get_state tells, and it is slow to list a Twister's words."""
        legacy: Any = np.random.rand.__self__  # type: ignore[attr-defined]
        try:
            own, legacy._bit_generator = legacy._bit_generator, self._small  # noqa: SLF001
        except AttributeError:
            return True
        try:
            return bool(legacy.get_state(legacy=False)["has_gauss"])
        finally:
            legacy._bit_generator = own  # noqa: SLF001


_generators = cache(_Generators)


@cache
def _torch_twister(generator: Any) -> _core.TorchTwister | None:
    """None unless, on a new generator, it leaves the states that `manual_seed` leaves."""
    torch = sys.modules["torch"]
    trial, twin = torch.Generator("cpu"), torch.Generator("cpu")
    if generator.device != trial.device or len(trial.get_state()) != _TORCH_STATE_BYTES:
        return None
    if (twister := _core.TorchTwister.open(trial)) is None:
        return None
    seeds = range(2**40, 2**40 + 3)
    twister.expect(seeds)
    # Only the last of these draws leaves a spare normal deviate.
    for seed, draw in zip(seeds, (torch.rand, torch.rand, torch.randn), strict=True):
        draw(1, generator=trial, dtype=torch.float64, device="cpu")
        twister.seed(seed)
        if not trial.get_state().equal(twin.manual_seed(seed).get_state()):
            return None
    return _core.TorchTwister.open(generator)


def seed_library(name: str, key: int) -> None:
    """Seeds "python" or "numpy" alone."""
    if name == "python":
        random.seed(key)
    else:
        np.random.seed(divmod(key, 2**32))


def seed_by_index(keys: dict[str, int], index: object) -> None:
    """Seeds each library in `keys` by its key there and a sample's index."""
    for name, own in keys.items():
        seed_library(name, _core.child_key(own, zlib.crc32(repr(index).encode())))


class _Snapshot:
    """The global generators as they are now."""

    def __init__(self, shared: _Generators) -> None:
        self._hooks = shared.albumentations
        self._albumentations = self._hooks.is_keyed, self._hooks.scope, self._hooks.place
        self._python = _PYTHON.getstate()
        self._numpy = get_bit_generator()
        # Otherwise it is enough to put this bit generator back, since nobody else draws from it.
        save = self._numpy is shared.numpy or shared.numpy_may_have_a_spare()
        self._numpy_state: Any = np.random.get_state(legacy=False) if save else None
        self.torch: Any = None
        self.add_torch()

    def add_torch(self) -> bool:
        """True if torch is newly imported."""
        if self.torch is not None or (generator := default_torch_generator()) is None:
            return False
        self._torch_state, self.torch = generator.get_state(), generator
        return True

    def restore(self) -> None:
        self._hooks.is_keyed, self._hooks.scope, self._hooks.place = self._albumentations
        _PYTHON.setstate(self._python)
        set_bit_generator(self._numpy)
        if self._numpy_state is not None:
            np.random.set_state(self._numpy_state)
        if self.torch is not None:
            self.torch.set_state(self._torch_state)


class KeyedRngs:
    """`with KeyedRngs() as seed:` gives `seed(key)`, and restores the generators afterwards.

    Threads take turns.
    """

    _seed_torch: Callable[[int], object] | None

    def __enter__(self) -> Callable[[int], None]:
        shared = self._shared = _generators()
        self._turns = shared.turns
        self._turns.take(self)
        try:
            self.outer = _Snapshot(shared)
            self._follow_torch()
            shared.albumentations.install()
        except BaseException:
            self._turns.leave(self)
            raise
        shared.albumentations.is_keyed, shared.albumentations.place = True, None
        return self.seed

    def __exit__(self, *_: object) -> None:
        try:
            self._turns.wait_for_borrowers()
        finally:
            try:
                if (borrower := self._turns.borrower_of(self)) is None:
                    self.outer.restore()
                else:
                    borrower.outer = self.outer
            finally:
                self._turns.leave(self)

    def seed(self, key: int) -> None:
        """`key` is below 2**64."""
        key, shared = int(key), self._shared
        shared.twisters.seed(key)
        _PYTHON.gauss_next = None  # a spare normal deviate
        shared.albumentations.scope = None
        if self._seed_torch is not None:
            self._seed_torch(key & _TORCH_SEED_BITS)

    def expect(self, keys: Sequence[int]) -> None:
        """Makes `seed` quicker for these keys, in this order. It changes no generator."""
        if self._torch is not None and (twister := _torch_twister(self._torch)) is not None:
            twister.expect(keys)
            self._seed_torch = twister.seed

    def seeded_pipelines_follow(self, place: Place | None) -> None:
        """With a place, albumentations' pipelines that have a `seed` follow that, and no key."""
        self._shared.albumentations.place = place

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
        found = self._shared.albumentations.install() | self.outer.add_torch()
        self._follow_torch()
        return found

    def snapshot(self) -> _Snapshot:
        self._turns.wait_for_borrowers()
        return _Snapshot(self._shared)

    def _follow_torch(self) -> None:
        torch = self._torch = self.outer.torch
        self._seed_torch = None if torch is None else torch.manual_seed


class PrivateRngs:
    """Global generators for a sampler or a stream alone, which keep their state between uses.

    `with rngs:` puts them in place of the trainer's.
    """

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._saved: _Snapshot | None = None
        self._user_has_seeded = False

    def __enter__(self) -> None:
        self._context = KeyedRngs()
        self._context.__enter__()
        try:
            if self._saved is None:
                self._seed(self._keys)
                _generators().albumentations.scope = Scope()
            else:
                self._saved.restore()
                self._seed_new_torch(self._saved.torch is None)
        except BaseException:
            self._context.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            had_torch = self._context.outer.torch is not None
            self._context.notice_imports()
            self._seed_new_torch(not had_torch)
            self._saved = self._context.snapshot()
        finally:
            self._context.__exit__()

    def seed_again(self, keys: Keys) -> None:
        """Within the context. It does nothing once the user's code has seeded a generator."""
        self._user_has_seeded = self._user_has_seeded or not self._has_only_drawn()
        if not self._user_has_seeded:
            self._seed(keys)

    def _seed(self, keys: Keys) -> None:
        self._keys = keys
        self._context.seed(keys.python)
        python = _PYTHON.getstate()
        self._context.seed(keys.numpy)
        _PYTHON.setstate(python)
        self._numpy = np.random.MT19937(0)
        seeded: Any = get_bit_generator().state
        self._numpy.state = seeded
        set_bit_generator(self._numpy)
        self._seed_new_torch(True)

    def _seed_new_torch(self, is_new: bool) -> None:
        if is_new and (generator := default_torch_generator()) is not None:
            generator.manual_seed(self._keys.torch & _TORCH_SEED_BITS)

    def _has_only_drawn(self) -> bool:
        keys, torch = self._keys, default_torch_generator()
        numpy_words: Any = self._numpy.state["state"]["key"]
        return (
            (torch is None or torch.initial_seed() == keys.torch & _TORCH_SEED_BITS)
            and get_bit_generator() is self._numpy
            and _core.drawn_from(_core.twister_words(keys.numpy)[1], numpy_words.tolist())
            and _core.drawn_from(_core.twister_words(keys.python)[0], _PYTHON.getstate()[1])
        )
