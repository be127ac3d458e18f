"""stoker.ddp.MicroBatches trains the same bits on any number of ranks."""

import collections
import copy
import dataclasses
import functools
import json
import random
import subprocess
import types
import weakref

import micro_jobs as jobs
import numpy as np
import pytest
import recorded_jobs
import torch
from launch import TIMEOUT, Outcomes, run_ranks
from micro_jobs import SAMPLES, SIZE, STEPS
from torch import nn
from torch.nn.functional import cross_entropy
from watched import STOKER

import stoker
from stoker._job.micro_batches.generators import Generators

MicroBatches = stoker.ddp.MicroBatches
RANKS = (1, 2, 3, 4, 6)
TRAININGS = {
    "resnet": ("resnet",),
    "transformer": ("transformer",),
    "scaled": ("transformer", True),
    "oddities": ("oddities",),
}


def test_every_number_of_ranks_gives_the_same_bits(tmp_path):
    """One test, so that each set of ranks starts once however tests are shared out."""
    common = {name: (jobs.train, *arguments) for name, arguments in TRAININGS.items()}
    common |= {"buckets": (jobs.in_small_buckets, "resnet"), "by hand": (jobs.sliced_by_hand,)}
    others = {"rows": (jobs.rows_seen,), "bytes": (jobs.bytes_sent,)}
    others["evaluated"] = (jobs.rows_evaluated,)
    run_ranks(4, jobs.killed, TRAININGS, tmp_path, killed=True)
    resumes = {
        f"resumed {name}": (jobs.resumed, a, tmp_path / name) for name, a in TRAININGS.items()
    }
    more = {
        None: {"one step": (jobs.one_step,)},
        2: resumes | {"refusals": (jobs.refusals,)},
        3: {"subgroup": (jobs.in_a_subgroup,), "gather": (jobs.gathered_as_on_a_device, "resnet")},
        # The last rank has nothing to do in its first step, and its scaler must step all the same.
        6: {"resumed scaled": resumes["resumed scaled"]},
    }
    runs = {n: Outcomes(n, common | others | more.get(n, {}), jobs.join) for n in (None, *RANKS)}
    alone = runs[None]

    for name in common:
        for ranks in RANKS:
            assert runs[ranks][name] == alone[name] * ranks, (name, ranks)
    assert alone["buckets"] == alone["resnet"] == runs[3]["gather"][:1]
    assert {"1.running_var", "4.downsample.1.num_batches_tracked", "state.0.momentum_buffer"} < set(
        alone["resnet"][0]
    )
    # It has doubled twice, and a step that overflowed has halved it.
    assert alone["scaled"][0]["scale"] == 2**17
    for name in TRAININGS:
        assert runs[2][f"resumed {name}"] == alone[name] * 2, name
    assert runs[6]["resumed scaled"] == alone["scaled"] * 6
    assert runs[3]["subgroup"] == [None, *alone["one step"] * 2]

    [rows] = alone["rows"]
    assert sorted(number for _, numbers, _ in rows for number in numbers) == sorted(
        [*range(SAMPLES)] * 2
    )
    assert len({draw for _, _, draws in rows for draw in draws}) == 3 * len(rows)
    for ranks in RANKS:
        assert sorted(one for own in runs[ranks]["rows"] for one in own) == sorted(rows), ranks
        assert sum(runs[ranks]["evaluated"]) == 6

    moved = {ranks: round(max(runs[ranks]["bytes"]), 1) for ranks in RANKS}
    assert moved == {1: 1, 2: 1.5, 3: 1, 4: 1.5, 6: 1}

    first, second = runs[2]["refusals"]
    for name, words in {
        "ranks": "a number of ranks that divides 3: 1 or 3. Or, on 2 ranks, the micro-batch size",
        "size": "the micro-batch size can be 1, 2, 3, 4, 6, 8, 12 or 24",
        "whole": "distributed=True",
        "torch": "Use stoker.DataLoader with the same arguments",
        "torch, moved": "Use stoker.DataLoader with the same arguments",
        "left": "Rank 1 left the loop over micro-batches early, and rank 0 finished it",
        "sampler": "samples of its own choice",
        "padding": "A row of batch[1] is float32[3] on rank 0 and float32[4] on rank 1",
        "models": "Ranks 0 and 1 differ in the shapes",
        "buffer": "other values in the buffer latest",
        "ddp": "which MicroBatches replaces",
    }.items():
        assert words in first[name] and words in second[name], name


