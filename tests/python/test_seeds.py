"""Loaders without a `seed` argument, alone and on real ranks."""

import copy
import functools
import itertools
import json
import os
import random

import numpy as np
import pytest
import torch
import torch.distributed as dist
from launch import Outcomes, join_group
from torch.utils import data
from training import LOADERS, Noisy, flat, indices, numbered, refusal, rows
from worker_datasets import Calls

import stoker
from stoker._order import agreement as _agreement

COUNT = 48
both_loaders = pytest.mark.parametrize("kind", LOADERS)


def one_pass(loader):
    return [rows(batch) for batch in loader]


def shuffled(kind="stoker", **options):
    return LOADERS[kind](Noisy(COUNT), 8, shuffle=True, **options)


@both_loaders
def test_seeding_before_a_pass_repeats_it(kind):
    loader, passes = shuffled(kind), []
    for seed in (0, None, 0, 1):
        if seed is not None:
            torch.manual_seed(seed)
        passes.append(one_pass(loader))
    assert [passes.index(one) for one in passes] == [0, 1, 0, 3]
    torch.manual_seed(1)
    assert one_pass(shuffled(kind)) == passes[3]


@both_loaders
def test_a_look_at_the_data_before_the_seed_is_set_does_no_harm(kind):
    def notebook():
        torch.seed()
        loader = shuffled(kind)
        next(iter(loader))
        torch.manual_seed(0)
        torch.nn.Linear(3, 3)
        return one_pass(loader)

    assert notebook() == notebook()


@both_loaders
def test_a_stream_follows_the_seeding_of_its_own_library(kind):
    class Split(data.IterableDataset):
        def __init__(self, side):
            self.side = side

        def __iter__(self):
            return (row for row in range(99) if (random.random() < 0.3) == self.side)

    parts = []
    for loader in [LOADERS[kind](Split(side), None) for side in (False, True)]:
        random.seed(7)
        parts += loader
    assert sorted(parts) == list(range(99))


@both_loaders
def test_a_sweep_over_seeds_may_keep_its_loader(kind):
    def sweep(seeds):
        loader, passes = shuffled(kind), []
        for seed in seeds:
            torch.manual_seed(seed)
            torch.nn.Linear(3, 3)
            passes.append(one_pass(loader))
        return passes

    one, two, one_again = sweep([1, 2, 1])
    assert one == one_again != two
    assert sweep([2, 2]) == [two, two]


@both_loaders
def test_iterators_that_are_each_made_after_one_seed_go_in_step(kind):
    iterators = []
    for loader in [shuffled(kind, num_workers=1) for _ in range(2)]:
        torch.manual_seed(0)
        iterators.append(iter(loader))
    pairs = zip(*iterators, strict=True)
    assert all(first[1].equal(second[1]) for first, second in pairs)


@both_loaders
def test_two_loaders_follow_each_epochs_seed_wherever_the_run_starts(kind):
    def last_epoch(start):
        loaders = shuffled(kind), shuffled(kind)
        for epoch in range(start, 3):
            torch.manual_seed(100 + epoch)
            seen = [list(map(rows, pair)) for pair in zip(*loaders, strict=False)]
        return seen

    assert last_epoch(0) == last_epoch(2)


@both_loaders
def test_copies_of_a_loader_shuffle_apart(kind):
    loader = shuffled(kind)
    assert len({tuple(indices(one_pass(copy.deepcopy(loader)))) for _ in range(3)}) == 3


@both_loaders
def test_a_run_that_resumes_only_torchs_generator_does_not_start_over(kind):
    torch.manual_seed(0)
    first = one_pass(shuffled(kind))
    torch.rand(9)
    saved = torch.get_rng_state()
    torch.manual_seed(0)
    loader = shuffled(kind)
    torch.set_rng_state(saved)
    assert indices(one_pass(loader)) != indices(first)


