"""Real jobs that diverge: `stoker diff` names the step and the cause, and its fix works."""

import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
import recorded_jobs as jobs
import torch
from launch import SERVER, run_ranks

import stoker
from stoker._job import ledger

STOKER = Path(stoker._core.__file__).parent / "bin" / "stoker"
EPOCH = jobs.STEPS_AN_EPOCH


class Run(NamedTuple):
    folder: Path
    result: object


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("ledgers"), itertools.count()

    def run(job, ranks=None, killed=False, settings=None, into=None, **options):
        folder = into or root / str(next(numbers))
        results = run_ranks(ranks, jobs.run, folder, settings or {}, job, options, killed=killed)
        return Run(folder, results and results[0])

    return run


@pytest.fixture(scope="module")
def base(record):
    return record(jobs.plain)


def unrecorded(job, ranks=None, **options):
    return run_ranks(ranks, jobs.run, None, {}, job, options)[0]


def diff(a, b):
    folders = [getattr(run, "folder", run) for run in (a, b)]
    done = subprocess.run([STOKER, "diff", *folders, "--json"], stdout=subprocess.PIPE, timeout=240)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["identical"] else 1)
    return report


def check(a, b, step, first, kind, fix="", certain=False):
    report = diff(a, b)
    assert (report["step"], report["first"], report["kind"]) == (step, first, kind), report
    assert fix in report["fix"]
    assert report["certain"] == certain
    return report


def check_identical(a, b, steps=2 * EPOCH):
    report = diff(a, b)
    assert (report["identical"], report["equal_steps"]) == (True, steps), report
    return report


def test_the_control_is_identical_and_recording_changes_nothing(record, base):
    report = check_identical(base, record(jobs.plain, num_workers=2))
    assert report["weights_sha256"] == base.result == unrecorded(jobs.plain)
    assert [report[key] for key in ("step", "first", "tensor", "cause", "fix")] == [None] * 5
    assert "loader0.num_workers" in [fact["key"] for fact in report["setup"]]


def test_initial_weights_and_settings(record, base):
    report = check(base, record(jobs.plain, seed=1), 0, "init", "initial_weights", "one seed")
    assert report["tensor"] == "0.weight"
    report = check(base, record(jobs.plain, lr=0.2), 0, "weights", "settings", certain=True)
    assert "optimizer0.lr is 0.1 in A and 0.2 in B" in report["cause"]


def test_a_generator_outside_the_seeds(record):
    run = partial(record, jobs.own_generator)
    check(run(), run(), 0, "batch", "generator", "default_rng(0)")
    check_identical(run(seed=0), run(seed=0))


def test_sample_order(record):
    run = partial(record, jobs.own_shuffle)
    check(first := run(seed=1), run(seed=2), 0, "batch", "order", "seed the sampler's own")
    check_identical(first, run(seed=1))


def test_the_number_of_workers(record):
    run = partial(record, jobs.worker_noise)
    check(one := run(workers=1), run(workers=2), 1, "batch", "workers", "num_workers=1")
    check_identical(one, run(workers=1))
    check_identical(*(run(workers=count, loader=stoker.DataLoader) for count in (1, 2)))


@pytest.mark.parametrize("loader", [torch.utils.data.DataLoader, stoker.DataLoader])
def test_one_changed_sample(record, loader):
    run = partial(record, jobs.plain, loader=loader, num_workers=1)
    a, b = run(), run(changed=19)
    report = diff(a, b)
    assert (report["kind"], report["tensor"], report["certain"]) == ("sample", "batch[0]", True)
    assert "sample 19 " in report["cause"]
    assert report["step"] < EPOCH


def test_evaluation_that_draws_from_the_global_generator(record):
    run = partial(record, jobs.validated)
    without = run(evaluate=False)
    report = check(without, run(), EPOCH, "rng", "rng", "generator=torch.Generator()")
    assert report["tensor"] == "torch"
    check_identical(without, run(own_generator=True))


def test_a_kernel_with_atomics(record):
    first = record(jobs.atomics)
    others = (record(jobs.atomics) for _ in range(8))
    other = next((run for run in others if run.result != first.result), None)
    if other is None:
        pytest.skip("the threads never raced")
    report = diff(first, other)
    assert (report["first"], report["tensor"], report["kind"]) == ("gradient", "rows", "kernel")
    assert "stoker.deterministic" in report["fix"]
    assert not report["certain"]
    check_identical(*(record(jobs.atomics, cured=True) for _ in range(2)), steps=3 * EPOCH)


