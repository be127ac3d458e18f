"""`stoker run` on real gloo ranks, and on doubles of NCCL and MPI."""

import functools
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from launch import free_port
from odd_text import ODD, SHOWN, text_only
from watched import HERE, Job, RankServer, run, wait_until

PROGRAMS = HERE / "programs.py"
STALL = ("--stall-timeout", "3")
ODD_RANK = """import os, threading, time, torch, torch.distributed as dist
threading.Thread(target=lambda: time.sleep(600), name={odd!a}, daemon=True).start()
rank = int(os.environ["RANK"])
store = dist.FileStore("store", 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)

dist.recv(torch.ones(1), 1 - rank)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RankServer(tmp_path_factory.mktemp("server"))
    yield server
    server.close()


@pytest.fixture
def ranks(server, tmp_path):
    def run_ranks(program, *options, size=3, restarts=0):
        return run(tmp_path, server.command(size, *program.split(), restarts=restarts), *options)

    return run_ranks


@pytest.fixture(scope="module")
def begin(server, request, tmp_path_factory):
    """Starts a test's job, once. They mostly wait, so a process that has all the tests to itself
    starts them four at a time.
    """
    with ThreadPoolExecutor(4) as pool:

        @functools.cache
        def begin(test):
            command = server.command(3, *test.callspec.params["program"].split())
            options = test.callspec.params.get("options", ())
            return pool.submit(run, tmp_path_factory.mktemp("job"), command, *options)

        if "PYTEST_XDIST_WORKER" not in os.environ:
            for test in request.session.items:
                if test.path == request.path and "outcome" in test.fixturenames:
                    begin(test)
        yield begin
        pool.shutdown(cancel_futures=True)


@pytest.fixture
def outcome(begin, request):
    return begin(request.node).result()


def site_of(text):
    lines = PROGRAMS.read_text().splitlines()
    return f"programs.py:{next(place for place, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize(
    ("program", "verdict", "culprits", "words"),
    [
        ("disagree operation", "mismatch", [1], "in its operation"),
        ("disagree count", "mismatch", [1], "all_reduce(90 float32, SUM)"),
        ("disagree dtype", "mismatch", [1], "30 float64"),
        ("disagree same_bytes", "mismatch", [1], "in its dtype"),
        ("disagree root", "mismatch", [1], "in its root"),
        ("disagree op", "mismatch", [1], "MIN"),
        ("disagree_on_an_older_torch", "mismatch", [1], "MIN"),
        ("stop_early_under_accelerate exit", "left_early", [0], "accelerator.check_trigger()"),
        ("stop_early_under_accelerate barrier", "mismatch", [0], "A longer timeout will not help"),
        (
            "stop_early_under_accelerate evaluate",
            "mismatch",
            [0],
            site_of("net(torch.randn(2, 4))"),
        ),
        ("fit_with_lightning log_on_one", "mismatch", [1], site_of('self.log("seen"')),
        ("fit_with_lightning exit", "left_early", [1], "reduce_boolean_decision"),
        ("extra_batch ddp barrier", "mismatch", [1], "Rank 1 is in the loop at"),
        ("extra_batch ddp metric", "mismatch", [1], "in its element count"),
        ("extra_batch ddp exit", "left_early", [0, 2], site_of("net(rows).square()")),
        ("extra_batch fsdp1 barrier", "mismatch", [1], "all_gather"),
        ("extra_batch fsdp2 barrier", "mismatch", [1], "all_gather"),
        ("ring", "deadlock", [0, 1, 2], "batch_isend_irecv"),
        ("cross_groups calls", "deadlock", [0, 1], "across groups"),
        ("cross_groups backward", "deadlock", [0, 1], "rank 0 in all_reduce(5 float32"),
        ("stay_away exit", "never_joined", [1], "init_process_group at"),
        ("stick SIGKILL", "rank_died", [1], "killed by SIGKILL"),
        ("stick raise", "rank_died", [1], "raised KeyError"),
        ("on_a_double nccl count", "mismatch", [1], "5 float32"),
        ("on_a_double nccl2 count", "mismatch", [1], "5 float32"),
        ("on_a_double nccl exit", "left_early", [1], "wait in all_reduce"),
        ("on_a_double nccl2 exit", "left_early", [1], "wait in all_reduce"),
        ("on_a_double nccl0 exit", "left_early", [1], "No flight recorder tells"),
        ("on_a_double nccl2 ring_large", "deadlock", [0, 1, 2], "sends before it receives"),
        ("skip_a_group", "deadlock", [1], "Rank 1 skipped a call of new_group"),
        ("on_a_double nccl die", "rank_died", [1], "SIGKILL"),
        ("on_a_double nccl ring_large", "deadlock", [0, 1, 2], "sends before it receives"),
        ("on_a_double nccl ring_lagging", "deadlock", [0, 1, 2], "sends before it receives"),
        ("on_a_double mpi exit", "left_early", [1], "wait in all_reduce"),
        ("on_a_double mpi ring_large", "deadlock", [0, 1, 2], "sends before it receives"),
    ],
)
def test_a_proof_names_the_culprit_and_ends_the_job(outcome, program, verdict, culprits, words):
    assert outcome.verdict == (verdict, culprits), outcome
    assert outcome.report["proved"]
    assert outcome.status == outcome.report["exit_status"] == 1
    assert words in outcome.output
    assert outcome.output.count(f"stoker: {verdict}: ") == 1
    assert [rank["rank"] for rank in outcome.report["ranks"]] == [0, 1, 2]


def test_without_a_majority_both_sides_are_named(ranks):
    outcome = ranks("disagree op", size=2)
    assert outcome.verdict == ("mismatch", [0, 1])
    assert "SUM" in outcome.report["message"]
    assert "MIN" in outcome.report["message"]


@pytest.mark.parametrize(
    ("program", "verdict", "culprits", "words", "function"),
    [
        ("stop_early_under_accelerate linger", "stalled", [0], "no progress", "forever"),
        ("stay_away sleep", "never_joined", [1], "no progress", "stay_away"),
        ("stick read", "stalled", [1], "no progress", "stuck_here"),
        ("stick worker", "stalled", [1], site_of("os.read(os.pipe()"), "stick"),
        ("stick gil", "stalled", [1], "holding the GIL", "stuck_here"),
        ("stick regex", "stalled", [1], "holds the GIL", "stuck_here"),
        ("stick SIGSTOP", "stalled", [1], "stopped by a signal", "programs.py"),
        ("on_a_double nccl barrier", "stalled", [1], "in barrier", "forever"),
        ("on_a_double nccl no_network", "network", [], "stoker check", "synchronize"),
        ("on_a_double nccl2 no_network", "network", [], "stoker check", "synchronize"),
        ("on_a_double mpi no_network", "network", [], "stoker check", "on_a_double"),
    ],
)
@pytest.mark.parametrize("options", [STALL], ids=[""])
def test_a_stall_ends_at_the_users_limit(
    outcome, program, options, verdict, culprits, words, function
):
    assert outcome.verdict == (verdict, culprits), outcome
    assert not outcome.report["proved"]
    assert outcome.status == 1
    assert words in outcome.output
    assert any(function in frame for frame in outcome.rank([*culprits, 0][0])["stack"])


def test_a_timeout_of_the_jobs_own_names_the_absent_rank(ranks):
    assert ranks("time_out").verdict == ("stalled", [1])


@pytest.mark.parametrize(
    "program",
    [
        "uneven_with_join",
        "finish_apart",
        "join_twice",
        "refused_call",
        "random_programs",
        "compiled",
        "fit_with_lightning well",
        "weights fsdp2",
        "on_a_double nccl batches",
        "on_a_double nccl ring_small",
        "on_a_double nccl0 batches",
        "on_a_double nccl2 batches",
        "on_a_double nccl2 ring_small",
        "on_a_double mpi ring_small",
    ],
)
def test_a_healthy_job_is_left_alone(outcome, program):
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
    assert not any(finding["proved"] for finding in outcome.report["earlier"])
    assert [rank["unwatched"] for rank in outcome.report["ranks"]] == [None] * 3


@pytest.mark.parametrize(
    "program",
    [
        "pipeline",
        "rescued_by_a_thread plain",
        "rescued_by_a_thread event_loop",
        "barrier_at_exit",
        "on_a_double nccl slow",
        "on_a_double nccl2 slow",
        "on_a_double nccl0 slow",
    ],
)
@pytest.mark.parametrize("options", [("--stall-warning", "4")], ids=[""])
def test_a_long_wait_in_a_healthy_job_proves_nothing(outcome, program, options):
    """Each program holds its ranks up until the supervisor has judged their wait."""
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
    assert {finding["proved"] for finding in outcome.report["earlier"]} == {False}
    assert [rank["unwatched"] for rank in outcome.report["ranks"]] == [None] * 3


@pytest.mark.parametrize("program", ["checkpoint", "on_a_double nccl overtaken"])
@pytest.mark.parametrize("options", [STALL], ids=[""])
def test_what_is_no_stall_outlasts_the_stall_timeout(outcome, program, options):
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_rank_that_left_finishes_saving_first(ranks, tmp_path, backend):
    outcome = ranks("leave_and_save gloo" if backend == "gloo" else "on_a_double nccl save")
    assert outcome.verdict == ("left_early", [0]), outcome
    assert (tmp_path / "saved").exists()


def test_a_warning_leaves_the_job_running(server, tmp_path):
    with Job(tmp_path, server.command(3, "wait_for_the_test"), ["--stall-warning", "2"]) as job:
        job.wait_for("Stoker leaves it running")
        assert "stoker: warning: stalled: " in job.output()
        assert json.loads(job.report.read_text())["culprits"] == [1]
        (tmp_path / "go").touch()
        outcome = job.finish()
    assert (outcome.status, outcome.verdict) == (0, ("none", []))
    assert outcome.report["earlier"][0]["verdict"] == "stalled"


def test_asking_for_a_stack_interrupts_nothing(ranks):
    outcome = ranks("hold_the_gil", "--stall-warning", "3")
    assert outcome.status == 0, outcome


def test_a_job_that_the_user_ends_says_what_it_waited_for(server, tmp_path):
    with Job(tmp_path, server.command(3, "ring"), ["--warn-only"]) as job:
        job.wait_for("stoker: deadlock")
        assert len(job.survivors()) >= 5
        for process in job.survivors():
            process.send_signal(signal.SIGTERM)
        outcome = job.finish()
    assert (outcome.status, outcome.verdict) == (-signal.SIGTERM, ("deadlock", [0, 1, 2]))


def test_a_lost_supervisor_stops_nothing(server, tmp_path):
    with Job(tmp_path, server.command(3, "checkpoint")) as job:
        wait_until((tmp_path / "checkpoint").exists, job.output)
        job.process.kill()
        wait_until(lambda: not job.survivors(), job.output)
        assert (tmp_path / "saved").exists()
        assert "Traceback" not in job.output()


@pytest.mark.parametrize(
    ("program", "first"), [("hang_once", "deadlock"), ("fail_once", "rank_died")]
)
def test_a_launcher_with_restarts_left_lives_on(ranks, program, first):
    outcome = ranks(program, restarts=1)
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
    assert [one["verdict"] for one in outcome.report["earlier"] if one["proved"]] == [first]


def test_weights_are_unchanged_and_no_fault_of_ours_stops_the_job(ranks, tmp_path):
    digests = set()
    for program, unwatched in [
        ("sabotaged watching", 3),
        ("weights", 0),
        ("sabotaged torch", 3),
        ("sabotaged stoker", 1),
    ]:
        outcome = ranks(program)
        assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
        assert sum(bool(rank["unwatched"]) for rank in outcome.report["ranks"]) == unwatched
        assert ("go unwatched" in outcome.output) == bool(unwatched)
        digests.add((tmp_path / "weights0").read_text())
    assert len(digests) == 1


def test_odd_names_in_a_ranks_report_stay_text(server, tmp_path):
    script = tmp_path / f"{ODD}.py"
    script.write_text(ODD_RANK.format(odd=ODD))
    outcome = run(tmp_path, server.command(2, "script", script), *STALL)
    assert outcome.verdict == ("stalled", [0, 1]), outcome
    assert outcome.rank(0)["site"] == f"{SHOWN}.py:7"
    assert f'unless thread "{SHOWN}"' in outcome.report["fix"]
    assert SHOWN in text_only(outcome.output)


def test_under_torchrun(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    outcome = run(tmp_path, [*torchrun, *options, PROGRAMS, "ring"])
    assert (outcome.status, outcome.verdict) == (1, ("deadlock", [0, 1])), outcome
    assert outcome.rank(0)["site"].endswith(site_of("dist.send(torch.ones(int(count))"))
    assert outcome.output.splitlines()[-1].startswith("stoker: the cause")


def test_under_accelerate_launch(tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    options = ["--num_processes", "2", "--main_process_port", free_port()]
    outcome = run(tmp_path, [*launch, *options, PROGRAMS, "stop_early_under_accelerate", "exit"])
    assert (outcome.status, outcome.verdict) == (1, ("left_early", [0])), outcome


def test_under_lightnings_own_launcher(tmp_path):
    outcome = run(tmp_path, [sys.executable, PROGRAMS, "fit_with_lightning", "log_on_one"])
    assert outcome.verdict == ("mismatch", [0, 1]), outcome
    assert outcome.status != 0


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
@pytest.mark.parametrize(
    ("is_inside", "program", "verdict"),
    [
        (True, "ring", ("deadlock", [0, 1])),
        (True, "stay_away exit", ("never_joined", [1])),
        (False, "ring", ("deadlock", [0, 1])),
    ],
)
def test_with_mpirun(tmp_path, is_inside, program, verdict):
    mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", "2"]
    mpirun += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    script = [sys.executable, PROGRAMS, *program.split()]
    outcome = run(
        tmp_path,
        script if is_inside else mpirun + script,
        launcher=mpirun if is_inside else (),
        variables={"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())},
    )
    assert outcome.verdict == verdict, outcome
    assert outcome.status != 0
    assert outcome.output.count(f"stoker: {verdict[0]}: ") == 1
