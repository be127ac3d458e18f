"""How the ranks come to one seed for a loader, and learn which of them were seeded apart."""

import contextlib
import json
import os
from dataclasses import astuple, replace
from typing import NamedTuple

from stoker import _core
from stoker._base.arguments import warn
from stoker._order.agreement import Agreement, StoreError
from stoker._order.order import Order
from stoker._order.ranks import ALONE, process_group
from stoker._order.seed_sources import Seed, environment
from stoker._random.keyed import Keys
from stoker._random.marks import NumpyGenerator, PythonGenerator


class Offer(NamedTuple):
    """What this process would take by itself."""

    seed: Seed
    # Fingerprints of the other generators, where a sampler or a stream may draw from them.
    python: int = 0
    numpy: int = 0

    @classmethod
    def of(cls, seed: Seed, order: Order) -> "Offer":
        if order.foreign is None or seed.explicit:
            return cls(seed)
        return cls(seed, PythonGenerator().fingerprint(), NumpyGenerator().fingerprint())

    def to_text(self) -> str:
        return json.dumps([astuple(self.seed), self.python, self.numpy])

    @classmethod
    def from_text(cls, text: str) -> "Offer":
        seed, python, numpy = json.loads(text)
        return cls(Seed(*seed), python, numpy)


class _Apart(NamedTuple):
    """For each global generator, whether it was seeded otherwise here than on rank 0."""

    python: bool = False
    numpy: bool = False
    torch: bool = False


def concerns_other_ranks(order: Order) -> bool:
    if order.is_sharded:
        return order.world_size > 1
    return order.may_vary and (process_group() or ALONE).world_size > 1


class RankSeeds:
    """For one loader."""

    def __init__(self) -> None:
        self._agreement = Agreement()
        self._apart = _Apart()
        self._has_checked = False
        self.has_agreed = False

    def announce(self, offer: Offer, order: Order) -> None:
        """Tells the other ranks early what this one would take, if they will need to know."""
        if concerns_other_ranks(order):
            with contextlib.suppress(StoreError):
                self._agreement.announce(_kind_of(order), offer.to_text())

    def agree(self, offer: Offer, order: Order, has_changed: bool) -> Seed | None:
        """The seed of all ranks, or None if they have no way to agree.

        `has_changed` says that the script has seeded again since the offer was announced.
        """
        self.has_agreed = True
        try:
            text = self._agreement.agree(_kind_of(order), offer.to_text(), has_changed)
        except StoreError as error:
            if order.shard is not None and order.may_vary and order.seed is None:
                raise _core.UsageError(
                    f"The ranks cannot agree on this loader's seed, since rank 0 is gone: {error}. "
                    "Pass seed=, or keep rank 0 alive with a barrier."
                ) from None
            return None
        if text is None:
            return None
        first = Offer.from_text(text)
        torch = first.seed.value != offer.seed.value
        # A generator that nobody has seeded differs on every rank, and that means nothing.
        may_differ = torch or NumpyGenerator.was_seeded()
        self._apart = _Apart(
            python=may_differ and first.python != offer.python if offer.python else torch,
            numpy=may_differ and first.numpy != offer.numpy if offer.numpy else torch,
            torch=torch,
        )
        return first.seed

    def own_seed(self, seed: Seed, order: Order) -> Seed:
        """For an unsharded map-style loader, what this rank makes of the common seed."""
        is_apart, group = self._apart.torch, process_group() or ALONE
        differs = is_apart or (_workers_differ(order) and group.world_size > 1)
        if order.is_sharded or order.is_stream or not differs:
            return seed
        # A sampler's generators get their keys from own_keys.
        keeps_order = order.foreign is not None or not is_apart
        shared = (seed.order or seed.key) if keeps_order else None
        return replace(seed, stream=_core.child_key(seed.stream, group.rank), order=shared)

    def own_keys(self, key: int, order: Order) -> Keys:
        """For a sampler or a stream: alike on the ranks where the script's generators are."""
        if order.shard is not None:
            return Keys.all(key)
        group = process_group() or ALONE
        own = _core.child_key(key, group.rank) if self.has_agreed else key
        if order.is_stream and order.workers > 0:
            # torch seeds all of a worker's generators from its own.
            return Keys.all(own if self._apart.torch or _workers_differ(order) else key)
        return Keys(*(own if is_apart else key for is_apart in self._apart))

    def check_settings(self, order: Order, argument: int | None) -> None:
        """Once: raises UsageError if the ranks would cut their shares from different orders."""
        group = process_group()
        if self._has_checked or order.shard is None or order.interleaved or group is None:
            return
        if order.world_size != group.world_size:
            return
        settings = f"batch_size={order.batch_size}"
        if order.may_vary:
            settings += " and no seed" if argument is None else f" and seed={argument}"
        with contextlib.suppress(StoreError):
            if (other := self._agreement.another_ranks_settings(settings)) is not None:
                raise _core.UsageError(
                    f"This sharded loader has {settings} on rank {group.rank}, and {other} on "
                    "another rank, so their shares would overlap. Give all ranks the same: each "
                    "still gets its own samples and augmentations."
                )
        self._has_checked = True


def without_a_group(own: Seed, order: Order) -> Seed:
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


def _workers_differ(order: Order) -> bool:
    """Lightning's seed_everything(workers=True) has each rank's workers seeded otherwise."""
    return order.workers > 0 and os.environ.get("PL_SEED_WORKERS") == "1"


def _kind_of(order: Order) -> str:
    return f"{order.size} {type(order.foreign).__name__} {order.is_sharded}"
