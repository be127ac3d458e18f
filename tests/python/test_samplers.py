"""torch's samplers, and the user's own."""

import itertools
import pickle
import random
from collections import Counter

import numpy as np
import pytest
import torch
from batches import flat, one_pass
from torch.utils import data

import stoker
from stoker import transforms as T

COUNT = 23
IMAGES = np.random.default_rng(0).integers(0, 256, (COUNT, 24, 24, 3), np.uint8)
DATASET = stoker.ImageArray(IMAGES, range(COUNT), T.RandomResizedCrop(8))


def loader_of(batch_size=4, **arguments):
    return stoker.DataLoader(DATASET, batch_size, output="numpy", threads=1, **arguments)


def indices(loader):
    return [info.indices.tolist() for _, info in loader.with_info()]


def adopted(rank, ranks, pad=True, **arguments):
    return loader_of(seed=1, **arguments).for_ranks(stoker.Ranks(rank, ranks, pad=pad))


def keeps_its_share(loader):
    return indices(loader.for_ranks(stoker.Ranks(4, 5))) == (loader.set_epoch(0) or indices(loader))


class Drawn(data.Sampler):
    """Draws from all three global generators, and has no length."""

    def __iter__(self):
        for _ in range(6):
            yield from (random.randrange(COUNT), np.random.randint(COUNT), torch.randint(COUNT, ()))


class Repeated(data.Sampler):
    """As timm's RepeatAugSampler: gives one rank's indices, and neighbours the same ones."""

    def __init__(self, rank, num_replicas):
        self.rank, self.num_replicas, self.epoch = rank, num_replicas, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(random.Random(int(self.epoch)).sample(range(COUNT), COUNT))


def refilled():
    batch = []
    for index in range(COUNT):
        batch.append(index)
        if len(batch) > index % 3:
            yield batch
            batch.clear()


class Uneven:
    __iter__ = staticmethod(refilled)


SAMPLED = {
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(COUNT), 50)},
    "weighted once": lambda: {"sampler": data.WeightedRandomSampler(range(COUNT), 18, False)},
    "distributed": lambda: {"sampler": data.DistributedSampler(DATASET, 2, 1)},
    "subset": lambda: {"sampler": data.SubsetRandomSampler(range(3, 20))},
    "replacement": lambda: {"sampler": data.RandomSampler(DATASET, True, 30)},
    "drawn": lambda: {"sampler": Drawn()},
    "repeated": lambda: {"sampler": Repeated(1, 2)},
    "batches": lambda: {"batch_size": 1, "batch_sampler": Uneven()},
}


@pytest.mark.parametrize("kind", SAMPLED)
def test_resume_after_any_step_and_leave_the_trainers_generators_alone(kind):
    def make():
        return loader_of(seed=3, **SAMPLED[kind]())

    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, loader = generators(), make()
    epochs = [one_pass(loader) for _ in range(3)]
    assert generators() == before
    assert epochs[0] != epochs[1]

    for steps in range(1, len(epochs[1]) + 1):
        torch.manual_seed(steps)
        stopped, resumed = make(), make()
        stopped.set_epoch(1)
        batches = iter(stopped)
        for _ in range(steps):
            next(batches)
        resumed.load_state_dict(stopped.state_dict())
        resumed = pickle.loads(pickle.dumps(resumed))
        assert one_pass(resumed) == (epochs[1][steps:] or epochs[2])


def test_a_state_from_another_sampler_is_refused():
    states = {kind: loader_of(seed=0, **make()).state_dict() for kind, make in SAMPLED.items()}
    for own, other in itertools.permutations(SAMPLED, 2):
        with pytest.raises(stoker.UsageError, match="another sampler"):
            loader_of(**SAMPLED[own]()).load_state_dict(states[other])


def test_torchs_plain_samplers_are_the_loaders_own_orders():
    shuffled = one_pass(loader_of(shuffle=True, seed=2, drop_last=True))
    batches = data.BatchSampler(data.RandomSampler(DATASET), 4, drop_last=True)
    assert one_pass(loader_of(1, batch_sampler=batches, seed=2)) == shuffled
    in_order = one_pass(loader_of(seed=2))
    for sampler in (data.SequentialSampler(DATASET), range(COUNT), torch.arange(COUNT)):
        assert one_pass(loader_of(sampler=sampler, seed=2)) == in_order


