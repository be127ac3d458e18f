"""Seeds the global generators from a key. Users' batches depend on how, so it never changes."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

_WORDS = 624
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _twister_states(key: int) -> np.ndarray:
    """Two states, one after the other: the stream of `Random(Key(key))` in base/random.h."""
    base = _mix(np.array([key ^ 0xBB67AE8584CAA73B], np.uint64))
    return _mix(base + np.arange(1, _WORDS + 1, dtype=np.uint64) * np.uint64(_GOLDEN)).view("u4")


@contextmanager
def keyed_rngs() -> Iterator[Callable[[int], None]]:
    """Gives `seed(key)` for `random`, NumPy and torch's CPU, and restores all three afterwards."""
    torch = sys.modules.get("torch")

    def seed(key: int) -> None:
        words = _twister_states(int(key))
        random.setstate((3, (*words[:_WORDS].tolist(), 0), None))
        np.random.set_state(("MT19937", words[_WORDS:], 0))
        if torch:
            torch.default_generator.manual_seed(int(key))

    saved = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield seed
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
        if torch:
            torch.set_rng_state(saved[2])
