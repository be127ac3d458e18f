"""Takes randomness from the script's generators without changing the numbers that they give.

torch's loader draws its seed, so seeding again repeats it and a new loader gets a new one. A draw
would also shift the model's dropout, in a resumed run otherwise than in an uninterrupted one. But a
Mersenne Twister never reads the low 31 bits of its first word. Counting in those bits changes the
generator's state, and so its fingerprint, as a draw would, and seeding clears the count.
"""

import functools
import hashlib
import random
import sys
from typing import Any, Protocol

import numpy as np
from numpy.random.mtrand import get_bit_generator

from stoker._base.types import SeededGenerator

_UNREAD_BITS = 2**31 - 1
# Where torch's CPU state has its first word, and where its last ends.
_FIRST_WORD, _END_OF_WORDS = 24, 24 + 624 * 8


class Markable(Protocol):
    def fingerprint(self) -> int:
        """64 bits that depend on the whole state."""

    def is_fresh(self) -> bool:
        """Whether nothing was drawn or marked since it was seeded."""

    def mark(self) -> None:
        """Gives it another fingerprint."""


class TorchGenerator:
    def __init__(self, generator: SeededGenerator) -> None:
        self._generator = generator

    def fingerprint(self) -> int:
        return _hash(self._state(self._generator))

    def is_fresh(self) -> bool:
        twin = sys.modules["torch"].Generator(self._generator.device)
        twin.manual_seed(self._generator.initial_seed())
        return self._state(twin) == self._state(self._generator)

    def mark(self) -> None:
        generator = self._generator
        if generator.device.type == "cpu" and _torch_can_be_marked():
            _mark_torch(generator)
        else:
            sys.modules["torch"].rand((), generator=generator, device=generator.device)

    @staticmethod
    def _state(generator: SeededGenerator) -> bytes:
        return bytes(generator.get_state().numpy()[:_END_OF_WORDS])


class PythonGenerator:
    """The one behind the functions of `random`."""

    def fingerprint(self) -> int:
        return _hash(np.array(random.getstate()[1], "<u4").tobytes())

    def is_fresh(self) -> bool:
        words = random.getstate()[1]
        return bool(words[-1] == 624 and words[0] == 2**31)

    def mark(self) -> None:
        version, words, spare = random.getstate()
        if words[-1] > 0:  # Only the loader's own seeding leaves the first word to be read.
            random.setstate((version, (_counted(words[0]), *words[1:]), spare))


class NumpyGenerator:
    """The one behind the functions of `numpy.random`, unless it was replaced by another kind."""

    @staticmethod
    def was_seeded() -> bool:
        """`numpy.random.seed` drops the seed sequence that the generator was made with."""
        return getattr(get_bit_generator(), "_seed_seq", True) is None

    def fingerprint(self) -> int:
        words, position = self._twister(np.random.get_state(legacy=False))
        return _hash(np.append(words, position).astype("<u4").tobytes())

    def is_fresh(self) -> bool:
        if not self.was_seeded():
            return False
        words, position = self._twister(np.random.get_state(legacy=False))
        if position != 624:
            return False
        first, second = words[:2].tolist()
        # What seeding by an array leaves, and what seeding by a number does.
        return bool(first == 2**31 or second == (1812433253 * (first ^ first >> 30) + 1) % 2**32)

    def mark(self) -> None:
        state: Any = np.random.get_state(legacy=False)
        words, position = self._twister(state)
        if position > 0:
            words[0] = _counted(int(words[0]))
            np.random.set_state(state)

    @staticmethod
    def _twister(state: Any) -> tuple[Any, int]:
        if state["bit_generator"] != "MT19937":
            return np.empty(0, np.uint32), 0
        return state["state"]["key"], state["state"]["pos"]


def default_torch_generator() -> Any:
    """None until torch is imported."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def global_generators() -> tuple[Markable, Markable, Markable | None]:
    """Python's, NumPy's and, if it is imported, torch's."""
    torch = default_torch_generator()
    return PythonGenerator(), NumpyGenerator(), None if torch is None else TorchGenerator(torch)


def _hash(state: bytes) -> int:
    return int.from_bytes(hashlib.sha256(state).digest()[:8], "little")


def _counted(word: int) -> int:
    return word & ~_UNREAD_BITS | (word + 1) & _UNREAD_BITS


def _mark_torch(generator: SeededGenerator) -> None:
    state = generator.get_state()
    word = state.numpy()[_FIRST_WORD : _FIRST_WORD + 8].view(np.uint64)
    word[0] = _counted(int(word[0]))
    generator.set_state(state)


@functools.cache
def _torch_can_be_marked() -> bool:
    """The layout of torch's state is not public, so this tries it on two new generators."""
    torch = sys.modules["torch"]
    plain, marked = (torch.Generator("cpu").manual_seed(1) for _ in range(2))
    for _ in range(2):
        _mark_torch(marked)
        if plain.get_state().equal(marked.get_state()):
            return False
        draws = [torch.rand(700, generator=one, device="cpu") for one in (plain, marked)]
        if not draws[0].equal(draws[1]):
            return False
    return True
