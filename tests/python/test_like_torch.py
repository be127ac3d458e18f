"""Whole set-ups, drawn at random: which samples come, what repeats and what differs.

Each script runs with torch's loader and with Stoker's. Neither is given a `seed` argument.
"""

import itertools
import os
import random
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from launch import Outcomes, join_group
from torch.utils import data
from training import LOADERS

SIZE = 41
DRAWS = {
    "random": lambda: random.getrandbits(40),
    "numpy": lambda: int(np.random.randint(2**40)),
    "torch": lambda: int(torch.randint(2**40, ())),
}


class Table(data.Dataset):
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return index, DRAWS[self.draw]()


class Rows(data.IterableDataset):
    """All replicas shuffle alike in the way that `how` names, and each takes its part."""

    def __init__(self, draw, how, rank, ranks):
        self.draw, self.how, self.rank, self.ranks = draw, how, rank, ranks

    def __iter__(self):
        info, rows = data.get_worker_info(), list(range(SIZE))
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        rows = rows[self.rank :: self.ranks]
        if self.how == "base seed":
            random.Random(info.seed - info.id if info else random.random()).shuffle(rows)
        if self.how == "own seed":
            np.random.seed(5)
            rows = [rows[place] for place in np.random.permutation(len(rows))]
        return ((row, DRAWS[self.draw]()) for row in rows[worker::workers])


class Shuffling(data.Sampler):
    def __init__(self, lazy):
        self.lazy = lazy

    def __len__(self):
        return SIZE

    def __iter__(self):
        order = np.random.permutation(SIZE).tolist()
        return (index for index in order) if self.lazy else iter(order)


SAMPLERS = {
    "none": lambda *_: {},
    "shuffle": lambda *_: {"shuffle": True},
    "subset": lambda *_: {"sampler": data.SubsetRandomSampler(range(5, 35))},
    "weighted": lambda *_: {"sampler": data.WeightedRandomSampler([1] * 30 + [0] * 11, 30, False)},
    "own": lambda *_: {"sampler": Shuffling(lazy=False)},
    "own generator": lambda *_: {"sampler": Shuffling(lazy=True)},
    "list": lambda *_: {"sampler": list(range(SIZE))[::-2]},
    "distributed": lambda *shard: {"sampler": data.DistributedSampler(range(SIZE), *shard)},
    "in order": lambda *shard: {"sampler": data.DistributedSampler(range(SIZE), *shard, False)},
}
STREAMS = ["plain", "base seed", "own seed"]


@dataclass(frozen=True)
class Setup:
    order: str
    draw: str
    batch_size: int
    drop_last: bool
    workers: int
    persistent: bool
    seeding: str
    seeds_apart: bool
    seeds_after_building: bool
    builds_each_pass: bool
    first_pass_leaves_at: int | None

    @classmethod
    def drawn(cls, number):
        choose = random.Random(number).choice
        order = choose([*SAMPLERS, "shuffle", "distributed", *STREAMS])
        workers = choose([0, 0, 0, 1, 2])
        seeding = choose(["manual_seed", "seed_everything", "generator"])
        return cls(
            order,
            draw=choose(list(DRAWS)),
            batch_size=choose([4, 5, 9]),
            drop_last=choose([False, False, True]),
            workers=workers,
            persistent=workers > 0 and choose([False, True]),
            seeding=seeding,
            seeds_apart=choose([False, True]),
            seeds_after_building=seeding != "generator" and choose([False, False, True]),
            builds_each_pass=choose([False, True]),
            first_pass_leaves_at=choose([None, None, 2]),
        )


def build(kind, setup, generator, rank, ranks):
    options = {"num_workers": setup.workers, "persistent_workers": setup.persistent}
    options |= {"generator": generator, "drop_last": setup.drop_last}
    if setup.order in STREAMS:
        dataset = Rows(setup.draw, setup.order, rank, ranks)
        return LOADERS[kind](dataset, setup.batch_size, **options)
    options |= SAMPLERS[setup.order](ranks, rank)
    if kind == "stoker" and setup.order == "shuffle":
        options["distributed"] = False
    return LOADERS[kind](Table(setup.draw), setup.batch_size, **options)