@both_loaders
def test_a_distributed_samplers_epoch_repeats_its_order_with_new_augmentations(kind):
    sampler = data.DistributedSampler(range(COUNT), 2, 1)
    loader, passes = LOADERS[kind](Noisy(COUNT), 4, sampler=sampler), []
    for length in (None, None, 2, 2):
        sampler.set_epoch(0)
        passes.append(one_pass(itertools.islice(loader, length))[:2])
    assert len({tuple(indices(one)) for one in passes}) == 1
    assert len({tuple(flat(one)) for one in passes}) == 4


@both_loaders
@pytest.mark.parametrize("library", [random, np.random])
def test_seeding_a_library_before_each_validation_fixes_its_noise(kind, library):
    loader, passes = LOADERS[kind](Calls(lambda index: library.random()), 4), []
    for seed in (0, 0, 1):
        library.seed(seed)
        passes.append(torch.cat(list(loader)).tolist())
    assert passes[0] == passes[1] != passes[2]
    assert len(set(passes[0])) == 12


@both_loaders
def test_an_evaluation_that_seeds_only_numpy_repeats(kind):
    def evaluate():
        torch.seed()
        np.random.seed(5)
        return torch.cat(list(LOADERS[kind](Calls(lambda index: np.random.rand()), 4))).tolist()

    assert evaluate() == evaluate()


def test_the_scripts_own_random_numbers_stay_as_they_were():
    def numbers(with_loaders):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(3)
        drawn = []
        for count in (1, 700, 3):
            if with_loaders:
                one_pass(shuffled())
                one_pass(stoker.DataLoader(Noisy(4), sampler=iter([1, 2])))
            drawn += [*torch.rand(count).tolist(), *np.random.rand(count), random.random()]
        return drawn

    assert numbers(True) == numbers(False)


class ByNumpy:
    def __iter__(self):
        return iter(np.random.permutation(COUNT).tolist())


@pytest.mark.parametrize("seeds_each_epoch", [False, True])
@pytest.mark.parametrize("sampler", [None, data.SubsetRandomSampler(range(COUNT)), ByNumpy()])
def test_a_resumed_run_equals_the_uninterrupted_one(seeds_each_epoch, sampler):
    def train(seed, state=None):
        torch.manual_seed(seed)
        loader, steps = stoker.DataLoader(Noisy(COUNT), 16, sampler is None, sampler), []
        if state is not None:
            loader.load_state_dict(json.loads(state))
        for epoch in range(json.loads(state)["epoch"] if state else 0, 3):
            if seeds_each_epoch:
                torch.manual_seed(100 + epoch)
                np.random.seed(100 + epoch)
            for number, batch in enumerate(loader):
                steps.append([rows(batch), json.dumps(loader.state_dict())])
                assert number < 3
            steps[-1][1] = json.dumps(loader.state_dict())
        return steps

    whole = train(0)
    for step, (_, state) in enumerate(whole[:-1], 1):
        assert train(step, state) == whole[step:]


def test_the_environment_gives_the_seed_unless_a_generator_does(monkeypatch):
    def seed_of(**arguments):
        return shuffled(**arguments).state_dict()["seed"]

    torch.manual_seed(1)
    monkeypatch.setenv("PL_GLOBAL_SEED", "3")
    assert seed_of() == 1
    monkeypatch.setenv("STOKER_SEED", "4")
    assert (seed_of(), seed_of(generator=torch.Generator().manual_seed(2))) == (4, 2)
    assert (seed_of(seed=0), seed_of(seed=-1), seed_of(seed=2**64 + 9)) == (0, 2**64 - 1, 9)
    plain = [one_pass(stoker.DataLoader(Noisy(4), 4)) for _ in range(2)]
    assert plain[0] != plain[1]


