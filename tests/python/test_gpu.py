"""Whole jobs on a GPU: `pytest -m gpu`. They run on the CPU too, which keeps their script sound."""

import subprocess
import sys

import pytest
from watched import HERE, STOKER, run

SCRIPT = HERE / "on_device.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
TORCHRUN += ["--local-addr", "127.0.0.1", "--nproc-per-node", "2"]

on_both = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@on_both
def test_the_ledger_tells_equal_runs_from_unequal_ones(tmp_path, device):
    for name in ("first", "second", "nudged"):
        outcome = run(tmp_path, [sys.executable, SCRIPT, device, "alone", name], "--record", name)
        assert outcome.status == 0, outcome
    same, other = (
        subprocess.run(
            [STOKER, "diff", "first", name], cwd=tmp_path, capture_output=True, text=True
        )
        for name in ("second", "nudged")
    )
    assert (same.returncode, other.returncode) == (0, 1), same.stdout + other.stdout
    assert "identical in 16 steps" in same.stdout


@pytest.mark.gpu
def test_a_graph_is_captured_while_the_run_is_recorded(tmp_path):
    outcome = run(tmp_path, [sys.executable, SCRIPT, "cuda", "captured"], "--record", "ledger")
    assert outcome.status == 0, outcome


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "verdicts"), [("none", {"none"}), ("ring", {"deadlock", "stalled"})]
)
def test_nccl_is_watched(tmp_path, fault, verdicts):
    outcome = run(tmp_path, [*TORCHRUN, SCRIPT, "cuda", "together", fault], "--stall-timeout", "30")
    assert outcome.report["verdict"] in verdicts, outcome
    assert outcome.report["unseen"] == []


@on_both
def test_an_early_stop_is_named(tmp_path, device):
    outcome = run(
        tmp_path, [*TORCHRUN, SCRIPT, device, "together", "stop"], "--stall-timeout", "30"
    )
    assert outcome.verdict == ("left_early", [1]), outcome
    assert "leave a loop together" in outcome.report["fix"]


@on_both
def test_micro_batches_are_watched_and_repeat_on_two_ranks(tmp_path, device):
    for name, launcher in {"one": [sys.executable], "two": TORCHRUN}.items():
        outcome = run(tmp_path, [*launcher, SCRIPT, device, "micro_batches"], "--record", name)
        assert (outcome.status, outcome.report["verdict"]) == (0, "none"), outcome
    report = subprocess.run([STOKER, "diff", "one", "two"], cwd=tmp_path, capture_output=True)
    assert b"identical in 3 steps, with 1 rank in A and 2 in B" in report.stdout
