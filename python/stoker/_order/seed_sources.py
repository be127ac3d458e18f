"""Where a loader without a `seed` argument takes its seed from."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from stoker import _core
from stoker._order.order import Order
from stoker._random.marks import Markable, NumpyGenerator, TorchGenerator, default_torch_generator

# An unseeded torch takes 64 random bits, and people choose smaller numbers.
_LARGEST_CHOSEN_SEED = 2**32


@dataclass(frozen=True)
class Seed:
    value: int
    stream: int = 0
    explicit: bool = True
    """Whether the user gave it to Stoker. If not, it came from one of the script's generators."""
    order: int | None = None
    """The key of the samples' order, where that does not follow from the first two."""
    reseeded_at: int | None = None
    """The epoch before which the script seeded its generators again."""

    @property
    def key(self) -> int:
        return _core.child_key(self.value, self.stream)

    def native(self) -> _core.Seed:
        return _core.Seed(self.value, self.stream, self.order, self.reseeded_at or 0)


@dataclass(frozen=True)
class GeneratorSource:
    initial_seed: int
    generator: Markable

    def peek(self) -> Seed:
        return Seed(self.initial_seed, self.generator.fingerprint(), explicit=False)

    def draw(self) -> Seed:
        seed = self.peek()
        self.generator.mark()
        return seed


class _Environment:
    """STOKER_SEED, which stands in for torch's generator. Its loaders are numbered as they come."""

    def __init__(self) -> None:
        self._copy_of_torchs: str | None = None
        self._count_from_zero()

    def set(self, seed: int, torch_has_it: bool) -> None:
        os.environ["STOKER_SEED"] = str(seed)
        self._copy_of_torchs = str(seed) if torch_has_it else None
        self._count_from_zero()

    def seed(self) -> int | None:
        is_a_copy = os.environ.get("STOKER_SEED") == self._copy_of_torchs
        return None if is_a_copy else _core.environment_seed()

    def draw(self, order: Order) -> Seed:
        """A loader that never shuffles does not shift the streams of those that do."""
        shuffles = order.may_vary and order.seed is None and not order.is_stream
        return Seed(self.seed() or 0, next(self._shuffling if shuffles else self._others))

    def _count_from_zero(self) -> None:
        self._shuffling: Iterator[int] = itertools.count()
        self._others: Iterator[int] = itertools.count(0, 2**32)


environment = _Environment()


def source_of(order: Order) -> GeneratorSource | None:
    """None where the environment gives the seed."""
    generator = order.generator
    if generator is None and environment.seed() is None:
        generator = default_torch_generator()
    if generator is None:
        return None
    initial_seed = generator.initial_seed() % 2**64
    # An evaluation script may seed only NumPy, from which torch's loader would let it draw.
    is_unseeded = initial_seed >= _LARGEST_CHOSEN_SEED and order.generator is None
    if is_unseeded and order.workers == 0 and not order.may_vary and NumpyGenerator.was_seeded():
        return GeneratorSource(0, NumpyGenerator())
    return GeneratorSource(initial_seed, TorchGenerator(generator))


def is_just_seeded(order: Order) -> bool:
    source = source_of(order)
    return source is not None and source.generator.is_fresh()