@pytest.mark.parametrize("ranks", [1, 2, 3, 30])
@pytest.mark.parametrize("drop_last", [False, True])
def test_distributed_sampler_has_torchs_sizes_and_stokers_order(ranks, drop_last):
    seen = []
    for rank in range(ranks):
        sampler = data.DistributedSampler(DATASET, ranks, rank, seed=9, drop_last=drop_last)
        loader = loader_of(sampler=sampler, distributed=True, rank=None)
        assert keeps_its_share(loader)
        sizes = [len(batch) for batch in data.BatchSampler(sampler, 4, False)]
        assert (len(loader), [len(batch) for batch in indices(loader)]) == (len(sizes), sizes)
        sampler.set_epoch(0)
        seen += [row[:2] for row in flat(one_pass(loader))]
    whole = [row[:2] for row in flat(one_pass(loader_of(shuffle=True, seed=9)))]
    assert sorted(seen) == sorted(whole[: COUNT // ranks * ranks] if drop_last else whole)


@pytest.mark.parametrize("kind", ["distributed", "repeated"])
def test_the_samplers_set_epoch_counts_and_may_be_forgotten(kind):
    forgetful, careful = (loader_of(seed=1, **SAMPLED[kind]()) for _ in range(2))
    epochs = [one_pass(forgetful) for _ in range(3)]
    assert indices(forgetful) != indices(forgetful)
    for epoch in (0, 0, 2, 1):
        careful.sampler.set_epoch(epoch)
        assert one_pass(careful) == epochs[epoch]
    careful.set_epoch(2)
    assert one_pass(careful) == epochs[2]
    assert type(pickle.loads(pickle.dumps(careful.sampler.epoch))) is int


def test_a_ranks_own_sampler_is_never_sharded_again():
    passes = []
    for rank in range(2):
        loader = loader_of(sampler=Repeated(rank, 2), rank=rank, world_size=2, seed=0)
        assert keeps_its_share(loader_of(sampler=Repeated(rank, 2), seed=0))
        passes.append(flat(one_pass(loader)))
        assert [index for index, *_ in passes[-1]] == list(Repeated(rank, 2))
    assert all(a[2] != b[2] for a, b in zip(*passes, strict=True))


def test_timms_samplers_give_their_own_indices():
    samplers = pytest.importorskip("timm.data.distributed_sampler")
    for kind in (samplers.OrderedDistributedSampler, samplers.RepeatAugSampler):
        extra = {"selected_round": 0} if kind is samplers.RepeatAugSampler else {}
        sampler = kind(DATASET, 3, 1, **extra)
        loader = loader_of(sampler=sampler, seed=0)
        assert keeps_its_share(loader)
        loader.set_epoch(0)
        assert flat(indices(loader)) == list(sampler)


def test_a_plain_sampler_with_a_rank_is_taken_as_it_is():
    with pytest.warns(UserWarning, match="does not divide"):
        loader = loader_of(2, sampler=[5, -1, 7], rank=1, world_size=2)
    assert [labels.tolist() for _, labels in loader] == [[5, 22], [7]]


@pytest.mark.parametrize("kind", ["weighted", "weighted once", "subset", "drawn"])
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_a_framework_shards_a_plain_sampler_into_the_same_global_batches(kind, ranks):
    wanted = one_pass(loader_of(12, seed=1, **SAMPLED[kind]()))
    parts = [adopted(r, ranks, batch_size=12 // ranks, **SAMPLED[kind]()) for r in range(ranks)]
    assert [flat(step) for step in zip(*map(one_pass, parts), strict=True)] == wanted
    assert len({tuple(map(len, indices(part))) for part in parts}) == 1


def test_a_framework_deals_out_a_batch_samplers_batches():
    wanted = one_pass(loader_of(seed=1, **SAMPLED["batches"]()))
    assert [[row[0] for row in batch] for batch in wanted] == [list(b) for b in refilled()]
    parts = [one_pass(adopted(rank, 5, **SAMPLED["batches"]())) for rank in range(5)]
    assert [batch for step in zip(*parts, strict=True) for batch in step if batch] == wanted


@pytest.mark.parametrize("sampler", [None, range(COUNT)])
def test_without_padding_each_sample_comes_once(sampler):
    parts = [adopted(rank, 5, pad=False, sampler=sampler) for rank in range(5)]
    assert [len(part) for part in parts] == [2, 2, 2, 1, 1]
    assert sorted(flat(flat(map(indices, parts)))) == list(range(COUNT))


@pytest.mark.parametrize("replacement", [True, False])
def test_weighted_draws_follow_torchs_distribution(replacement):
    weights = [0, 1, 2, 0, 5, 0.5] + [0] * (COUNT - 6)
    sampler = data.WeightedRandomSampler(weights, 2, replacement)
    loader, epochs = loader_of(sampler=sampler, seed=0), 3000
    torch.manual_seed(0)
    ours, theirs = Counter(), Counter(tuple(sampler) for _ in range(epochs))
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        ours[tuple(next(iter(loader.batch_sampler)))] += 1
    assert set(flat(ours)) == {1, 2, 4, 5}
    pairs = ours | theirs
    chi_square = sum((ours[p] - theirs[p]) ** 2 / (ours[p] + theirs[p]) for p in pairs)
    assert chi_square < 45  # 1 in 10,000 at 15 degrees of freedom


def test_sampled_orders_never_change():
    got = {
        kind: flat(indices(loader_of(seed=0, **SAMPLED[kind]())))[:8]
        for kind in SAMPLED
        if "weighted" in kind
    }
    assert got == {
        "weighted": [19, 13, 20, 12, 11, 21, 13, 19],
        "weighted once": [12, 22, 14, 19, 13, 9, 16, 3],
    }


@pytest.mark.parametrize(
    ("weights", "replacement", "words"),
    [([1, -1], True, "weight 1 is -1"), ([0, 0], True, "only 0"), ([1, 0], False, "only 1")],
)
def test_impossible_weights_are_named(weights, replacement, words):
    with pytest.raises(stoker.UsageError, match=words):
        list(loader_of(sampler=data.WeightedRandomSampler(weights, 2, replacement)))


def test_an_endless_sampler_is_read_as_needed():
    class Endless:
        def __iter__(self):
            return itertools.cycle(range(COUNT))

    batches = itertools.islice(loader_of(100, sampler=Endless()), 50)
    assert flat(labels.tolist() for _, labels in batches) == [n % COUNT for n in range(5000)]


def test_a_reassigned_sampler_counts_from_the_next_pass():
    loader = loader_of(shuffle=True)
    next(iter(loader))
    loader.sampler = [3, 1]
    assert indices(loader) == [[3, 1]]
    loader.sampler = data.WeightedRandomSampler([0, 0, 1], 3)
    assert indices(loader) == [[2, 2, 2]]
    loader.sampler.weights = torch.tensor([1.0, 0])
    assert indices(loader) == [[0, 0, 0]]


def test_the_views_show_the_next_pass_and_move_nothing():
    loader = loader_of(shuffle=True, seed=4, rank=1, world_size=2)
    loader.batch_sampler.sampler.set_epoch(5)
    batches, samples = list(loader.batch_sampler), list(loader.sampler)
    assert (len(batches), len(samples)) == (len(loader.batch_sampler), len(loader.sampler))
    assert loader.state_dict()["epoch"] == 5
    assert indices(loader) == batches and samples == flat(batches)


def test_a_padded_unshuffled_loader_says_once_how_to_count(recwarn):
    loader = loader_of(rank=1, world_size=2)
    indices(loader)
    list(loader_of(rank=1, world_size=2, shuffle=True, seed=0))
    assert not recwarn
    list(loader), list(loader)
    assert ["info.valid" in str(warning.message) for warning in recwarn] == [True]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"sampler": [1], "shuffle": True}, "Leave out shuffle"),
        ({"batch_sampler": [[1]]}, "Leave out batch_size"),
        ({"sampler": 3}, "iterable"),
        ({"sampler": [COUNT]}, "no sample 23"),
        ({"sampler": [[1, 2]]}, "batch_sampler"),
    ],
)
def test_wrong_samplers_are_named(arguments, words):
    with pytest.raises(stoker.UsageError, match=words):
        list(loader_of(**arguments))