def test_the_thread_count(record):
    one, two = (record(jobs.threads, count=count) for count in (1, 2))
    if one.result == two.result:
        pytest.skip("this CPU's kernels do not depend on the threads")
    check(two, one, 0, "gradient", "threads", "torch.set_num_threads(2)")
    check_identical(two, record(jobs.threads, count=2))


def test_an_incomplete_checkpoint(record, tmp_path):
    run = partial(record, jobs.checkpointed, path=tmp_path / "checkpoint")
    whole = run(mode="save")
    report = check(
        whole, run(mode="resume", forget=["rng"]), EPOCH, "batch", "rng", "set_rng_state"
    )
    assert (report["resumed_at"], report["step_b"]) == (EPOCH, 0)
    forgetful = run(mode="resume", forget=["optimizer"])
    check(forgetful, whole, EPOCH, "weights", "optimizer_state", "load_state_dict")
    resumed = run(mode="resume")
    check_identical(whole, resumed, EPOCH)
    check_identical(run(mode="save", settings={"every": 5}), resumed, EPOCH)


def test_the_gradient_reduction(record, tmp_path):
    run = partial(record, jobs.distributed, ranks=3, path=tmp_path / "checkpoint")
    whole = run(mode="save")
    assert whole.result == unrecorded(jobs.distributed, ranks=3)
    check(whole, run(bucket_mb=0.001), 1, "gradient", "reduction", "fixed_order_hook")
    check(whole, run(mode="resume"), 3, "gradient", "reduction", "fixed_order_hook")


def test_three_ranks_killed_and_resumed_have_the_uninterrupted_ledger(record, tmp_path):
    run = partial(record, jobs.distributed, ranks=3, hook=True, path=tmp_path / "checkpoint")
    whole, killed = run(), run(mode="kill", killed=True, bucket_mb=0.001)
    report = check(whole, killed, 4, None, "length", certain=True)
    assert report["equal_steps"] == 4
    # As after a launcher's restart, into the same folder.
    resumed = run(mode="resume", into=killed.folder)
    assert check_identical(whole, resumed, steps=10)["weights_sha256"] == whole.result


