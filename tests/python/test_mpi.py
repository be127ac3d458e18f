"""`stoker run` on mpi4py. STOKER_OTHER_MPI may list the prefixes of further MPI libraries."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from watched import HERE, run

SCRIPT = HERE / "with_mpi4py.py"
PREFIXES = ["", *filter(None, os.environ.get("STOKER_OTHER_MPI", "").split(":"))]
# Open MPI's settings, in the names of releases 4 and 5.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("mpirun"), reason="needs Linux and MPI"
)


@pytest.fixture(params=PREFIXES, ids=lambda prefix: Path(prefix).name or "system")
def job(request, tmp_path):
    prefix = Path(request.param) if request.param else None
    variables = SETTINGS | ({"LD_LIBRARY_PATH": str(prefix / "lib")} if prefix else {})
    mpirun = [prefix / "bin" / "mpirun" if prefix else "mpirun", "-np", "3"]
    return lambda program, *options: run(
        tmp_path, [*mpirun, sys.executable, SCRIPT, program], *options, variables=variables
    )


def site_of(text):
    lines = SCRIPT.read_text().splitlines()
    return f"{SCRIPT.name}:{next(place for place, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize(
    ("program", "verdict", "culprits", "words"),
    [
        ("ring", "deadlock", [0, 1, 2], site_of("world.send(bytes(count)")),
        ("ring_of_arrays", "deadlock", [0, 1, 2], "comm.Sendrecv"),
        ("all_wait", "deadlock", [0, 1, 2], site_of("Waitall([*requests")),
        ("wrong_tag", "deadlock", [0, 1, 2], "has sent it a message with tag 1"),
        ("one_result_short", "left_early", [1, 2], "recv(from any rank)"),
        ("other_collective", "mismatch", [1], "in its operation"),
        ("raises", "rank_died", [1], "raised KeyError"),
    ],
)
def test_a_proof_names_the_culprit_and_ends_the_job(job, program, verdict, culprits, words):
    outcome = job(program)
    assert (outcome.verdict, outcome.report["proved"]) == ((verdict, culprits), True), outcome
    assert outcome.status != 0
    assert words in outcome.output


@pytest.mark.parametrize("program", ["cured_ring", "random_programs"])
def test_a_healthy_job_is_left_alone(job, program):
    outcome = job(program)
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
    assert (outcome.report["earlier"], outcome.report["unseen"]) == ([], [])
    assert all(rank["collectives"] > 0 for rank in outcome.report["ranks"]) == (
        program != "cured_ring"
    )


@pytest.mark.parametrize("program", ["unseen_calls", "through_ctypes", "sent_by_a_pool"])
def test_calls_that_stoker_cannot_foresee_or_count_prove_nothing(job, program):
    outcome = job(program, "--stall-warning", "3")
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
    assert ("draws only a warning" in outcome.output) == (program != "sent_by_a_pool")
    assert all(sentence in outcome.output for sentence in outcome.report["unseen"])
