"""Accelerate, with Stoker's loader beside torch's."""

import functools
import itertools
import os
from unittest import mock

import accelerate
import pytest
import torch
from accelerate.utils import DataLoaderConfiguration, set_seed
from launch import Outcomes, die_together, run_ranks
from torch.utils.data import BatchSampler, DistributedSampler
from training import (
    LOADERS,
    Noisy,
    Rotating,
    Stream,
    flat,
    indices,
    joined,
    loss_of,
    messages,
    numbered,
    refusal,
    rows,
    small_model,
    weights,
)

import stoker

TRAIN, STEPS = 53, 5


def accelerator_of(kind="stoker", accumulate=1, **settings):
    module = stoker.accelerate if kind == "stoker" else accelerate
    return module.Accelerator(
        cpu=True,
        gradient_accumulation_steps=accumulate,
        dataloader_config=DataLoaderConfiguration(**settings),
    )


def batch_size():
    return 12 // int(os.environ.get("WORLD_SIZE", 1))


def shuffled(dataset=None, **options):
    dataset = numbered(TRAIN, augment=True) if dataset is None else dataset
    return stoker.DataLoader(dataset, batch_size(), **({"shuffle": True, "seed": 7} | options))


# The Accelerator's settings, and the loader's.
ALIKE = {
    "plain": ({}, {}),
    "accumulation": ({"accumulate": 2}, {}),
    "drop_last": ({"accumulate": 3}, {"drop_last": True}),
    "split_batches": ({"split_batches": True, "accumulate": 2}, {"batch_size": 12}),
    "dispatch_batches": ({"dispatch_batches": True}, {}),
    "python dataset": ({"accumulate": 2}, {"dataset": Noisy(TRAIN), "num_workers": 1}),
    "iterable dataset": ({"accumulate": 2}, {"dataset": Stream(TRAIN), "shuffle": False}),
    "sampler": ({"accumulate": 2}, {"sampler": Rotating(TRAIN), "shuffle": False}),
    "batch sampler": (
        {"accumulate": 2},
        {"batch_sampler": BatchSampler(range(TRAIN), 4, False), "batch_size": 1, "shuffle": False},
    ),
}


def script(kind, settings, options):
    accelerator = accelerator_of(kind, **settings)
    defaults = {"dataset": numbered(TRAIN), "batch_size": batch_size(), "shuffle": True}
    loader, model = LOADERS[kind](**(defaults | options)), small_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    sized = not isinstance(loader.dataset, Stream)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, 2 * len(loader) if sized else 9)
    model, optimizer, prepared, schedule = accelerator.prepare(model, optimizer, loader, schedule)

    steps, gathered = [], []
    for _ in range(2):
        for batch in prepared:
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model, batch))
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            steps.append((accelerator.sync_gradients, schedule.get_last_lr(), str(batch[0].device)))
            gathered += accelerator.gather_for_metrics(batch[1]).tolist()
    sizes = [len(loader), len(prepared), prepared.total_dataset_length] if sized else []
    sizes += [prepared.total_batch_size] if sized and "dispatch_batches" not in settings else []
    return {"steps": steps, "sizes": sizes, "gathered": gathered}


def metric_rows(kind, count):
    accelerator = accelerator_of(kind)
    tensors, objects = [], []
    with messages() as texts:
        for _, labels in accelerator.prepare_data_loader(LOADERS[kind](numbered(count), 4)):
            tensors += accelerator.gather_for_metrics({"labels": labels})["labels"].tolist()
            objects += accelerator.gather_for_metrics(labels.tolist())
    return tensors, objects, texts


def sharded_by_the_user():
    accelerator, dataset = accelerator_of(), numbered(TRAIN)
    ranks = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
    sampler = DistributedSampler(dataset, ranks["world_size"], ranks["rank"])
    loaders = shuffled(**ranks), stoker.DataLoader(dataset, 4, sampler=sampler)
    return [
        [index for _, labels in loader for index in accelerator.gather_for_metrics(labels).tolist()]
        for loader in accelerator.prepare(*loaders)
    ]


def valid_steps(loader):
    for batch, info in loader.with_info():
        yield list(itertools.compress(rows(batch), info.valid))


def two_epochs():
    loader = accelerator_of().prepare(shuffled())
    return [*valid_steps(loader), *valid_steps(loader)]


def not_sharded():
    accelerator, original = accelerator_of(), stoker.DataLoader(numbered(TRAIN), 4)
    list(accelerator.prepare(original))
    prepared = accelerator.prepare(shuffled(distributed=False))
    return [sorted(indices(map(rows, loader))) for loader in (original, prepared)]


