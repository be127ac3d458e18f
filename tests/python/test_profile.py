"""`stoker run --profile` on real gloo ranks, whose script sets their clocks."""

import json
import sys
from pathlib import Path

import pytest
from launch import free_port
from watched import run

SCRIPT = Path(__file__).with_name("profiled.py")


def profile(folder, scenario, ranks=2):
    outcome = run(folder, [sys.executable, SCRIPT, scenario, ranks, free_port()], "--profile")
    assert (outcome.status, outcome.report["verdict"]) == (0, "none"), outcome
    found = outcome.report["profile"]
    assert found["message"] in outcome.output
    assert [(row["rank"], row["steps"]) for row in found["ranks"]] == [(r, 6) for r in range(ranks)]
    return found


def test_workers_that_compute(tmp_path):
    found = profile(tmp_path, "computes", ranks=1)
    assert (found["limit"], found["workers"], found["slowest_rank"]) == ("data", "computing", None)
    assert "Samples" in found["message"]
    assert found["data_wait"] == pytest.approx(80 / 81)


def test_workers_that_are_blocked_on_storage(tmp_path):
    found = profile(tmp_path, "blocks")
    assert (found["limit"], found["workers"]) == ("data", "blocked_on_storage")
    assert found["advice"].startswith("raise num_workers from 1 to")
    events = json.loads((tmp_path / found["trace"]).read_text())
    for name in ("make a batch (blocked)", "wait for data", "step"):
        assert {event["pid"] for event in events if event["name"] == name} == {1, 2}


def test_a_slow_rank_under_ddp(tmp_path):
    found = profile(tmp_path, "slow_rank", ranks=3)
    assert (found["limit"], found["slowest_rank"]) == ("slow_rank", 1)
    assert "rank 1 is the slowest, working for 401 ms a step" in found["message"]


def test_a_rank_that_stokers_loader_starves(tmp_path):
    found = profile(tmp_path, "hungry_rank")
    assert (found["limit"], found["slowest_rank"]) == ("slow_rank", 1)
    assert "waiting for its data" in found["message"]
    assert "the dataset Samples" in found["message"]


def test_a_job_with_nothing_to_profile_keeps_its_status(tmp_path):
    outcome = run(tmp_path, ["sh", "-c", "exit 3"], "--profile")
    assert (outcome.status, outcome.report["profile"]["limit"]) == (3, "unknown")
    assert not (tmp_path / "stoker-profile.json").exists()
