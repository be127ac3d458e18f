"""A script with no ranks whose loader's worker is stuck. test_hangs.py has one with ranks."""

import sys

import pytest
from watched import HERE, run

SCRIPT = HERE / "locked_worker.py"


def site_of(text):
    lines = SCRIPT.read_text().splitlines()
    return f"{SCRIPT.name}:{next(place for place, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize("loader", ["torch", "fed", "stoker"])
def test_the_workers_line_and_the_lock_at_the_fork_are_named(tmp_path, loader):
    outcome = run(tmp_path, [sys.executable, SCRIPT, loader, "fork"], "--stall-timeout", "2")
    assert (outcome.status, outcome.verdict) == (1, ("stalled", [])), outcome
    assert site_of("with lock:") in outcome.report["message"]
    assert site_of("time.sleep(600)") in outcome.report["fix"]
    assert 'multiprocessing_context="spawn"' in outcome.report["fix"]


def test_spawning_cures_it(tmp_path):
    outcome = run(tmp_path, [sys.executable, SCRIPT, "torch", "spawn"])
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome


def test_a_worker_that_is_only_slow_outlasts_the_timeout(tmp_path):
    outcome = run(tmp_path, [sys.executable, SCRIPT, "torch", "slow"], "--stall-timeout", "2")
    assert (outcome.status, outcome.verdict) == (0, ("none", [])), outcome
    assert "all is well" in outcome.report["earlier"][0]["fix"]