@pytest.mark.parametrize(("count", "ranks"), [(1, 3), (23, 2), (23, 8), (24, 3)])
@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_an_unshuffled_distributed_sampler_gives_torchs_indices(count, ranks, trims, drop_last):
    valid = []
    for rank in range(ranks):
        sampler = data.DistributedSampler(range(count), ranks, rank, False, drop_last=trims)
        loader = stoker.DataLoader(numbered(count), 3, sampler=sampler, drop_last=drop_last)
        infos = [info for _, info in loader.with_info()]
        expected = list(data.BatchSampler(sampler, 3, drop_last))
        assert ([info.indices.tolist() for info in infos], len(loader)) == (expected, len(expected))
        valid += flat(info.indices[info.valid].tolist() for info in infos)
    assert sorted(valid) == list(range(len(valid) if trims or drop_last else count))


def test_ranks_that_seed_apart_without_a_group_share_one_order():
    seen = []
    for rank in range(4):
        torch.manual_seed(rank)
        with pytest.warns(UserWarning, match="order from seed 0"):
            seen += indices(one_pass(shuffled(rank=rank, world_size=4)))
    assert sorted(seen) == list(range(COUNT))


def test_distributed_is_harmless_on_one_device(monkeypatch):
    assert sorted(indices(one_pass(shuffled(distributed=True)))) == list(range(COUNT))
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    assert "init_process_group" in refusal(list, shuffled(distributed=True))


# On real ranks


def sharded(how="distributed", **options):
    if how == "sampler":
        return stoker.DataLoader(Noisy(COUNT), 4, sampler=data.DistributedSampler(Noisy(COUNT)))
    return stoker.DataLoader(
        Noisy(COUNT), **({"batch_size": 4} | options), shuffle=True, distributed=True
    )


def manual_seed(seed):
    torch.manual_seed(seed)


def seed_everything(seed):
    pytest.importorskip("lightning").seed_everything(seed, verbose=False)


def by_variable(seed):
    os.environ["STOKER_SEED"] = str(seed)


def seeded_apart(seed_with, how):
    results = []
    for base in (1337, 1337, 7):
        seed_with(base + dist.get_rank())
        loader = sharded(how)
        results.append((one_pass(loader), loader.state_dict()))
    os.environ.pop("STOKER_SEED", None)
    return results


def used_by_one_rank_first(rank):
    _agreement._OFFER_SECONDS = 0.5
    torch.manual_seed(dist.get_rank())
    built_by_all = sharded()
    if dist.get_rank() == rank:
        one_pass(built_by_all)
        one_pass(sharded())
        one_pass(sharded(seed=1))
    dist.barrier()
    _agreement._OFFER_SECONDS = 60
    return one_pass(sharded())


def built_in_other_lines():
    _agreement._OFFER_SECONDS = 0.5
    torch.manual_seed(dist.get_rank())
    if dist.get_rank() == 0:
        loader = stoker.DataLoader(Noisy(36), 4, shuffle=True, distributed=True)
    else:
        loader = stoker.DataLoader(Noisy(36), 4, True, distributed=True)
    seen = one_pass(loader)
    _agreement._OFFER_SECONDS = 60
    return seen


def other_settings(name):
    _agreement._SETTINGS_SECONDS = 60
    message = refusal(list, sharded(**{name: 2 + dist.get_rank()}))
    _agreement._SETTINGS_SECONDS = 1
    return message


class Drawing(data.Sampler):
    """Each rank takes its part of a permutation by NumPy, or draws for itself by torch."""

    def __init__(self, divides):
        self.divides, self.rank = divides, dist.get_rank()

    def __iter__(self):
        if self.divides:
            return iter(np.random.permutation(COUNT)[self.rank :: dist.get_world_size()].tolist())
        return iter(torch.randint(COUNT, (12,)).tolist())


def own_sampler(kind, divides):
    np.random.seed(0)
    torch.manual_seed(dist.get_rank())
    return indices(one_pass(LOADERS[kind](Noisy(COUNT), 4, sampler=Drawing(divides))))