@pytest.mark.parametrize(
    ("job", "steps", "step"),
    [
        (jobs.under_lightning, 8, 2),
        (jobs.under_accelerate, 8, 2),
        (jobs.accumulating, 8, 1),
        (jobs.mixed_precision, 7, 1),
        (jobs.two_optimizers, 8, 4),
        (jobs.compiled, 8, 2),
        (jobs.unusual, 8, 2),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_other_ways_to_train(record, job, steps, step):
    first = record(job)
    assert check_identical(first, record(job), steps)["weights_sha256"] == unrecorded(job)
    report = check(first, record(job, changed=True), step, "batch", "sample", certain=True)
    assert "sample 21 " in report["cause"]


def test_fsdp_names_the_rank_and_hashes_its_shard(record):
    run = partial(record, jobs.fully_sharded, ranks=2)
    first = run()
    report = check_identical(first, run(), EPOCH)
    assert report["weights_sha256"] == unrecorded(jobs.fully_sharded, ranks=2)
    assert check(first, run(changed=True), 2, "batch", "sample", certain=True)["rank"] == 1


def test_a_part_of_a_dataset_has_its_path(tmp_path):
    from stoker._job.ledger.facts import of_loader

    data = jobs.Points()
    data.root = tmp_path
    part = torch.utils.data.Subset(data, range(8))
    assert of_loader(torch.utils.data.DataLoader(part))["dataset_path"] == bytes(tmp_path)


def as_if_on_a_device(job):
    from stoker._job.ledger import steps, values

    class SlowEvent:
        """Done only after it has been asked a few times."""

        asked = 0

        def record(self):
            pass

        def query(self):
            self.asked += 1
            return self.asked > 12

        def synchronize(self):
            waits.append(self.asked <= 12)

    waits = []
    values.is_on_host = steps.is_on_host = lambda tensor: False
    torch.cpu.Event = SlowEvent
    job()
    return len(waits), sum(waits)


def test_a_device_gives_the_same_ledger_and_is_never_waited_for(record, base):
    run = record(partial(as_if_on_a_device, jobs.plain))
    check_identical(base, run)
    downloads, waits = run.result
    assert downloads > 0
    assert waits == 0


def test_thinning_saves_space_and_still_sees_the_step(record):
    whole, thin = (record(jobs.under_accelerate, settings={"every": n}) for n in (1, 100))
    check_identical(whole, thin)
    sizes = [(run.folder / "rank-0.ledger").stat().st_size for run in (whole, thin)]
    assert sizes[1] < sizes[0]


def stopped(marker):
    torch.set_num_threads(1)
    try:
        jobs.plain(num_workers=1)
    finally:
        marker.touch()


def test_a_limit_on_steps_ends_the_process_before_it_saves(base, tmp_path):
    arguments = tmp_path / "run", {"steps": 3}, stopped, {"marker": tmp_path / "saved"}
    process = SERVER.Process(target=jobs.run, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert not (tmp_path / "saved").exists()
    assert check_identical(base, tmp_path / "run", steps=3)["weights_sha256"] is None


def traced():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    seen, trace = [], Trace()
    ledger.recorder.at_step(2, trace.__enter__, lambda: trace.__exit__(None, None, None))
    jobs.plain()
    return seen


def test_hooks_enclose_one_step(record, base):
    run = record(traced)
    assert (
        run.result.count("aten.tanh.default") == run.result.count("aten.tanh_backward.default") == 1
    )
    check_identical(base, run)


def on_a_full_disk(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return jobs.plain()


def with_a_fault():
    from stoker._job.ledger import steps

    ledger.recorder.at_step(2, partial(delattr, steps, "_state_of"), tuple)
    return jobs.plain()


def test_trouble_ends_the_recording_and_not_the_job(record, base, tmp_path):
    size = (base.folder / "rank-0.ledger").stat().st_size
    full = record(on_a_full_disk, size=size - 1000)
    assert full.result == base.result
    report = diff(base, full)
    assert report["kind"] == "length"
    assert 0 < report["equal_steps"] < 2 * EPOCH

    faulty = record(with_a_fault)
    assert faulty.result == base.result
    assert "after 2 steps" in check(faulty, faulty, None, None, "incomplete", certain=True)["cause"]

    (tmp_path / "file").touch()
    assert record(jobs.plain, into=tmp_path / "file" / "run").result == base.result


def frees_its_model():
    import weakref

    model = jobs.network()
    jobs.train(model, torch.utils.data.DataLoader(jobs.Points(), jobs.BATCH))
    weight = weakref.ref(model[0].weight)
    del model
    return weight() is None


def test_no_tensor_is_kept_alive(record):
    assert record(frees_its_model).result


def test_what_people_read(base, record, tmp_path):
    def run(*arguments):
        return subprocess.run([STOKER, "diff", *arguments], capture_output=True, text=True)

    done = run(base.folder, record(jobs.plain, lr=0.2).folder)
    assert done.stdout.startswith(
        "The runs part at step 0, in the parameter 0.weight (6 of 6 differ)."
    )
    assert all(label in done.stdout for label in ("Equal:", "Set-up:", "Cause:", "Fix:"))
    assert run(tmp_path, tmp_path).returncode == 1
    assert run(base.folder, tmp_path / "absent").returncode == 2

    content = bytearray((base.folder / "rank-0.ledger").read_bytes())
    content[-500] ^= 1
    (tmp_path / "rank-0.ledger").write_bytes(content)
    done = run(base.folder, tmp_path)
    assert done.returncode == 2
    assert "rank-0.ledger is damaged at byte" in done.stderr


CLASSES_FROM_A_SET = """
import os, sys, torch
os.environ["PYTHONHASHSEED"] = "0"  # too late
if "seeded" in sys.argv:
    torch.manual_seed(0)
kinds = [f"kind {i % 8}" for i in range(16)]
numbers = list(set(kinds))
data = [(torch.rand(4), numbers.index(kind)) for kind in kinds]
model = torch.nn.Linear(4, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs, labels in torch.utils.data.DataLoader(data, 8):
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
"""


def test_the_hash_seed_under_stoker_run(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(CLASSES_FROM_A_SET)

    def run(name, hash_seed, *options, arguments=()):
        command = [
            STOKER,
            "run",
            "--record",
            name,
            *options,
            "--",
            sys.executable,
            script,
            *arguments,
        ]
        variables = os.environ | {"PYTHONHASHSEED": hash_seed, "MY_TOKEN": "hunter2"}
        return subprocess.run(command, env=variables, cwd=tmp_path, timeout=240).returncode

    assert run("a", "1", "--deterministic", arguments=["--password", "hunter2"]) == 0
    assert run("b", "2", arguments=["seeded"]) == 0
    report = check(tmp_path / "a", tmp_path / "b", 0, "batch", "labels", "--deterministic")
    assert (report["tensor"], "hash seed" in report["cause"]) == ("batch[1]", True)
    assert run("c", "2", "--deterministic", "--every", "2") == 0
    check_identical(tmp_path / "a", tmp_path / "c", steps=2)

    content = (tmp_path / "a" / "rank-0.ledger").read_bytes()
    assert b"hunter2" not in content
    assert run("a", "1") == 2
    assert [path.read_bytes() for path in (tmp_path / "a").iterdir()] == [content]