def uneven():
    loader = accelerator_of(even_batches=False).prepare(stoker.DataLoader(numbered(25), 4))
    return len(loader), list(map(rows, loader))


def unsplittable():
    loader = stoker.DataLoader(numbered(9), 5)
    return refusal(accelerator_of(split_batches=True).prepare, loader)


def devices(kind):
    accelerator = accelerator_of(kind)
    loaders = [LOADERS[kind](numbered(9), 4) for _ in range(2)]
    with mock.patch.object(type(accelerator), "device", torch.device("meta")):
        prepared = accelerator.prepare(*loaders, device_placement=[None, False])
    return [{str(x.device) for batch in each for x in batch} for each in (*prepared, *loaders)]


def left_early():
    """Each epoch trains on two batches, after a peek by one rank alone."""
    accelerator, seen = accelerator_of(), []
    model, loader = accelerator.prepare(small_model(), shuffled())
    for _ in range(2):
        if accelerator.num_processes > 1 and accelerator.is_main_process:
            next(iter(loader))
        for batch in itertools.islice(loader, 2):
            accelerator.backward(loss_of(model, batch))
            seen.append(rows(batch))
    return seen


def skipping():
    accelerator = accelerator_of()
    loader = accelerator.prepare(shuffled())
    rest = accelerator.skip_first_batches(loader, 3)
    return {
        "length": len(rest),
        "steps": [*valid_steps(rest), *valid_steps(loader)],
        "all": list(stoker.accelerate.skip_first_batches(loader, STEPS)),
        "function": len(list(accelerate.skip_first_batches(loader, 1))),
        "torch": [
            labels.tolist()
            for _, labels in accelerator.skip_first_batches(LOADERS["torch"](numbered(5), 2), 2)
        ],
    }


def data_seed(seed):
    set_seed(int(os.environ.get("RANK", 0)))
    loader = shuffled(seed=None)
    return accelerator_of(data_seed=seed).prepare(loader).state_dict()["seed"]


def freed(folder):
    accelerator = accelerator_of()
    prepared = accelerator.prepare(shuffled())
    same = accelerator.prepare(prepared) is prepared
    accelerator.save_state(folder / "before")
    accelerator.free_memory()
    accelerator.save_state(folder / "after")
    files = [list((folder / name).glob("dl_state*")) for name in ("before", "after")]
    return same, isinstance(prepared, torch.utils.data.DataLoader), list(map(len, files))


COUNTS = [1, 2, 9, 23, 24, 25]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @functools.cache
    def outcomes(size):
        scenarios = {function.__name__: (function,) for function in SIMPLE}
        scenarios |= {
            "data_seed": (data_seed, 9),
            "freed": (freed, tmp_path_factory.mktemp("freed")),
        }
        for kind in LOADERS:
            scenarios |= {(name, kind): (script, kind, *ALIKE[name]) for name in ALIKE}
            scenarios |= {(count, kind): (metric_rows, kind, count) for count in COUNTS}
            scenarios["devices", kind] = (devices, kind)
        return Outcomes(size, scenarios)

    return outcomes


SIMPLE = [sharded_by_the_user, two_epochs, not_sharded, uneven, unsplittable, left_early, skipping]
sizes = pytest.mark.parametrize("size", [None, 2, 3])


@sizes
@pytest.mark.parametrize("name", ALIKE)
def test_a_script_does_what_it_does_with_torchs_loader(run, size, name):
    for ours, theirs in zip(run(size)[name, "stoker"], run(size)[name, "torch"], strict=True):
        assert ours["steps"] == theirs["steps"] != []
        assert ours["sizes"] == theirs["sizes"]
        assert len(ours["gathered"]) == len(theirs["gathered"])
        if not ALIKE[name][1].get("shuffle", True):
            assert ours["gathered"] == theirs["gathered"]
        elif name != "drop_last":
            assert sorted(ours["gathered"]) == sorted([*range(TRAIN)] * 2)


@sizes
@pytest.mark.parametrize("count", COUNTS)
def test_gather_for_metrics_gives_each_sample_once(run, size, count):
    exact = list(range(count))
    assert run(size)[count, "stoker"] == [(exact, exact, [])] * (size or 1)
    assert run(size)[count, "torch"][0][0] == exact


@sizes
def test_the_batches_are_those_of_a_plain_loop(run, size):
    loader = shuffled()
    assert joined(run(size)["two_epochs"]) == [rows(batch) for _ in range(2) for batch in loader]


@sizes
def test_nothing_is_sharded_twice(run, size):
    for gathered in run(size)["sharded_by_the_user"][0]:
        assert sorted(gathered) == list(range(TRAIN))


def test_the_original_and_a_loader_that_declines_stay_whole(run):
    assert run(2)["not_sharded"] == [[list(range(TRAIN))] * 2] * 2


