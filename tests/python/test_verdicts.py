"""`stoker diff` gives no false verdict, and each fix that it prints makes its job repeat."""

import weakref
from functools import partial

import pytest
import torch
import verdict_jobs as jobs
from launch import run_ranks
from test_diff import EPOCH, check, check_identical, diff, record, unrecorded  # noqa: F401
from torch.utils._python_dispatch import TorchDispatchMode

import stoker
from stoker._job.ledger import device, values


@pytest.fixture
def run(record):  # noqa: F811
    return record


def test_an_average_of_the_weights_is_compared(run, tmp_path):
    first = run(jobs.averaged)
    report = check(first, run(jobs.averaged, decay=0.8), 2, "weights", "untrained", "same settings")
    assert report["tensor"] == "AveragedModel.module.0.weight"
    report = check_identical(first, run(jobs.averaged))
    assert (report["weights_sha256"], report["untrained_sha256"]["AveragedModel"]) == first.result
    assert len(report["not_compared"]) == 1

    inside = partial(run, jobs.averaged, inside=True)
    report = check(inside(), inside(decay=0.8), 2, "weights", "untrained")
    assert report["tensor"] == "average.module.0.weight"

    saving = partial(run, jobs.averaged, path=tmp_path / "checkpoint")
    whole = saving(mode="save")
    check(whole, saving(mode="resume", keeps=False), 8, "weights", "untrained", "load it")
    check_identical(whole, saving(mode="resume"))


@pytest.mark.parametrize("scripted", [False, True])
def test_another_teacher_is_no_kernels_fault(run, scripted):
    taught = partial(run, jobs.taught, scripted=scripted)
    report = check(first := taught(), taught(seed=1), 0, "weights", "untrained", "after seeding")
    assert report["tensor"].endswith(".weight")
    check_identical(first, taught())


def test_a_module_that_is_made_after_the_last_step_is_compared_or_named(run):
    shrunk = partial(run, jobs.shrunk_at_the_end)
    first = shrunk(factor=0.5)
    assert check(first, shrunk(factor=0.6), 7, "weights", "untrained")["tensor"] == "Sequential"
    assert check_identical(first, first)["untrained_sha256"] == {"Sequential": first.result}
    report = check_identical(first, shrunk())
    assert "Sequential, which only A recorded" in report["not_compared"][0]


@pytest.mark.parametrize("late", [False, True])
def test_extra_state_is_named_as_not_compared(run, late):
    first = run(jobs.shadowed, late=late)
    assert "what Shadow adds to state_dict()" in check_identical(first, first)["not_compared"][0]


def test_weights_that_change_between_steps_are_a_suspect(run):
    report = check(
        run(jobs.clamped, limit=9), run(jobs.clamped, limit=0.1), 1, "gradient", "kernel"
    )
    assert "same weights" not in report["cause"]
    assert report["alternatives"][0]["kind"] == "between_steps"
    assert not report["final_weights_equal"]


def test_torch_func_is_recorded(run):
    job = jobs.per_sample_gradients
    first = run(job)
    assert check_identical(first, run(job), EPOCH)["weights_sha256"] == unrecorded(job)
    check(first, run(job, scale=2), 0, "gradient", "kernel")


def draws(a, b, fix):
    report = diff(a, b)
    assert (report["kind"], fix in report["fix"]) == ("rng", True), report
    return tuple(report["draws"].values())


@pytest.mark.parametrize("options", [{}, {"reentrant": True, "accumulate": 2}], ids=str)
def test_draws_in_the_backward_pass(run, options):
    job = partial(run, jobs.checkpointed, **options)
    plain = job()
    found = draws(plain, job(preserves=False), "preserve_rng_state=True")
    assert found == ("torch", "backward", "B", 0)
    assert diff(plain, job(preserves=True))["identical"]


def test_draws_in_the_forward_pass_and_in_the_loop(run):
    quiet = run(jobs.logging)
    # Both runs draw in the forward pass, so the ledgers cannot tell which draws more.
    for where, who in {"forward": None, "loop": "A"}.items():
        found = draws(run(jobs.logging, where=where), quiet, "a generator of its own")
        assert found == ("random", where, who, 2)
        check_identical(run(jobs.logging, where=where, own=True), quiet)


