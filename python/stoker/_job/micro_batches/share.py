"""Finds this rank's share of a global batch, and has the ranks agree on a plan for it."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import torch

from stoker import _core
from stoker._base.arguments import warn
from stoker._core import MicroPlan, UsageError
from stoker._job.micro_batches.group import Group
from stoker._job.micro_batches.places import Delivered, places
from stoker._job.micro_batches.rows import Cutter, Rows, count_rows

_STATE_VERSION = 1
_STATE_FIELDS = ("seed", "batches", "batch_size")


class Share(NamedTuple):
    """The rows that this rank computes."""

    rows: Rows
    plan: MicroPlan
    key: int
    """The global batch's, equal on all ranks."""


class _Held(NamedTuple):
    """The rows that this rank was given."""

    rows: Rows
    valid: int
    """How many are no padding."""
    key: int
    batch_size: int | None
    """How many rows the rank has in a whole batch. None where the ranks' rows must tell."""


class Sharer:
    """Gives each batch its place in the run. It counts those that no stoker.DataLoader made."""

    def __init__(self, size: int, group: Group, seed: int) -> None:
        self._size, self._group = size, group
        self._places, self._cutter = places(), Cutter()
        self._places.unrecognized_rows.clear()
        self._state = {"seed": seed, "batches": 0, "batch_size": 0}
        self._has_trained = self._has_warned = False

    def state_dict(self) -> dict[str, int]:
        return {"version": _STATE_VERSION, **self._state}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        is_ours = isinstance(state, Mapping) and state.get("version") == _STATE_VERSION
        if not is_ours or not all(_is_count(state.get(name)) for name in _STATE_FIELDS):
            raise UsageError(
                "This is not a state from MicroBatches.state_dict(), or it is a newer Stoker's. "
                "The model's weights go to model.load_state_dict()."
            )
        self._state = {name: state[name] for name in _STATE_FIELDS}

    def share(self, batch: object, joins_lone_row: bool, trains: bool) -> Share:
        held, group = self._hold(batch), self._group
        form = zlib.crc32(ascii(list(held.rows.form().items())).encode())
        must_run = trains and not self._has_trained
        own = [held.valid, must_run, held.key - 2**63, form, held.batch_size or 0]
        counts, are_new, keys, forms, batch_sizes = zip(*group.gather(own), strict=True)
        if len(set(forms)) > 1:
            raise _unlike(group.exchange([held.rows.form()] * group.size))
        if batch_sizes[0] > 0:
            _core.check_micro_batch_size(batch_sizes[0], group.size, self._size)
        elif held.batch_size is None:
            self._check_counted(counts)
        ranks = [(count, bool(is_new)) for count, is_new in zip(counts, are_new, strict=True)]
        plan, rows = MicroPlan(ranks, self._size, joins_lone_row), held.rows
        if plan.moves_rows():
            spans = plan.rows_sent_by(group.rank)
            parcels = [rows.parcel(begin, end) if end > begin else None for begin, end in spans]
            rows = rows.replaced([one for one in group.exchange(parcels) if one is not None])
        self._has_trained |= trains
        # Rank 0's slice starts where the global batch does, on any number of ranks.
        return Share(rows, plan, keys[0] + 2**63)

    def _hold(self, batch: object) -> _Held:
        try:
            delivered = self._places.of(batch) or self._guess(batch)
        finally:
            self._places.begin_loop()
        if delivered is None:
            return self._counted(batch)
        return self._placed(self._cutter.cut(batch, delivered.place.rows), delivered)

    def _guess(self, batch: object) -> Delivered | None:
        """The batch from which the script has made new tensors, as by moving them."""
        latest = self._places.latest()
        fitting = [one for one in latest if self._cutter.fits(batch, one.place.rows)]
        if not fitting:
            # Cutting it tells why it does not fit.
            is_due = latest and latest[0].uses == 0 and self._group.size > 1
            return latest[0] if is_due and not latest[0].is_interleaved else None
        # A loader for evaluation may be under way beside the one for training.
        alike = [one for one in fitting if one.has_gradients_on == torch.is_grad_enabled()]
        fitting = alike or fitting
        rivals = [one for one in fitting if one.is_fresh]
        if len(rivals) > 1:
            raise _unknown_place("Several loaders have given such a batch since the last loop")
        chosen = (rivals or fitting)[0]
        if chosen.number > chosen.source.used + 1 and not chosen.is_interleaved:
            raise _unknown_place("The loader has given several batches since the last loop")
        return chosen

    def _placed(self, rows: Rows, delivered: Delivered) -> _Held:
        place, group = delivered.place, self._group
        if delivered.is_interleaved:
            raise UsageError(
                "This batch is from torch's DataLoader with a DistributedSampler, whose rows, "
                "padding and augmentations depend on the number of ranks. Use stoker.DataLoader "
                "with the same arguments."
            )
        if place.shard != (group.rank, group.size):
            raise UsageError(
                f"The loader gives share {place.shard.rank} of {place.shard.world_size}, and "
                f"MicroBatches runs on rank {group.rank} of {group.size}. Call "
                "torch.distributed.init_process_group() before making MicroBatches, and give the "
                "loader distributed=True."
            )
        if not place.is_slice:
            raise UsageError(
                "The loader's sampler gives each rank samples of its own choice, so the global "
                "batches depend on the number of ranks. Leave out the distributed sampler or the "
                "batch_sampler, and give the loader batch_size and distributed=True."
            )
        key = _core.child_key(place.key, delivered.use())
        return _Held(rows, place.rows - place.padding, key, place.batch_size)

    def _counted(self, batch: object) -> _Held:
        count = count_rows(batch)
        if count in self._places.unrecognized_rows:
            raise _unknown_place("A loader has given such batches in a pass that has ended")
        rows = self._cutter.cut(batch, count)
        if self._group.size > 1 and not self._has_warned:
            self._has_warned = True
            warn(
                "This batch is from no map-style stoker.DataLoader. The weights are the same on "
                "any number of ranks only if rank r has the r-th slice of each global batch, "
                "without padding, which a DistributedSampler does not give. To resume, save "
                "MicroBatches.state_dict() too."
            )
        key = _core.child_key(self._state["seed"], self._state["batches"])
        self._state["batches"] += 1
        return _Held(rows, count, key, None)

    def _check_counted(self, counts: tuple[int, ...]) -> None:
        """The first batch is taken for a whole one."""
        whole, ranks = self._state["batch_size"] or sum(counts), self._group.size
        _core.check_micro_batch_size(-(-whole // ranks), ranks, self._size)
        self._state["batch_size"] = whole


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**64


def _unknown_place(cause: str) -> UsageError:
    return UsageError(
        f"{cause}, and this one has none of their tensors, so its place in the run is unknown. "
        "Pass the batch as the loader gave it, and move or change each micro-batch within the "
        "loop. The loader's device= moves batches ahead of time."
    )


def _unlike(forms: list[dict[str, str]]) -> UsageError:
    for rank, form in enumerate(forms):
        for name in {**forms[0], **form}:
            if (ours := forms[0].get(name, "absent")) != (theirs := form.get(name, "absent")):
                return UsageError(
                    f"A row of {name} is {ours} on rank 0 and {theirs} on rank {rank}, so the rows "
                    "depend on the number of ranks, as when a collate_fn pads to its longest "
                    "sample. Pad to a fixed length, or give the loader collate_fn=list and collate "
                    "each micro-batch within the loop."
                )
    return UsageError("The ranks' batches have their fields in other orders. Give them one order.")
