"""Where a loader's randomness comes from. docs/reference/loader.md has the rules."""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

from stoker import _core
from stoker._base.arguments import warn
from stoker._order.agreement import Agreement, StoreError
from stoker._order.order import Order
from stoker._order.ranks import ALONE, process_group
from stoker._random.keyed import Keys
from stoker._random.marks import NumpyGenerator, PythonGenerator, TorchGenerator, global_generators

# An unseeded torch takes 64 random bits, and people choose smaller numbers.
_LARGEST_CHOSEN_SEED = 2**32


@dataclass(frozen=True)
class Seed:
    value: int
    stream: int = 0
    explicit: bool = True
    """Whether the user gave it to Stoker. If not, it came from a generator of torch's."""
    order: int | None = None
    """The key of the samples' order, where the ranks could agree on nothing more."""
    reseeded_at: int | None = None
    """The epoch before which the script seeded the generator again."""

    def native(self) -> _core.Seed:
        return _core.Seed(self.value, self.stream, self.order, self.reseeded_at or 0)


class _Offer(NamedTuple):
    """What this process would take by itself."""

    seed: Seed
    python: int = 0
    numpy: int = 0
    """These two are fingerprints, by which ranks tell whether they were seeded alike."""

    def to_text(self) -> str:
        return json.dumps([astuple(self.seed), self.python, self.numpy])

    @classmethod
    def from_text(cls, text: str) -> "_Offer":
        seed, python, numpy = json.loads(text)
        return cls(Seed(*seed), python, numpy)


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

    def next_stream(self, order: Order) -> int:
        """A loader that never shuffles does not shift the streams of those that do."""
        shuffles = order.may_vary and order.seed is None and not order.is_stream
        return next(self._shuffling) if shuffles else next(self._others)

    def _count_from_zero(self) -> None:
        self._shuffling: Iterator[int] = itertools.count()
        self._others: Iterator[int] = itertools.count(0, 2**32)


environment = _Environment()


