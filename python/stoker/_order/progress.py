"""How far a loader has come: its seed, its epoch and its position in that epoch."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stoker import _core
from stoker._base.arguments import warn
from stoker._base.pillow import checked_rule, current_rule
from stoker._base.types import Index, Sampler
from stoker._order.epoch_watch import EpochWatch
from stoker._order.order import Order
from stoker._order.requests import ComputedRequests, Requests, indices_of
from stoker._order.sampler_requests import SamplerRequests
from stoker._order.seed_sources import Seed
from stoker._order.seeds import Seeds
from stoker._order.state import DatasetIdentity, State
from stoker._random.keyed import Keys


class Cursor(NamedTuple):
    epoch: int
    delivered: int
    """Samples of all ranks together, or this rank's batches where Python code makes the order."""


class StreamKeys(NamedTuple):
    """What seeds the generators of one pass over an iterable dataset."""

    keys: Keys
    first_keys: Keys
    """Those of the first epoch."""
    epoch: int
    """Counted from the first."""


class Progress:
    """The one place that decides where a loader's next pass starts. It is pickled with the loader.

    Several passes may be live. One thread at a time may call it.
    """

    def __init__(self, order: Order, seed: int | None, pillow: int | None) -> None:
        self.seeds = Seeds(seed, order)
        self._position = _core.Position()
        self._watch = EpochWatch()
        self._latest: _core.Ticket | None = None
        self._latest_was_chosen = False
        # The epoch of the latest pass that was more than a peek, until it is run again.
        self._epoch_run: int | None = None
        self._pinned_pillow = self.pillow = pillow
        self.follow(order.sampler)

    def copy(self, sampler: Sampler | None) -> "Progress":
        """A copy with the same seeds, whose passes do not move this one."""
        self.follow(sampler)
        return copy.copy(self)

    def detached(self, sampler: Sampler | None) -> "Progress":
        """A copy for another loader, which takes its sampler's epoch as known."""
        twin, watch = copy.copy(self), EpochWatch()
        watch.accept(sampler)
        vars(twin).update(seeds=copy.copy(self.seeds), _watch=watch)
        return twin

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_position": copy.copy(self._position), "_latest": None}

    @property
    def cursor(self) -> Cursor:
        """What a checkpoint should hold."""
        return Cursor(*self._position.current())

    def next_start(self, order: Order) -> Cursor:
        walk = self._peek(order)
        is_used_up = walk.offset > 0 and not walk.chosen and order.batches_left(walk.offset) == 0
        return Cursor(walk.epoch + 1, 0) if is_used_up else Cursor(walk.epoch, walk.offset)

    def set_epoch(self, epoch: int, sampler: Sampler | None) -> None:
        """A restored position within that epoch is kept."""
        self._position.set_epoch(epoch)
        self._watch.accept(sampler)
        self._epoch_run = None

    def seek(self, cursor: Cursor, sampler: Sampler | None) -> None:
        """Makes the next pass start there, whatever batch size the epoch began with."""
        self._position.seek(*cursor)
        self.set_epoch(cursor.epoch, sampler)

    def tell_sampler(self, epoch: int, sampler: Sampler | None) -> None:
        """Calls the sampler's `set_epoch` on a framework's behalf, without choosing the epoch."""
        self._watch.tell(sampler, epoch, chosen=True)

    def count_latest_pass(self) -> None:
        """Makes the next pass take the next epoch, even if the latest is sharded and left early."""
        if self._latest is not None:
            self._position.complete(self._latest)

    def follow_pillow(self, saved: int) -> None:
        """Takes a state's release of Pillow, unless that was unknown or the user has pinned one."""
        self.pillow = self._pinned_pillow or checked_rule(saved or None) or self.pillow

    def state(self, order: Order, dataset: DatasetIdentity, description: str) -> State:
        self.follow(order.sampler)
        if self.cursor.delivered == 0 and not self._latest_was_chosen:
            self.notice_seeding(order)
        return self._state(order, dataset, description, self.seeds.current(order))

    def restore(self, saved: State, order: Order, dataset: DatasetIdentity) -> None:
        """Raises UsageError, and changes nothing, if the state is another loader's."""
        checked_rule(saved.pillow or None)
        own = self._state(order, dataset, order.description(), saved.seed)
        self._position.restore(saved.native(), own.native())
        self._watch.accept(order.sampler)
        self.seeds.give(saved.seed, order)
        self._epoch_run = None
        self.follow_pillow(saved.pillow)

    # Passes

    def notice_seeding(self, order: Order) -> None:
        """If the next pass starts an epoch, lets it follow how the script has seeded so far."""
        if self.seeds.argument is None and (start := self._peek(order)).offset == 0:
            self.seeds.before_epoch(order, start.epoch, start.chosen)
            if start.epoch == self._epoch_run:
                self.seeds.vary_augmentations()
                self._epoch_run = None

    def begin(self, order: Order) -> _core.Walk:
        """Starts a pass. The walk moves the position as batches are delivered."""
        self.follow(order.sampler)
        self.notice_seeding(order)
        walk = _core.Walk(order.walk_schedule(), self.seeds.for_walk(order), self._position)
        if order.foreign is not None:
            self._watch.tell(order.sampler, walk.epoch, walk.chosen or walk.offset > 0)
        return walk

    def requests(self, order: Order, walk: _core.Walk, lead: int, tells_last: bool) -> Requests:
        """Those of a pass over a map-style dataset. SamplerRequests explains the last two."""
        if order.foreign is None:
            return ComputedRequests(order, walk)

        @contextlib.contextmanager
        def running_sampler() -> Iterator[None]:
            """A sampler may count up its own epoch as it runs, which is nobody's choice."""
            self.follow(order.sampler)
            yield
            self._watch.accept(order.sampler)

        keys = self.seeds.own_keys(walk.sampler_key, order)
        return SamplerRequests(order, walk, keys, lead, tells_last, running_sampler)

    def indices(self, order: Order) -> Iterator[list[Index]]:
        """Begins a pass, and gives only its batches of indices. Call it on a copy."""
        return indices_of(self.requests(order, self.begin(order), 0, tells_last=False))

    def stream_keys(self, order: Order, walk: _core.Walk) -> StreamKeys:
        keys = self.seeds.own_keys(walk.workers_key, order)
        first = self.seeds.current(order).reseeded_at or 0
        first_keys = self.seeds.own_keys(walk.workers_key_of(first), order)
        return StreamKeys(keys, first_keys, (walk.epoch - first) % 2**64)

    def has_begun(self, order: Order, walk: _core.Walk) -> None:
        """The pass has taken its keys, and is the user's and no preview of the indices."""
        self.seeds.begin_pass(order)
        self._latest, self._latest_was_chosen = walk.ticket, walk.chosen
        if walk.repeats:
            warn(
                "The last two passes over this sharded loader were left early, so this one "
                "repeats their batches. Call loader.set_epoch(epoch) before each pass."
            )

    def has_run(self, walk: _core.Walk) -> None:
        """The pass has delivered its second batch or its last, and so is no peek."""
        self._epoch_run = walk.epoch

    def end(self, order: Order, walk: _core.Walk, has_delivered: bool) -> bool:
        """The pass has no batch left. True if the iterator should go on with the next epoch.

        That is so where a restored epoch of unknown length has turned out to be used up.
        """
        walk.stop()
        walk.end()
        goes_on = not has_delivered and walk.offset > 0 and not walk.chosen
        if goes_on:
            self.set_epoch(walk.epoch + 1, order.sampler)
        else:
            self.seeds.forget_seeding(order)
        return goes_on

    def follow(self, sampler: Sampler | None) -> None:
        """Takes up a call of the sampler's `set_epoch`."""
        if (epoch := self._watch.news(sampler)) is not None:
            self._position.set_epoch(epoch)

    def _peek(self, order: Order) -> _core.Walk:
        """Where a pass would start now. The walk's order means nothing."""
        self.follow(order.sampler)
        schedule = replace(order, weights=None, block_size=0).walk_schedule()
        return _core.Walk(schedule, Seed(0).native(), copy.copy(self._position))

    def _state(self, order: Order, dataset: DatasetIdentity, description: str, seed: Seed) -> State:
        return State(
            seed,
            *self.cursor,
            dataset,
            shuffle=order.shuffle,
            sampler=description,
            pillow=self.pillow or current_rule(),
            block_size=order.block_size,
            slots=self._position.slots(),
        )