def test_diff_compares_across_numbers_of_ranks(tmp_path):
    def record(name, ranks, **options):
        arguments = tmp_path / name, {}, jobs.recorded, options
        run_ranks(ranks, recorded_jobs.run, *arguments, killed="dies" in options)

    def diff(a, b):
        command = [STOKER, "diff", tmp_path / a, tmp_path / b, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=TIMEOUT).stdout)

    record("one", None)
    record("three", 3)
    report = diff("three", "one")
    assert (report["identical"], report["equal_steps"]) == (True, STEPS), report
    assert (report["ranks_a"], report["ranks_b"], len(report["not_compared"])) == ([3], [1], 1)
    assert report["weights_sha256"] == diff("one", "one")["weights_sha256"] is not None

    record("restarted", 4, save=tmp_path / "saved", dies=True)
    record("restarted", 2, load=tmp_path / "saved")
    report = diff("three", "restarted")
    assert (report["identical"], report["equal_steps"], report["ranks_b"]) == (True, STEPS, [4, 2])

    record("changed", 2, changed=40)
    report = diff("three", "changed")
    assert (report["kind"], "sample 40 " in report["cause"]) == ("sample", True), report
    record("larger", None, size=8)
    assert diff("three", "larger")["kind"] == "micro_batches"
    for outside, words in {"mixing": "into the loop", "parameter": "nn.ModuleList"}.items():
        record(f"{outside}-1", None, outside=outside)
        record(f"{outside}-2", 2, outside=outside)
        report = diff(f"{outside}-1", f"{outside}-2")
        assert (report["step"], report["kind"], words in report["fix"]) == (0, "ranks", True), (
            report
        )


@pytest.mark.parametrize("kind", jobs.MODELS)
def test_the_gradients_are_those_of_plain_accumulation(kind):
    torch.manual_seed(0)
    model = jobs.MODELS[kind]()
    micro_batches = MicroBatches(model, SIZE)
    for batch in jobs.loader_of(jobs.Data(kind)):
        model.zero_grad()
        plain, start, parts = copy.deepcopy(model), copy.deepcopy(model.state_dict()), []
        for rows, labels in micro_batches(batch):
            parts.append((rows, labels, stoker.rng_state()))
            cross_entropy(model(rows), labels).backward()
        assert torch.cat([rows for rows, _, _ in parts]).equal(batch[0])

        ends = []
        for twin in getattr(plain, "twins", ()):  # to which autograd would give one tensor
            twin.grad = torch.zeros_like(twin)
        for rows, labels, generators in parts:
            plain.load_state_dict(start)
            stoker.set_rng_state(generators)
            share = len(labels) / len(batch[1])
            (cross_entropy(plain(rows), labels) * share).backward()
            ends.append({name: buffer * share for name, buffer in plain.named_buffers()})
        for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
            bounds = {"rtol": 0.03, "atol": 0.01} if ours.element_size() == 2 else {}
            torch.testing.assert_close(ours.grad, theirs.grad, **bounds)
            assert ours.grad is None or ours.grad.stride() == ours.stride()
        for name, buffer in model.named_buffers():
            torch.testing.assert_close(buffer, sum(end[name] for end in ends), check_dtype=False)
    assert [len(labels) for _, labels, _ in parts] == [4] * 4 + (
        [4, 1] if kind == "transformer" else [5]
    )


def run(micro_batches, model, batch):
    for rows in micro_batches(batch):
        model(rows).sum().backward()


def test_gradients_add_up_over_batches_and_the_generators_stay():
    model, batch = nn.Linear(3, 1), torch.ones(8, 3)
    micro_batches, before = MicroBatches(model, 2), stoker.rng_state()
    for _ in range(3):
        run(micro_batches, nn.Sequential(model, nn.Dropout(0)), batch)
    assert model.weight.grad.tolist() == [[6, 6, 6]]
    draws = torch.rand(()), random.random(), np.random.rand()
    for _ in micro_batches(batch):
        (model.bias * torch.rand(()) * random.random() * np.random.rand()).backward()
    after = torch.rand(()), random.random(), np.random.rand()
    stoker.set_rng_state(before)
    assert [(torch.rand(()), random.random(), np.random.rand()) for _ in range(2)] == [draws, after]


@pytest.mark.parametrize("count", [1, 7, 64, 100])
def test_memory_grows_with_the_logarithm_of_the_count(count):
    model, storages, most = nn.Linear(3, 1, bias=False), [], 0
    for rows in MicroBatches(model, 1)(torch.ones(count, 3)):
        model(rows).sum().backward()
        storages.append(weakref.ref(model.weight.grad.untyped_storage()))
        most = max(most, sum(storage() is not None for storage in storages))
    assert 1 <= most <= count.bit_length()


@torch.no_grad()
def first_draws(micro_batches, batch):
    return [torch.rand(()).item() for _ in micro_batches(batch)]


