"""shuffle="blocks": the order, its state, and the same batches by every route."""

import copy
import pickle

import numpy as np
import pytest
from batches import augment, flat, one_pass, shuffled

import stoker
from stoker import transforms as T


def numbers(count):
    return stoker.ImageArray(np.zeros((count, 1, 1), np.uint8), np.arange(count))


def blocks(dataset, batch_size=8, block_size=4, **arguments):
    return shuffled(dataset, batch_size, shuffle="blocks", block_size=block_size, **arguments)


def indices(loader):
    return [info.indices[info.valid].tolist() for _, info in loader.with_info()]


def joined(ranks):
    return [index for step in zip(*ranks, strict=True) for rows in step for index in rows]


def test_the_order_and_the_state_never_change():
    loader = blocks(numbers(70), 3, block_size=2, seed=42)
    assert flat(indices(loader))[:12] == [21, 56, 9, 11, 57, 19, 10, 66, 18, 25, 67, 58]
    assert indices(blocks(numbers(11), 4, block_size=3, seed=42)) == [
        [2, 10, 4, 7],
        [1, 9, 3, 6],
        [0, 8, 5],
    ]
    state = loader.state_dict()
    assert (state["shuffle"], state["block_size"], state["slots"]) == ("blocks", 2, 3)


def test_each_epoch_has_each_sample_once_in_other_batches():
    loader = blocks(numbers(512), 32, block_size=16)
    first, second = indices(loader), indices(loader)
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(512))
    assert not set(map(frozenset, first)) & set(map(frozenset, second))


def test_a_folder_and_its_pack_give_the_same_batches_on_any_ranks(folder, pack):
    expected = one_pass(blocks(stoker.ImageFolder(folder, augment()), 6))
    dataset = stoker.Shards(pack, augment())
    assert one_pass(blocks(dataset, 6)) == expected
    ranks = [one_pass(blocks(dataset, 2, rank=rank, world_size=3)) for rank in range(3)]
    assert joined(ranks) == flat(expected)


def brighten(image):
    return np.asarray(image) // 2 + np.random.randint(100)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_get_what_the_trainer_has_read(folder, pack, persistent):
    transform = T.Compose([T.RandomResizedCrop(8), brighten])
    plain = blocks(stoker.ImageFolder(folder, transform), 3)
    relayed = blocks(
        stoker.Shards(pack, transform), 3, num_workers=2, persistent_workers=persistent
    )
    for _ in range(2):
        assert one_pass(relayed) == one_pass(plain)


@pytest.mark.parametrize(("batch_size", "ranks"), [(12, 1), (4, 3), (5, 2)])
def test_resuming_is_exact_at_any_batch_size(batch_size, ranks):
    dataset = numbers(301)
    loader = blocks(dataset, 12)
    batches = loader.with_info()
    for _ in range(7):
        next(batches)
    state = loader.state_dict()
    rest = [index for _, info in batches for index in info.indices.tolist()]

    resumed = [blocks(dataset, batch_size, rank=rank, world_size=ranks) for rank in range(ranks)]
    for each in resumed:
        each.load_state_dict(state)
        assert each.state_dict() == state
    resumed = [pickle.loads(pickle.dumps(each)) for each in resumed]
    assert joined(map(indices, resumed)) == rest
    # The next epoch is laid out for the new size.
    fresh = blocks(dataset, batch_size * ranks)
    fresh.set_epoch(1)
    assert joined(map(indices, resumed)) == flat(indices(fresh))


def test_a_state_fits_only_the_same_shuffle():
    dataset = numbers(20)
    state = blocks(dataset).state_dict()
    for other in (blocks(dataset, block_size=5), shuffled(dataset)):
        with pytest.raises(stoker.UsageError, match='with shuffle="blocks", block_size=4, and'):
            other.load_state_dict(state)
    with pytest.raises(stoker.UsageError, match="with shuffle=True"):
        blocks(dataset).load_state_dict(shuffled(dataset).state_dict())
    with pytest.raises(stoker.UsageError, match="slots"):
        blocks(dataset).load_state_dict(state | {"slots": None})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shuffle": "block"}, 'True, False or "blocks"'),
        ({"shuffle": True, "block_size": 8}, "block_size applies"),
        ({"shuffle": "blocks", "block_size": 0}, "block_size must be at least 1"),
        ({"shuffle": "blocks", "block_size": "4MB"}, "block_size must be an integer"),
        ({"shuffle": "blocks", "sampler": [0]}, "sampler decides the order"),
    ],
)
def test_wrong_arguments(arguments, words):
    with pytest.raises(stoker.UsageError, match=words):
        stoker.DataLoader(numbers(4), output="numpy", **arguments)


def test_a_framework_shards_it_and_the_original_keeps_the_state():
    dataset = numbers(200)
    expected = flat(indices(blocks(dataset, 8)))
    loaders = [blocks(dataset, 4) for _ in range(2)]
    shares = [each.for_ranks(stoker.Ranks(rank, 2)) for rank, each in enumerate(loaders)]
    passes = [share.with_info() for share in shares]
    begun = [[next(each)[1].indices.tolist() for _ in range(5)] for each in passes]
    assert joined(begun) == expected[:40]

    # Scripts save and load the loader that they made, which is not sharded itself.
    state = loaders[1].state_dict()
    assert state == loaders[0].state_dict()
    again = blocks(dataset, 4)
    again.load_state_dict(state)
    shares = [copy.copy(again).for_ranks(stoker.Ranks(rank, 2)) for rank in range(2)]
    assert joined(map(indices, shares)) == expected[40:]