class Seeds:
    """One loader's seed: taken when the loader is built, and fixed when it is first used."""

    def __init__(self, argument: int | None, order: Order) -> None:
        self.argument = argument
        self._agreement = Agreement()
        self._fixed: Seed | None = None
        self._is_for_ranks = False  # whether `_fixed` was chosen with other ranks in mind
        self._is_given = False  # by a saved state or a framework
        self._is_resuming = False  # It was given, and no pass has begun since.
        self._is_compared = False
        # This rank and which of its generators were seeded otherwise than rank 0's.
        self._apart: tuple[int, tuple[bool, bool, bool]] | None = None
        self._has_changed = False
        if argument is None:
            self._take_offer(order)
            self.announce(order)

    @property
    def fixed(self) -> Seed | None:
        return self._fixed

    def pin(self, argument: int) -> None:
        """As if the loader had been given this `seed`."""
        self.argument, self._fixed = argument, None

    def give(self, seed: Seed, order: Order) -> None:
        """Replaces the loader's own seed."""
        self._fixed, self._is_given, self._is_resuming = seed, True, True
        self.forget_seeding(order)

    def announce(self, order: Order) -> None:
        """Tells the other ranks early what this one would take, if they will need to know."""
        if self.argument is None and _concerns_other_ranks(order):
            with contextlib.suppress(StoreError):
                self._agreement.announce(_kind_of(order), self._offer.to_text())

    def own(self, order: Order) -> Seed:
        """What this process would take, without asking other ranks."""
        if self.argument is not None:
            return Seed(self.argument)
        source = _source(order)
        if self._fixed is None and (
            self._origin != _origin_of(source)
            or (source is not None and TorchGenerator(source).is_fresh())
        ):
            self._take_offer(order)
            self._has_changed = True
        return self._offer.seed

    def current(self, order: Order) -> Seed:
        """Fixes the seed, if this is its first use."""
        if self._fixed is None or (order.is_sharded and not (self._is_for_ranks or self._is_given)):
            own = self.own(order)
            self._fixed = own if self.argument is not None else self._agree(own, order)
            self._is_for_ranks = order.is_sharded
        return self._fixed

    def notice_seeding(self, order: Order, epoch: int) -> None:
        """Before a pass starts an epoch that nobody chose: follows a generator that was seeded."""
        source = _source(order)
        if self.argument is not None or source is None or _concerns_other_ranks(order):
            return
        is_fresh, new = TorchGenerator(source).is_fresh(), _seed_of(source)
        old = self.current(order)
        is_first_seeding = not self._is_given and old.value >= _LARGEST_CHOSEN_SEED > new.value
        # A resumed script may seed only to start up, as it did before its first pass.
        starts_up = self._is_resuming and old.reseeded_at == 0 and old.stream == new.stream
        if is_first_seeding or (is_fresh and self._follows_seeding() and not starts_up):
            self._fixed = replace(new, reseeded_at=epoch)
            if _seed_of(source) == new:
                TorchGenerator(source).mark()

    def check_ranks(self, order: Order) -> None:
        """Raises UsageError if the ranks would cut their shares from different orders."""
        seed = self.current(order)
        if not self._is_compared:
            self._compare(order)
            self._is_compared = True
        if self._is_given and self._apart is None and self.argument is None and not order.shard:
            self._agree(seed, order, wants_seed=False)

    def begin_pass(self, order: Order) -> None:
        self._is_resuming = False
        self.forget_seeding(order)

    def forget_seeding(self, order: Order) -> None:
        """Seeding up to now is not meant for the next pass."""
        if self._fixed is not None and not self._fixed.explicit:
            _mark_fresh_generators(order, _source(order))

    def for_walk(self, order: Order) -> _core.Seed:
        seed = self.current(order)
        if not seed.explicit and order.foreign is None and order.seed is not None:
            return replace(seed, order=_core.child_key(order.seed, 0)).native()
        if self._apart is None or not self._apart[1][2] or order.is_sharded or order.is_stream:
            return seed.native()
        shared = _core.child_key(seed.value, seed.stream) if order.foreign is not None else None
        stream = _core.child_key(seed.stream, self._apart[0])
        return replace(seed, stream=stream, order=shared).native()

    def keys_for_own_order(self, key: int, order: Order, looks_at_trainer: bool) -> Keys:
        """For the global generators of a sampler or a stream, from the epoch's `key`.

        They are alike on the ranks where the script's own generators are, as with torch's loader.
        With `looks_at_trainer`, a generator that was seeded for this pass gives its own key.
        """
        keys = [key] * 3
        if self._apart is not None and order.shard is None:
            rank, apart = self._apart
            keys = [_core.child_key(key, rank) if differs else key for differs in apart]
        if looks_at_trainer and order.shard is None and self._follows_seeding():
            # Otherwise notice_seeding has dealt with torch's.
            generators = global_generators()[: 3 if _concerns_other_ranks(order) else 2]
            for place, generator in enumerate(generators):
                if generator is not None and generator.is_fresh():
                    assert self._fixed is not None
                    keys[place] = generator.fingerprint()
                    self._fixed = replace(self._fixed, reseeded_at=self._fixed.reseeded_at or 0)
        return Keys(*keys)

    def _follows_seeding(self) -> bool:
        """After a resume, only if the saved run was seeded between its passes too."""
        seed = self._fixed
        if seed is None or seed.explicit:
            return False
        return not self._is_resuming or seed.reseeded_at is not None

    def _take_offer(self, order: Order) -> None:
        source = _source(order)
        self._origin = _origin_of(source)
        if source is None:
            self._offer = _Offer(Seed(self._origin[1], environment.next_stream(order)))
        elif order.foreign is None:
            self._offer = _Offer(_draw(source))
        else:
            others = PythonGenerator().fingerprint(), NumpyGenerator().fingerprint()
            self._offer = _Offer(_draw(source), *others)
            _mark_fresh_generators(order, source)

    def _agree(self, own: Seed, order: Order, wants_seed: bool = True) -> Seed:
        if not _concerns_other_ranks(order):
            return own
        needs_one_order = order.shard is not None and order.may_vary and order.seed is None
        try:
            text = self._agreement.agree(_kind_of(order), self._offer.to_text(), self._has_changed)
        except StoreError as error:
            if needs_one_order and wants_seed:
                raise _core.UsageError(
                    f"The ranks cannot agree on this loader's seed, since rank 0 is gone: {error}. "
                    "Pass seed=, or keep rank 0 alive with a barrier."
                ) from None
            text = None
        if text is None:
            return _without_a_group(own, order) if wants_seed else own
        leader, mine, group = _Offer.from_text(text), self._offer, process_group()
        apart = leader.seed.value != mine.seed.value
        alike = (
            not apart or leader.python == mine.python != 0,
            not apart or leader.numpy == mine.numpy != 0,
        )
        self._apart = group[0] if group else 0, (not alike[0], not alike[1], apart)
        return leader.seed

    def _compare(self, order: Order) -> None:
        group = process_group()
        if order.shard is None or order.interleaved or group is None or order.shard[1] != group[1]:
            return
        settings = f"batch_size={order.batch_size}"
        if order.may_vary:
            settings += " and no seed" if self.argument is None else f" and seed={self.argument}"
        with contextlib.suppress(StoreError):
            if (other := self._agreement.another_ranks_settings(settings)) is not None:
                raise _core.UsageError(
                    f"This sharded loader has {settings} on rank {group[0]}, and {other} on "
                    "another rank, so their shares would overlap. Give all ranks the same: each "
                    "still gets its own samples and augmentations."
                )


def _concerns_other_ranks(order: Order) -> bool:
    if order.is_sharded:
        return order.world_size > 1
    return order.may_vary and (process_group() or ALONE).world_size > 1


def _kind_of(order: Order) -> str:
    return f"{order.size} {type(order.foreign).__name__} {order.is_sharded}"


def _without_a_group(own: Seed, order: Order) -> Seed:
    """The order comes from what all ranks know without asking."""
    if not order.is_sharded:
        return own
    if own.explicit and environment.seed() is not None:
        return replace(own, order=_core.child_key(own.value, 0))
    if order.seed is None and order.may_vary:
        warn(
            "This sharded loader takes its order from seed 0, because all ranks need the same one "
            "and there is no process group to agree in. Pass seed=, or set STOKER_SEED."
        )
    return replace(own, order=_core.child_key(order.seed or 0, 0))


def _source(order: Order) -> Any:
    """The generator of torch's that gives the seed, or None where the environment does."""
    if (given := order.generator) is not None:
        return given
    if environment.seed() is not None:
        return None
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _origin_of(source: Any) -> tuple[bool, int]:
    """Changes when the script sets another seed."""
    if source is None:
        return False, environment.seed() or 0
    return True, source.initial_seed() % 2**64


def _seed_of(source: Any) -> Seed:
    stream = TorchGenerator(source).fingerprint()
    return Seed(source.initial_seed() % 2**64, stream, explicit=False)


def _draw(source: Any) -> Seed:
    seed = _seed_of(source)
    TorchGenerator(source).mark()
    return seed


def _mark_fresh_generators(order: Order, source: Any) -> None:
    generators = [] if source is None else [TorchGenerator(source)]
    for generator in (*generators, *(global_generators() if order.foreign is not None else ())):
        if generator is not None and generator.is_fresh():
            generator.mark()