@pytest.mark.parametrize("number", [np.int64, torch.tensor])
def test_an_epoch_may_be_any_kind_of_integer(number):
    def sampled():
        return loader_of(sampler=data.DistributedSampler(DATASET, 2, 0))

    loader, plain = sampled(), sampled()
    loader.sampler.set_epoch(number(5))
    plain.sampler.set_epoch(5)
    assert indices(loader) == indices(plain)


def test_a_sampler_that_counts_its_own_epochs_resumes_inside_one():
    class Counting(Repeated):
        def __iter__(self):
            yield from super().__iter__()
            self.set_epoch(self.epoch + 1)

    whole, cut, resumed = (loader_of(sampler=Counting(0, 1), seed=1) for _ in range(3))
    first, second = indices(whole), indices(whole)
    next(iter(cut))
    resumed.load_state_dict(cut.state_dict())
    assert first != second
    assert [indices(resumed), indices(resumed)] == [first[1:], second]


@pytest.mark.parametrize(
    "make",
    [
        lambda generator: data.SubsetRandomSampler(range(COUNT), generator),
        lambda generator: data.RandomSampler(DATASET, replacement=True, generator=generator),
    ],
)
def test_a_samplers_generator_gives_the_seed_and_so_resumes(make):
    whole, resumed = (loader_of(sampler=make(torch.Generator().manual_seed(7))) for _ in range(2))
    first = indices(whole)
    assert whole.state_dict()["seed"] == 7
    resumed.load_state_dict(whole.state_dict())
    assert indices(resumed) == indices(whole) != first


def test_loaders_on_random_samplers_have_streams_of_their_own():
    first, second = (loader_of(sampler=data.SubsetRandomSampler(range(COUNT))) for _ in range(2))
    assert indices(first) != indices(second)


def test_without_a_group_a_ranks_own_sampler_gives_the_order_or_the_loader_warns():
    sampler = Repeated(0, 2)
    with pytest.warns(UserWarning, match="order from seed 0"):
        key = loader_of(sampler=sampler).state_dict()["order_key"]
    sampler.seed = 11
    assert loader_of(sampler=sampler).state_dict()["order_key"] not in (None, key)


@pytest.mark.parametrize("batch_size", [4, None])
def test_scripts_find_what_they_read_from_torchs_loader(batch_size):
    ours, theirs = (kind[int](DATASET, batch_size) for kind in (stoker.DataLoader, data.DataLoader))
    for name in ("collate_fn", "batch_size", "drop_last", "num_workers", "dataset", "generator"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert (len(ours), len(ours.sampler)) == (len(theirs), len(theirs.sampler))