@sizes
def test_uneven_batches_are_not_padded(run, size):
    ranks = run(size)["uneven"]
    assert all(length == len(batches) for length, batches in ranks)
    assert sorted(flat(indices(batches) for _, batches in ranks)) == list(range(25))


def test_a_batch_size_that_cannot_be_split_is_refused(run):
    assert "multiple of the 2 ranks" in run(2)["unsplittable"][0]


@sizes
def test_batches_go_to_the_accelerators_device(run, size):
    expected = [{"meta"}, {"cpu"}, {"cpu"}, {"cpu"}]
    assert run(size)["devices", "stoker"][0] == run(size)["devices", "torch"][0] == expected


@sizes
def test_a_pass_that_trained_counts_though_it_was_left_early(run, size):
    whole = joined(run(size)["two_epochs"])
    assert joined(run(size)["left_early"]) == whole[:2] + whole[STEPS : STEPS + 2]


@sizes
def test_skip_first_batches(run, size):
    ranks = run(size)["skipping"]
    assert joined([rank["steps"] for rank in ranks]) == joined(run(size)["two_epochs"])[3:]
    assert (ranks[0]["length"], ranks[0]["all"], ranks[0]["torch"]) == (2, [], [[4]])
    assert ranks[0]["function"] == STEPS - 1


def test_data_seed_seeds_a_loader_that_has_no_seed(run):
    assert run(2)["data_seed"] == [9, 9]


def test_preparing_twice_and_freeing(run):
    assert run(None)["freed"] == [(True, True, [1, 0])]


# Resuming


def train(folder, name, start=0, skip=False, die_at=None):
    """Three epochs with dropout, as scripts write them. A run from the start saves at each step."""
    accelerator = accelerator_of(accumulate=2)
    model = small_model(dropout=0.5)
    set_seed(start + accelerator.process_index)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, 20)
    options = {"dataset": Noisy(TRAIN)} if name == "python" else {}
    options |= {"sampler": Rotating(TRAIN), "shuffle": False} if name == "sampler" else {}
    model, optimizer, schedule, loader, validation = accelerator.prepare(
        model, optimizer, schedule, shuffled(**options), stoker.DataLoader(numbered(40), 2)
    )
    if start:
        accelerator.load_state(folder / name / str(start))

    step, seen, evaluated = start, [], []
    for epoch in range(start // STEPS, 3):
        resuming = skip and epoch == start // STEPS
        active = accelerator.skip_first_batches(loader, start % STEPS) if resuming else loader
        for batch, info in active.with_info():
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model, batch))
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            step += 1
            seen.append(list(itertools.compress(rows(batch), info.valid)))
            evaluated.append(next(iter(validation))[1].tolist())
            if not start and accelerator.sync_gradients:
                accelerator.save_state(folder / name / str(step))
            if step == die_at:
                die_together()
    accelerator.wait_for_everyone()
    return {"seen": seen, "evaluated": evaluated, "weights": weights(model)}


NAMES, SAVED = ["native", "python", "sampler"], [2, 4, 5, 7, 9, 10]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    @functools.cache
    def whole(size):
        folder = tmp_path_factory.mktemp("states")
        return folder, Outcomes(size, {name: (train, folder, name) for name in NAMES})

    @functools.cache
    def both(size, new_size):
        folder, first = whole(size)
        cases = itertools.product(NAMES if size == new_size else ["native"], SAVED, [False, True])
        return first, Outcomes(new_size, {case: (train, folder, *case) for case in cases})

    return both


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("skip", [False, True])
def test_load_state_goes_on_exactly_with_or_without_skipping(resumed, size, name, skip):
    first, second = resumed(size, size)
    for step in SAVED:
        for whole, rest in zip(first[name], second[name, step, skip], strict=True):
            assert rest["seen"] == whole["seen"][step:], step
            assert rest["evaluated"] == whole["evaluated"][step:], step
            assert rest["weights"] == whole["weights"], step


def test_a_run_resumes_on_another_number_of_ranks(resumed):
    first, second = resumed(2, 3)
    whole = joined([rank["seen"] for rank in first["native"]])
    for step, skip in itertools.product(SAVED, [False, True]):
        assert joined([rank["seen"] for rank in second["native", step, skip]]) == whole[step:]


def test_a_killed_run_ends_with_the_uninterrupted_runs_weights(resumed, tmp_path):
    run_ranks(2, train, tmp_path, "native", 0, False, 8, killed=True)
    rest = run_ranks(2, train, tmp_path, "native", 7)
    whole = resumed(2, 2)[0]["native"]
    assert [rank["weights"] for rank in rest] == [rank["weights"] for rank in whole]
