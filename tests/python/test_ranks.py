"""The loader on one to four real gloo ranks."""

import functools
import itertools
import json

import pytest
import torch
import torch.distributed as dist
from launch import Outcomes, join_group
from torch.utils.data import DistributedSampler
from training import Noisy, flat, indices, joined, messages, numbered, refusal, rows, small_model

import stoker

SIZES = [1, 2, 3, 4]
COUNT, GLOBAL_BATCH, STEPS = 53, 12, 5
KINDS = ["native", "python", "workers", "sampler"]


def training_loader(kind="native"):
    dataset = Noisy(COUNT) if kind in ("python", "workers") else numbered(COUNT, augment=True)
    batch_size = GLOBAL_BATCH // dist.get_world_size()
    if kind == "sampler":
        return stoker.DataLoader(dataset, batch_size, sampler=DistributedSampler(dataset, seed=7))
    workers = 2 if kind == "workers" else 0
    return stoker.DataLoader(
        dataset, batch_size, shuffle=True, seed=7, distributed=True, num_workers=workers
    )


def steps(loader, first_epoch=0):
    """Each step's valid rows, up to the end of the second epoch."""
    for epoch in range(first_epoch, 2):
        loader.set_epoch(epoch)
        for batch, info in loader.with_info():
            # A rank with a step too many would hang here, as it would in DDP.
            dist.barrier()
            yield list(itertools.compress(rows(batch), info.valid))


def two_epochs(kind):
    torch.manual_seed(dist.get_rank())
    loader = training_loader(kind)
    return [(batch, json.dumps(loader.state_dict())) for batch in steps(loader)]


def accuracy():
    model, counts = small_model(), torch.zeros(2)
    loader = stoker.DataLoader(numbered(COUNT), 5, distributed=True)
    for (images, labels), info in loader.with_info():
        right = model(images).argmax(1) == labels % 3
        counts += torch.stack([right[info.valid].sum(), info.valid.sum()])
    dist.all_reduce(counts)
    return counts.tolist()


def tiny(count):
    loader = stoker.DataLoader(numbered(count), 3, shuffle=True, seed=1, distributed=True)
    return len(loader), [(b[1].tolist(), info.valid.tolist()) for b, info in loader.with_info()]


def on_rank_zero_only():
    loader = stoker.DataLoader(numbered(COUNT), 5)
    seen = indices(map(rows, loader)) if dist.get_rank() == 0 else None
    dist.barrier()
    return seen


def after_a_peek_on_rank_zero():
    loader = training_loader()
    if dist.get_rank() == 0:
        next(iter(loader))
    return [list(itertools.compress(rows(b), info.valid)) for b, info in loader.with_info()]


def unsharded_shuffle():
    return refusal(list, stoker.DataLoader(numbered(COUNT), 5, shuffle=True))


def padding_warnings():
    loader = stoker.DataLoader(numbered(COUNT), 5, distributed=True)
    with messages() as texts:
        for _ in range(3):
            list(loader)
    return texts


@functools.cache
def run(size):
    scenarios = {kind: (two_epochs, kind) for kind in KINDS}
    scenarios |= {("tiny", count): (tiny, count) for count in (1, 2, 3)}
    others = accuracy, on_rank_zero_only, after_a_peek_on_rank_zero, unsharded_shuffle
    scenarios |= {function.__name__: (function,) for function in (*others, padding_warnings)}
    return Outcomes(size, scenarios, join_group)


def global_batches(size, kind):
    return joined([[batch for batch, _ in rank] for rank in run(size)[kind]])


def resume(kind, text):
    loader, state = training_loader(kind), json.loads(text)
    loader.load_state_dict(state)
    return list(steps(loader, state["epoch"]))


@functools.cache
def resumed(size):
    """New processes, from the state after each step on two ranks."""
    scenarios = {
        (kind, step): (resume, kind, state)
        for kind in ("native", "python", "sampler")
        for step, (_, state) in enumerate(run(2)[kind][0], 1)
    }
    return Outcomes(size, scenarios, join_group)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", SIZES[1:])
def test_global_batches_do_not_depend_on_the_number_of_ranks(size, kind):
    assert global_batches(size, kind) == global_batches(1, kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", SIZES)
def test_every_sample_comes_once_an_epoch(size, kind):
    batches = global_batches(size, kind)
    first, second = indices(batches[:STEPS]), indices(batches[STEPS:])
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second


@pytest.mark.parametrize("kind", KINDS)
def test_all_ranks_have_one_state(kind):
    states = {tuple(state for _, state in rank) for rank in run(4)[kind]}
    assert len(states) == 1


@pytest.mark.parametrize("size", SIZES)
def test_accuracy_over_valid_rows_is_that_of_a_plain_loop(size):
    model = small_model()
    right = sum(model(image[None]).argmax() == index % 3 for image, index in numbered(COUNT))
    assert 0 < right < COUNT
    assert run(size)["accuracy"] == [[right, COUNT]] * size


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_set_smaller_than_the_number_of_ranks(count):
    ranks = run(4)["tiny", count]
    assert [(length, len(batches)) for length, batches in ranks] == [(1, 1)] * 4
    labels, valid = zip(*(batches[0] for _, batches in ranks), strict=True)
    assert flat(valid) == [True] * count + [False] * (4 - count)
    assert sorted(flat(labels)[:count]) == list(range(count))


@pytest.mark.parametrize("size", SIZES)
def test_a_loader_that_only_rank_zero_uses_sees_everything(size):
    assert run(size)["on_rank_zero_only"][0] == list(range(COUNT))


def test_a_peek_on_one_rank_does_not_part_the_ranks():
    assert joined(run(3)["after_a_peek_on_rank_zero"]) == global_batches(1, "native")[:STEPS]


def test_a_shuffled_loader_that_nobody_sharded_is_refused():
    assert run(1)["unsharded_shuffle"] == [""]
    assert all("distributed=False" in message for message in run(2)["unsharded_shuffle"])


def test_padding_is_mentioned_once():
    assert run(1)["padding_warnings"] == [[]]
    (message,) = flat(run(2)["padding_warnings"])
    assert "with_info" in message


@pytest.mark.parametrize("kind", ["native", "python", "sampler"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_new_processes_resume_after_any_step(size, kind):
    whole = global_batches(2, kind)
    for step in range(1, 2 * STEPS + 1):
        assert joined(resumed(size)[kind, step]) == whole[step:]