def test_a_batch_is_known_by_its_tensors_and_gets_new_numbers_when_it_comes_again():
    micro_batches = MicroBatches(nn.Linear(1, 1), SIZE)
    loader = functools.partial(jobs.loader_of, jobs.Data("transformer"))
    wanted = [first_draws(micro_batches, batch) for batch in loader()]
    assert [first_draws(micro_batches, [x + 0, y + 0]) for x, y in loader()] == wanted
    batches = list(loader())
    assert [first_draws(micro_batches, batch) for batch in batches[::-1]] == wanted[::-1]
    assert set(first_draws(micro_batches, batches[0])).isdisjoint(wanted[0])
    assert first_draws(micro_batches, next(iter(loader(seed=4)))) != wanted[0]

    ahead = iter(loader())
    (tokens, labels), _ = next(ahead), next(ahead)
    with pytest.raises(stoker.UsageError, match="its place in the run is unknown"):
        micro_batches([tokens + 0, labels + 0])


def moved(batch):
    return [column + 0 for column in batch]


def test_converted_batches_that_outlive_their_pass_are_refused():
    micro_batches = MicroBatches(nn.Linear(1, 1), SIZE)
    kept = [moved(batch) for batch in jobs.loader_of(jobs.Data("transformer"))]
    with pytest.raises(stoker.UsageError, match="pass that has ended"):
        micro_batches(kept[0])


def test_an_evaluation_does_not_stand_in_the_way_of_converted_or_other_batches():
    micro_batches = MicroBatches(nn.Linear(1, 1).eval(), SIZE)
    loader = functools.partial(jobs.loader_of, jobs.Data("transformer"))
    with torch.no_grad():
        list(loader())
    assert len(first_draws(micro_batches, torch.ones(jobs.GLOBAL, 1))) == 12

    def twice(batch):
        return [torch.rand(()).item() for _ in range(2) for _ in micro_batches(batch)]

    wanted, checks = [twice(batch) for batch in loader()], iter(loader(seed=9))
    for batch, draws in zip(loader(), wanted, strict=True):
        with torch.no_grad():
            next(checks)
        assert twice(moved(batch)) == draws


def test_converted_batches_of_two_loaders_are_told_apart_by_their_rows_or_refused():
    micro_batches = MicroBatches(nn.Linear(1, 1), SIZE)
    loader = functools.partial(jobs.loader_of, jobs.Data("transformer"))

    def draws(convert, size):
        steps = zip(loader(), loader(size, seed=9), strict=False)
        return [first_draws(micro_batches, convert(batch)) for step in steps for batch in step]

    assert draws(moved, 8) == draws(list, 8)
    with pytest.raises(stoker.UsageError, match="Several loaders"):
        draws(moved, jobs.GLOBAL)


@pytest.mark.parametrize("way", ["fused", "data"])
def test_a_change_that_leaves_a_parameters_version_is_refused(way):
    model = nn.Linear(3, 1)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with pytest.raises(stoker.UsageError, match="weight was changed within the loop"):
        for rows in MicroBatches(model, 2)(torch.ones(4, 3)):
            model(rows).sum().backward()
            optimizer.step() if way == "fused" else model.weight.data[0, 1].mul_(0.99)


def test_a_later_step_may_pass_over_all_its_micro_batches():
    model, batch = nn.Linear(3, 1), torch.ones(4, 3)
    run(micro_batches := MicroBatches(model, 2), model, batch)
    model.zero_grad()
    assert len(list(micro_batches(batch))) == 2
    assert model.weight.grad is None


def test_other_batches_are_counted_and_the_count_resumes():
    model, batch = nn.Linear(1, 1), torch.ones(8, 1)
    first, second = MicroBatches(model, 4), MicroBatches(model, 4)
    earlier = first_draws(first, batch)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert earlier != first_draws(first, batch[:7]) == first_draws(second, batch[:7])
    with pytest.raises(stoker.UsageError, match="not a state from MicroBatches"):
        second.load_state_dict(model.state_dict())


@dataclasses.dataclass(frozen=True)
class Pair:
    left: object
    right: object


Named = collections.namedtuple("Named", "left right")
NUMBERS = torch.arange(4)


@pytest.mark.parametrize(
    ("rows", "form"),
    [
        (4, lambda part: Pair(NUMBERS[part], Named(NUMBERS[part].numpy(), "constant"))),
        (4, lambda part: collections.UserDict(x=NUMBERS[part], path=list("abcd")[part], n=None)),
        (4, lambda part: types.MappingProxyType({"views": [NUMBERS[part]] * 4})),
        (2, lambda part: [NUMBERS[:2][part], tuple("ab")[part]]),
        (2, lambda part: [(torch.ones(3), 1), (torch.ones(5), 2)][part]),
        (2, lambda part: ((torch.ones(3, 2), torch.ones(3, 4))[part], ({"a": 1}, {"a": 2})[part])),
    ],
)
def test_a_micro_batch_has_the_form_of_its_batch(rows, form):
    micro_batches = MicroBatches(nn.Linear(1, 1).eval(), 1)
    [batch] = stoker.DataLoader(range(rows), rows, collate_fn=lambda _: form(slice(None)))
    parts = list(micro_batches(batch))
    assert repr(parts) == repr([form(slice(row, row + 1)) for row in range(rows)])


