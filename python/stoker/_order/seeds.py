"""A loader's seed, from its construction on. docs/reference/loader.md has the rules."""

from dataclasses import replace

from stoker import _core
from stoker._order.order import Order
from stoker._order.rank_seeds import Offer, RankSeeds, concerns_other_ranks, without_a_group
from stoker._order.seed_sources import Seed, environment, source_of
from stoker._random.keyed import Keys
from stoker._random.marks import Markable, NumpyGenerator, PythonGenerator


class Seeds:
    """The seed is offered when the loader is built, and fixed when it is first used.

    After that it changes only if the script seeds its generators again between two passes.
    """

    def __init__(self, argument: int | None, order: Order) -> None:
        self.argument = argument
        self.fixed: Seed | None = None
        self._ranks = RankSeeds()
        self._is_for_ranks = False  # whether `fixed` is good for a sharded order
        self._is_resuming = False  # `fixed` comes from a saved state, and no pass has begun since.
        self._offer_has_changed = False
        self._first_stream: int | None = None
        # Of the script's generator: its seed when last looked at, and how the offer left it.
        self._initial_seed = 0
        self._left_by_offer: Seed | None = None
        if argument is None:
            self._take_offer(order)
            self._mark_fresh_generators(order)
            self.announce(order)

    def pin(self, argument: int) -> None:
        """As if the loader had been given this `seed`."""
        self.argument, self.fixed = argument, None

    def give(self, seed: Seed, order: Order) -> None:
        """Replaces the loader's own seed with a saved or a framework's one."""
        self.fixed, self._is_for_ranks, self._is_resuming = seed, True, True
        self.forget_seeding(order)

    def announce(self, order: Order) -> None:
        if self.argument is None:
            self._ranks.announce(self._offer, order)

    def for_new_run(self, order: Order) -> Seed:
        """What this process would take for a framework's run, without asking other ranks."""
        if self.fixed is not None and (self._is_resuming or self.fixed.explicit):
            return self.fixed
        if self.fixed is not None or self._was_seeded_since_the_offer(order):
            self._take_offer(order)
        return self._offer.seed

    def current(self, order: Order) -> Seed:
        """Fixes the seed, if this is its first use."""
        if self.fixed is None or (order.is_sharded and not self._is_for_ranks):
            self.fixed = self._choose(order)
            self._is_for_ranks = order.is_sharded
        return self.fixed

    def before_epoch(self, order: Order, epoch: int, is_chosen: bool) -> None:
        """Follows the script's generator, as torch's loader would by drawing from it now.

        An order that varies stays as it is if `set_epoch` or other ranks count on it.
        """
        source = source_of(order)
        if self.argument is not None or source is None:
            return
        if order.may_vary and (is_chosen or concerns_other_ranks(order)):
            return
        new, is_fresh, is_first = source.peek(), source.generator.is_fresh(), self.fixed is None
        is_seeded = is_fresh or source.initial_seed != self._initial_seed
        has_moved = is_first and not is_seeded and new != self._left_by_offer
        if has_moved and not (is_chosen or concerns_other_ranks(order)):
            self._offer = Offer.of(new, order)
        old = self.current(order)
        if is_first:
            self._first_stream = old.stream
            self.fixed = replace(old, reseeded_at=epoch) if is_seeded and not is_chosen else old
        elif self._is_resuming:
            # A resumed script may seed only to start up, as it did before its first pass.
            starts_up = old.reseeded_at == 0 and old.stream == new.stream
            if is_seeded and old.reseeded_at is not None and not starts_up:
                self.fixed = replace(new, reseeded_at=epoch)
        elif not old.explicit and (
            is_fresh or (is_seeded and new.value != old.value) or new.stream == self._first_stream
        ):
            self.fixed = replace(new, reseeded_at=epoch)
        if self.fixed is not old or is_first:
            if source.peek() == new:
                source.generator.mark()
            self._initial_seed = source.initial_seed

    def vary_augmentations(self) -> None:
        """For a pass that repeats an epoch's order, as torch's does with a DistributedSampler."""
        if (seed := self.fixed) is not None and not seed.explicit:
            stream = _core.child_key(seed.stream, 0)
            self.fixed = replace(seed, stream=stream, order=seed.order or seed.key)

    def for_walk(self, order: Order) -> _core.Seed:
        """Raises UsageError if the ranks would cut their shares from different orders."""
        seed = self.current(order)
        self._ranks.check_settings(order, self.argument)
        if self.argument is not None:
            return seed.native()
        if not self._ranks.has_agreed and order.shard is None and concerns_other_ranks(order):
            self._ranks.agree(self._offer, order, self._offer_has_changed)
        if not seed.explicit and order.foreign is None and order.seed is not None:
            return replace(seed, order=_core.child_key(order.seed, 0)).native()
        return self._ranks.own_seed(seed, order).native()

    def own_keys(self, key: int, order: Order) -> Keys:
        """For the global generators of a sampler or a stream, from the epoch's `key`."""
        keys = self._ranks.own_keys(key, order)
        in_trainer = order.workers == 0 or not order.is_stream
        return keys._replace(**self.seeded_libraries()) if in_trainer and not order.shard else keys

    def seeded_libraries(self) -> dict[str, int]:
        """A key for `random` and for NumPy, by name, if the script has seeded it for this pass."""
        seed = self.fixed
        # After a resume, that counts only if the saved run was seeded between its passes too.
        if seed is None or seed.explicit or (self._is_resuming and seed.reseeded_at is None):
            return {}
        generators: dict[str, Markable] = {"python": PythonGenerator(), "numpy": NumpyGenerator()}
        keys = {name: one.fingerprint() for name, one in generators.items() if one.is_fresh()}
        if keys:
            self.fixed = replace(seed, reseeded_at=seed.reseeded_at or 0)
        return keys

    def begin_pass(self, order: Order) -> None:
        self._is_resuming = False
        self.forget_seeding(order)

    def forget_seeding(self, order: Order) -> None:
        """Seeding up to now is not meant for the next pass."""
        if self.fixed is not None and not self.fixed.explicit:
            self._mark_fresh_generators(order)

    def _choose(self, order: Order) -> Seed:
        if self.argument is not None:
            return Seed(self.argument)
        if self.fixed is None and self._was_seeded_since_the_offer(order):
            self._take_offer(order)
            self._offer_has_changed = True
        own = self._offer.seed
        if not concerns_other_ranks(order):
            return own
        agreed = self._ranks.agree(self._offer, order, self._offer_has_changed)
        return agreed or without_a_group(own, order)

    def _take_offer(self, order: Order) -> None:
        source = source_of(order)
        self._offer = Offer.of(environment.draw(order) if source is None else source.draw(), order)
        self._left_by_offer = None if source is None else source.peek()
        self._initial_seed = self._offer.seed.value

    def _was_seeded_since_the_offer(self, order: Order) -> bool:
        source, offer = source_of(order), self._offer.seed
        if source is None:
            return not offer.explicit or offer.value != (environment.seed() or 0)
        return offer.explicit or offer.value != source.initial_seed or source.generator.is_fresh()

    def _mark_fresh_generators(self, order: Order) -> None:
        if (source := source_of(order)) is None:
            return
        self._initial_seed = source.initial_seed
        draws_in_trainer = order.foreign is not None or (order.workers == 0 and not order.may_vary)
        others = (PythonGenerator(), NumpyGenerator()) if draws_in_trainer else ()
        for generator in (source.generator, *others):
            if generator.is_fresh():
                generator.mark()