def seed_all(setup, seed, generator):
    if setup.seeding == "seed_everything":
        os.environ["PL_GLOBAL_SEED"] = str(seed)
    if generator is not None:
        generator.manual_seed(seed)
    for seed_one in (random.seed, np.random.seed, torch.manual_seed):
        seed_one(seed)


def script(kind, setup, rank=0, ranks=1):
    """Two passes after each of: a seed, the same again, no seeding, and another seed."""
    generator, passes = torch.Generator() if setup.seeding == "generator" else None, []
    for seed in (1, 1, None, 50):
        loader = build(kind, setup, generator, rank, ranks) if setup.seeds_after_building else None
        if seed is not None:
            seed_all(setup, seed + rank * setup.seeds_apart, generator)
        for epoch in range(2):
            if loader is None or (epoch and setup.builds_each_pass):
                loader = build(kind, setup, generator, rank, ranks)
            if isinstance(loader.sampler, data.DistributedSampler):
                loader.sampler.set_epoch(epoch)
            batches = itertools.islice(loader, None if epoch else setup.first_pass_leaves_at)
            passes.append([(rows.tolist(), draws.tolist()) for rows, draws in batches])
    os.environ.pop("PL_GLOBAL_SEED", None)
    return passes


def both(number, rank=0, ranks=1):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {kind: script(kind, Setup.drawn(number), rank, ranks) for kind in LOADERS}


def column(batches, field):
    return tuple(value for batch in batches for value in batch[field])


def pattern(passes, field, length):
    """For each pass, the first one that begins as it does."""
    starts = [column(batches, field)[:length] for batches in passes]
    return [starts.index(start) for start in starts]


def check(setup, ranks):
    """`ranks` holds what each rank saw with each loader."""
    ours, theirs = ([rank[kind] for rank in ranks] for kind in ("stoker", "torch"))
    is_fixed = setup.order in ("none", "list", "in order", "plain", "own seed")
    for number, (our_pass, their_pass) in enumerate(
        zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True)
    ):
        for own, other in zip(our_pass, their_pass, strict=True):
            assert [len(rows) for rows, _ in own] == [len(rows) for rows, _ in other], setup
            assert not is_fixed or column(own, 0) == column(other, 0), setup
        if number % 2 == 1 and not setup.drop_last:
            counts = [
                Counter(i for one in p for i in column(one, 0)) for p in (our_pass, their_pass)
            ]
            assert counts[0].keys() == counts[1].keys(), setup
            assert sorted(counts[0].values()) == sorted(counts[1].values()), setup
    # From pass to pass on each rank, and from rank to rank where each has the whole dataset.
    everything = [[one for rank in kind for one in rank] for kind in (ours, theirs)]
    if setup.order in ("shuffle", "subset", "weighted", "own", "own generator"):
        assert pattern(everything[0], 0, 8) == pattern(everything[1], 0, 8), setup
    for own, other in zip(ours, theirs, strict=True):
        # torch's persistent workers keep their first `seed`, and so repeat this stream's order.
        if not (setup.order == "base seed" and setup.persistent):
            assert pattern(own, 0, 8) == pattern(other, 0, 8), setup
        assert pattern(own, 1, 4) == pattern(other, 1, 4), setup


@pytest.mark.parametrize("number", range(60))
def test_one_process(number):
    check(Setup.drawn(number), [both(number)])


def on_this_rank(number):
    return both(number, torch.distributed.get_rank(), torch.distributed.get_world_size())


@pytest.mark.parametrize("size", [2, 3])
def test_real_ranks(size):
    numbers = range(100 * size, 100 * size + 24)
    outcomes = Outcomes(size, {number: (on_this_rank, number) for number in numbers}, join_group)
    for number in numbers:
        check(Setup.drawn(number), outcomes[number])
