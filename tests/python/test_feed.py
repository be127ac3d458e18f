"""Scripts under real libraries train the same model with and without `--feed`."""

import re
import sys
import warnings

import fed_jobs
import pytest
import torch
import watched
from launch import free_port, run_ranks
from pictures import draw_folder
from test_diff import diff

import stoker


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return draw_folder(tmp_path_factory.mktemp("photos"), 24, size=(120, 90))


def recorded(job, photos, place, is_fed):
    """Returns the lowest share of deferred images among the loaders that were fed."""
    from stoker._job import ledger

    warnings.simplefilter("ignore")
    # Stock torch often waits this long for a worker of a pass that was left early.
    torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.5
    stoker.deterministic(0)
    ledger.record(place / "ledger")
    if is_fed:
        stoker.feed()
    (place / "scratch").mkdir()
    job(photos, place / "scratch")
    if not is_fed:
        return None
    from stoker._job.feed.accounts import accounts

    assert not accounts._said
    return min(account._report.share() or 0 for account in accounts._by_key.values())


@pytest.mark.parametrize(
    ("job", "steps"),
    [
        (fed_jobs.plain, 88),
        (fed_jobs.spawned, 12),
        (fed_jobs.lightning, 12),
        (fed_jobs.fabric, 12),
        (fed_jobs.accelerate, 6),
        (fed_jobs.trainer, 16),
        (fed_jobs.timm, 20),
        (fed_jobs.webdataset, 12),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_ledgers_are_identical(job, steps, photos, tmp_path):
    for name in ("stock", "fed"):
        (tmp_path / name).mkdir()
        [share] = run_ranks(None, recorded, job, photos, tmp_path / name, name == "fed")
    report = diff(tmp_path / "stock" / "ledger", tmp_path / "fed" / "ledger")
    assert (report["identical"], report["equal_steps"]) == (True, steps), report
    assert share > 0.3


def test_the_command_feeds_every_rank_under_torchrun_and_reports(photos, tmp_path):
    def run(name, *options):
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        launcher.append(f"--master-port={free_port()}")
        command = [sys.executable, *launcher, fed_jobs.__file__, "distributed", photos]
        outcome = watched.run(tmp_path, command, "--record", name, "--deterministic", *options)
        assert outcome.status == 0, outcome
        return outcome

    stock, fed = run("stock"), run("fed", "--feed")
    report = diff(tmp_path / "stock", tmp_path / "fed")
    assert (report["identical"], report["equal_steps"]) == (True, 6), report
    assert "feed" not in stock.report
    loaders = fed.report["feed"]
    assert [(one["rank"], one["dataset"], one["workers"]) for one in loaders] == [
        (0, "Photos", 1),
        (1, "Photos", 1),
    ]
    assert all(0 <= one["waited"] <= 1 and one["deferred_share"] > 0.3 for one in loaders)
    [(rank, message)] = re.findall(r"stoker: Photos on rank (\d): (.*)", fed.output)
    assert message == loaders[int(rank)]["message"]
    assert loaders[int(rank)]["advice"] in message and "Deferred to the core: " in fed.output
