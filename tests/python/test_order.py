"""Seeds, epochs, ranks and resuming, through the loader."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import warnings

import pytest
import torch
from batches import augment, flat, one_pass, rows, shuffled

import stoker


@pytest.fixture
def dataset(folder):
    return stoker.ImageFolder(folder, augment(8))


@pytest.fixture
def epochs(dataset):
    loader = shuffled(dataset)
    return [one_pass(loader) for _ in range(3)]


def state_after(loader, steps):
    batches = iter(loader)
    for _ in range(steps):
        next(batches)
    return json.loads(json.dumps(loader.state_dict()))


def test_each_pass_is_a_new_epoch_and_set_epoch_chooses_one(dataset, epochs):
    assert len({tuple(row[0] for row in flat(epoch)) for epoch in epochs}) == 3
    assert len({row[2] for epoch in epochs for row in flat(epoch)}) > 140
    loader = shuffled(dataset)
    loader.set_epoch(1)
    assert [one_pass(loader), one_pass(loader)] == epochs[1:]


def test_an_iterator_binds_at_its_first_batch(dataset, epochs):
    loader = shuffled(dataset)
    early = loader.with_info()
    iter(loader)
    assert one_pass(loader) == epochs[0]
    loader.set_epoch(2)
    assert [rows(*item) for item in early] == epochs[2]
    assert list(early) == []


def test_two_live_iterators(dataset, epochs):
    loader = shuffled(dataset)
    pairs = [
        (rows(*a), rows(*b)) for a, b in zip(loader.with_info(), loader.with_info(), strict=True)
    ]
    assert pairs == list(zip(*epochs[:2], strict=True))
    assert one_pass(loader) == epochs[2]


@pytest.mark.parametrize("size", [1, 2, 13, 50])
@pytest.mark.parametrize("drop_last", [False, True])
def test_valid_rows_are_the_same_at_any_number_of_ranks(dataset, size, drop_last):
    paths, labels = zip(*dataset.samples[:size], strict=True)
    dataset = stoker.ImageList(paths, labels, dataset.transform)
    expected = one_pass(shuffled(dataset, 12, drop_last=drop_last))
    for world in (1, 2, 3, 4):
        loaders = [
            shuffled(dataset, 12 // world, rank=rank, world_size=world, drop_last=drop_last)
            for rank in range(world)
        ]
        steps = list(zip(*(loader.with_info() for loader in loaders), strict=True))
        assert [flat(rows(*item) for item in step) for step in steps] == expected
        assert all(len({len(batch[0]) for batch, _ in step}) == 1 for step in steps)
        assert {len(loader) for loader in loaders} == {len(expected)}
        assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)


def test_padding_repeats_the_first_samples(dataset):
    loader = stoker.DataLoader(dataset, 4, rank=3, world_size=4)
    *_, (_, info) = loader.with_info()
    assert info.indices.tolist() == [1] and info.valid.tolist() == [False]
    assert (info.indices.dtype, info.valid.dtype) == (torch.int64, torch.bool)


@pytest.mark.parametrize("steps", range(8))
def test_resuming_gives_the_remaining_batches(dataset, pack, epochs, steps):
    resumed = shuffled(stoker.Shards(pack, dataset.transform), seed=999)
    resumed.load_state_dict(state_after(shuffled(dataset), steps))
    assert len(resumed) == 7
    expected = [epochs[0][steps:], epochs[1]] if steps < 7 else epochs[1:]
    assert [one_pass(resumed), one_pass(resumed)] == expected


def test_resuming_on_other_ranks_with_another_batch_size(dataset, epochs):
    state = state_after(shuffled(dataset, 4, rank=1, world_size=2), 2)
    loaders = [shuffled(dataset, 5, rank=rank, world_size=3) for rank in range(3)]
    for loader in loaders:
        loader.load_state_dict(state)
        loader.set_epoch(0)
    next(iter(loaders[0]))
    steps = zip(*map(one_pass, loaders), strict=True)
    assert flat(flat(step) for step in steps) == flat(epochs[0])[16:]


def test_the_state_at_an_epochs_end(dataset):
    loader = shuffled(dataset, drop_last=True)
    states = [loader.state_dict() for _ in loader] + [loader.state_dict()]
    assert [(s["epoch"], s["delivered"]) for s in states[-3:]] == [(0, 40), (0, 50), (1, 0)]
    loader.load_state_dict(states[-2])
    loader.set_epoch(0)
    assert list(loader) == []


def test_a_foreign_state_is_refused_and_changes_nothing(dataset, folder, epochs, tmp_path):
    state = state_after(shuffled(dataset, seed=6), 1)
    moved = shutil.copytree(folder, tmp_path / "moved")
    shuffled(stoker.ImageFolder(moved)).load_state_dict(state)
    (moved / "class0/0000.jpg").rename(moved / "class0/0000b.jpg")
    with pytest.raises(stoker.UsageError, match="another dataset"):
        shuffled(stoker.ImageFolder(moved)).load_state_dict(state)

    loader = shuffled(dataset)
    for wrong, message in [
        (state | {"shuffle": False}, "shuffle=False"),
        (state | {"dataset_size": 51}, "51 samples"),
        (state | {"version": 3}, "version 3"),
        (state | {"epoch": -1}, "epoch"),
        (state | {"delivered": 51}, "damaged"),
        ({"version": 1}, "damaged"),
        ({"model": 1}, "not the state_dict"),
    ]:
        with pytest.raises(stoker.UsageError, match=message):
            loader.load_state_dict(wrong)
    assert one_pass(loader) == epochs[0]


def test_a_pickled_loader_goes_on_where_it_was(dataset, epochs):
    loader = shuffled(dataset)
    one_pass(loader)
    assert one_pass(pickle.loads(pickle.dumps(loader))) == epochs[1]
    loader.load_state_dict(state_after(shuffled(dataset), 3))
    copy = pickle.loads(pickle.dumps(loader))
    copy.set_epoch(0)
    assert one_pass(copy) == epochs[0][3:]


def test_sharded_passes_that_are_left_early_repeat_and_warn(dataset, epochs):
    loader = shuffled(dataset, rank=0, world_size=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert rows(*next(loader.with_info())) == rows(*next(loader.with_info()))
    with pytest.warns(UserWarning, match="set_epoch") as caught:
        assert rows(*next(loader.with_info())) == epochs[0][0]
    assert caught[0].filename == __file__


def test_a_launchers_variables_shard_only_on_request(dataset, monkeypatch):
    requested = shuffled(dataset, distributed=True)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert one_pass(requested) == one_pass(shuffled(dataset, rank=1, world_size=2))
    assert len(flat(one_pass(shuffled(dataset)))) == 50


RANK = """
import json, sys, torch, stoker
folder, meeting, rank = sys.argv[1:]
dataset = stoker.ImageFolder(folder, stoker.transforms.CenterCrop(4))
loaders = {
    "sharded": stoker.DataLoader(dataset, 4, shuffle=True, seed=5, distributed=True),
    "whole": stoker.DataLoader(dataset, 4, shuffle=True, seed=5, distributed=False),
    "validation": stoker.DataLoader(dataset, 4),
    "undecided": stoker.DataLoader(dataset, 4, shuffle=True),
}
torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
seen = {}
for name, loader in loaders.items():
    try:
        seen[name] = [info.indices.tolist() for _, info in loader.with_info()]
    except stoker.UsageError as error:
        seen[name] = str(error)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
print(json.dumps(seen))
"""


def test_in_a_real_process_group(folder, epochs, tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-c", RANK, folder, tmp_path / "meeting"]
    ranks = [
        subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=os.environ | loopback)
        for rank in "01"
    ]
    try:
        seen = [json.loads(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    order = [row[0] for row in flat(epochs[0])]
    steps = zip(seen[0]["sharded"], seen[1]["sharded"], strict=True)
    assert flat(first + second for first, second in steps) == order
    for rank in seen:
        assert flat(rank["whole"]) == order and flat(rank["validation"]) == list(range(50))
        assert "distributed=True" in rank["undecided"] and "distributed=False" in rank["undecided"]