def test_a_loop_that_is_left_changes_nothing():
    model, batch = nn.Sequential(nn.BatchNorm1d(6), jobs.Queue()), torch.randn(8, 6)
    micro_batches, start = MicroBatches(model, 2), copy.deepcopy(model.state_dict())
    model[1].bias.grad, generator = torch.ones(5), torch.get_rng_state()
    for rows in micro_batches(batch):
        model(rows).sum().backward()
        break
    assert model[1].weight.grad is None and model[1].bias.grad.equal(torch.ones(5))
    torch.testing.assert_close(model.state_dict(), start, rtol=0, atol=0)
    assert torch.get_rng_state().equal(generator)
    with pytest.warns(UserWarning, match="did not run to its end"):
        micro_batches(batch)


@pytest.mark.parametrize(
    ("model", "size", "batch", "words"),
    [
        (nn.Linear(6, 1), 0, None, "size must be at least 1"),
        ([nn.Linear(6, 1)], 2, None, "ModuleList"),
        (nn.ReLU(), 2, None, "no parameter"),
        (nn.SyncBatchNorm(6), 2, None, "plain BatchNorm"),
        (nn.LazyLinear(1), 2, None, "no values yet"),
        (nn.Linear(6, 1), 3, torch.ones(4, 6), "can be 1, 2 or 4"),
        (nn.Linear(6, 1), 2, torch.ones(0, 6), "no row"),
        (nn.Linear(6, 1), 2, "text", "cannot be counted"),
        (nn.Linear(6, 1), 2, [torch.ones(4, 6), torch.ones(3)], r"batch\[1\] has 3 rows"),
        (nn.Linear(6, 1), 2, [torch.ones(4, 6), object()], r"batch\[1\] is a object"),
        (nn.Embedding(3, 2, sparse=True), 2, torch.ones(4).long(), "sparse=False"),
        (nn.Embedding(3, 2, max_norm=0.1), 2, torch.ones(4).long(), "weight was changed within"),
        (jobs.Queue(), 2, torch.arange(24.0).view(4, 6), "other values in the buffer latest"),
    ],
)
def test_what_cannot_repeat_is_refused(model, size, batch, words):
    with pytest.raises(stoker.UsageError, match=words):
        run(MicroBatches(model, size), model, batch)


def test_backward_after_the_loop_is_refused():
    with pytest.raises(stoker.UsageError, match=r"Call backward\(\) within the loop"):
        list(MicroBatches(nn.Linear(1, 1), 2)(torch.ones(4, 1)))


def test_a_devices_generator_is_seeded_and_put_back(monkeypatch):
    """Each rank has another card, and the seed must not follow its number."""
    calls = []
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: f"state of {device}")
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *given: calls.append(given))
    monkeypatch.setattr(
        torch.cuda, "device", lambda device: calls.append(device) or torch.no_grad()
    )
    monkeypatch.setattr(torch.cuda, "manual_seed", calls.append)
    cards = torch.device("cuda", 0), torch.device("cuda", 5)
    for card, key in zip((*cards, cards[0]), (7, 7, 8), strict=True):
        generators = Generators([card])
        generators.seed(key)
        generators.restore()
    assert calls[0::3] == [*cards, cards[0]]
    assert calls[1] == calls[4] != calls[7]
    assert calls[5] == ("state of cuda:5", cards[1])


def test_the_random_numbers_and_the_order_of_additions_never_change():
    """Models are rebuilt years later."""
    model = nn.Linear(1, 1, bias=False)
    micro_batches, draws = MicroBatches(model, 1), []
    values = torch.tensor([1e8, 1, -1e8, 1, 3, 1e-3, 7]).view(7, 1)
    for rows in micro_batches(next(iter(stoker.DataLoader(values, 7, seed=1)))):
        model(rows).backward()
        draws.append(
            (torch.randint(1000, ()).item(), random.getrandbits(9), np.random.randint(1000))
        )
    a, b, c, d, e, f, g = values
    assert model.weight.grad.item() == ((((a + b) + (c + d)) + ((e + f) + g)) / 7).item()
    assert draws[::6] == [(87, 113, 704), (223, 80, 964)]