def test_draws_in_evaluation(run):
    without = run(jobs.sampling, evaluates=False)
    assert draws(without, run(jobs.sampling), "set_rng_state") == ("torch", "evaluation", "B", 1)
    check_identical(without, run(jobs.sampling, cured=True))


def test_draws_in_loading(run):
    job = partial(run, jobs.with_workers)
    found = draws(job(persistent=False), job(persistent=True), "stoker.DataLoader(seed=...)")
    assert found == ("torch", "loading", "A", EPOCH)
    check_identical(*(job(persistent=one, kind=stoker.DataLoader) for one in (False, True)))


def test_only_the_batches_real_sizes_prove_another_batch_size(run):
    plain = run(jobs.cut)
    report = check(plain, run(jobs.cut, size=4), 0, "batch", "batch_form", "batch_size", True)
    assert "8 rows in A and 4 in B" in report["cause"]
    check_identical(plain, run(jobs.cut, hidden=True))
    report = check(plain, run(jobs.cut, hidden=True, count=30), 3, "batch", "batch_form")
    assert "8 rows in A and 6 in B: the datasets' sizes" in report["cause"]


def test_under_transformers_trainer(tmp_path):
    def resuming(name, **options):
        path = tmp_path / f"{name}-output" / "checkpoint-5"
        return {name: options, f"{name}-resumed": options | {"resume": path}}

    runs = resuming("plain") | resuming("noisy", noisy=True)
    runs |= {"unskipped": runs["plain-resumed"] | {"skips": False}}
    runs |= resuming("cured", noisy=True, cured=True)
    runs |= {"evaluates": {"evaluates": True}, "shielded": {"evaluates": True, "cured": True}}
    runs |= {"recomputes": {"preserves": False}, "preserves": {"preserves": True}}
    runs |= {"slow": {"decay": 0.9}, "fast": {"decay": 0.5}}
    run_ranks(None, jobs.record_trainers, tmp_path, runs)
    at = tmp_path.joinpath

    report = check_identical(at("plain"), at("plain-resumed"), steps=3)
    assert not [fact for fact in report["setup"] if fact["key"].startswith("loader")]
    check(at("plain"), at("unskipped"), 5, "batch", "order", "ignore_data_skip=False")
    report = check(at("noisy"), at("noisy-resumed"), 5, "batch", "rng", "get_train_dataloader()")
    assert "same samples were augmented with other random numbers" in report["cause"]
    check_identical(at("cured"), at("cured-resumed"), steps=3)

    assert draws(at("plain"), at("evaluates"), "set_rng_state") == ("torch", "evaluation", "B", 2)
    check_identical(at("plain"), at("shielded"))
    assert draws(at("recomputes"), at("plain"), "preserve_rng_state") == (
        "torch",
        "backward",
        "A",
        0,
    )
    check_identical(at("plain"), at("preserves"))
    check(at("slow"), at("fast"), 1, "weights", "untrained")


@pytest.mark.parametrize(
    ("whole_step", "steps", "kind"), [(False, 4, None), (True, 2, "incomplete")]
)
def test_no_event_is_touched_while_a_graph_is_captured(run, whole_step, steps, kind):
    captured = run(jobs.captured, ranks=1, whole_step=whole_step)
    assert captured.result == ([], True)
    report = diff(captured, captured)
    assert (report["equal_steps"], report["kind"]) == (steps, kind)
    assert not whole_step or "CUDA graph" in report["cause"]


def test_only_cuda_copies_from_a_temporary_without_waiting():
    class Copies(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is torch.ops.aten._to_copy.default and "device" in kwargs:
                waits.append(not kwargs.get("non_blocking"))
            return operator(*args, **(kwargs or {}))

    waits = []
    with Copies():
        device._layout.__wrapped__((3, 5000), torch.device("meta"))
    assert waits == [True]


def test_a_download_keeps_its_source():
    numbers = torch.arange(3, device="meta")
    numbers.to = lambda *_, **__: torch.arange(3)
    download, source = values._Download(numbers), weakref.ref(numbers)
    del numbers
    assert source() is not None
    assert download.result() == [0, 1, 2]