class Endless(data.IterableDataset):
    def __iter__(self):
        return iter(np.random.rand, None)


def streams_of_ranks(how):
    os.environ["PL_SEED_WORKERS"] = str(int(how == "lightning's workers"))
    torch.manual_seed(0)
    np.random.seed(dist.get_rank() if how == "numpy" else 0)
    first = next(iter(stoker.DataLoader(Endless(), 4, num_workers=int(how != "numpy"))))
    del os.environ["PL_SEED_WORKERS"]
    return tuple(first.tolist())


def resumed_from_rank_zeros_state(how):
    def build():
        torch.manual_seed(dist.get_rank())
        if how == "unsharded":
            sampler = data.WeightedRandomSampler([1] * COUNT, COUNT)
            return stoker.DataLoader(Noisy(COUNT), 4, sampler=sampler)
        return sharded(how)

    loader = build()
    batches = iter(loader)
    next(batches)
    state = [loader.state_dict()]
    dist.broadcast_object_list(state)
    resumed = build()
    resumed.load_state_dict(state[0])
    return [rows(batch) for batch in batches] + one_pass(loader), one_pass(resumed) + one_pass(
        resumed
    )


SEEDINGS = [manual_seed, seed_everything, stoker.deterministic, by_variable]
STREAMS = {"alike": 1, "numpy": 3, "lightning's workers": 3}
HOWS = ["distributed", "sampler"]


@functools.cache
def run():
    scenarios = {case: (seeded_apart, *case) for case in itertools.product(SEEDINGS, HOWS)}
    scenarios |= {("alone", rank): (used_by_one_rank_first, rank) for rank in (0, 2)}
    scenarios |= {name: (other_settings, name) for name in ("seed", "batch_size")}
    scenarios |= {case: (own_sampler, *case) for case in itertools.product(LOADERS, (False, True))}
    scenarios |= {how: (resumed_from_rank_zeros_state, how) for how in (*HOWS, "unsharded")}
    scenarios |= {how: (streams_of_ranks, how) for how in STREAMS}
    return Outcomes(3, scenarios | {"other lines": (built_in_other_lines,)}, join_group)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("seed_with", SEEDINGS)
def test_every_sample_comes_once_whatever_each_rank_seeds(seed_with, how):
    first, again, other = zip(*run()[seed_with, how], strict=True)
    for ranks in (first, again, other):
        assert sorted(flat(indices(batches) for batches, _ in ranks)) == list(range(COUNT))
        assert all(state == ranks[0][1] for _, state in ranks)
    assert first != other
    assert (first == again) == (seed_with is not by_variable)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_loader_that_one_rank_uses_alone_neither_hangs_nor_parts_the_ranks(rank):
    assert sorted(flat(map(indices, run()["alone", rank]))) == list(range(COUNT))


def test_ranks_may_build_their_loaders_in_different_lines():
    assert sorted(flat(map(indices, run()["other lines"]))) == list(range(36))


@pytest.mark.parametrize("name", ["seed", "batch_size"])
def test_ranks_with_other_settings_are_refused(name):
    for rank, message in enumerate(run()[name]):
        assert f"{name}={2 + rank}" in message and "overlap" in message


@both_loaders
def test_a_samplers_generators_are_alike_on_the_ranks_where_the_scripts_are(kind):
    assert sorted(flat(run()[kind, True])) == list(range(COUNT))
    assert len(set(map(tuple, run()[kind, False]))) == 3


@pytest.mark.parametrize("how", [*HOWS, "unsharded"])
def test_rank_zeros_state_resumes_ranks_that_seed_apart(how):
    ranks = run()[how]
    assert all(whole == resumed for whole, resumed in ranks)
    assert indices(ranks[0][0]) != indices(ranks[1][0])


@pytest.mark.parametrize("how", STREAMS)
def test_random_streams_differ_on_ranks_that_were_seeded_apart(how):
    assert len(set(run()[how])) == STREAMS[how]
