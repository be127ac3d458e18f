"""Files that the first release wrote still open, and give what they gave then."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from stored_v1.loaders import HERE, ORDERS, describe, loader_of

import stoker

RUNS = json.loads((HERE / "states.json").read_text())
CERTIFICATE = json.loads((HERE / "certificate.json").read_text())


def command(status, *words, folder=HERE):
    line = [sys.executable, "-m", "stoker", *words]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_pack_has_its_folders_pixels_and_labels():
    pack, folder = stoker.Shards(HERE / "pack"), stoker.ImageFolder(HERE.parent / "golden")
    assert (pack.classes, pack.targets) == (folder.classes, folder.targets)
    for index in range(len(folder)):
        assert np.array_equal(pack[index][0], folder[index][0]), index
    command(0, "verify", "pack")


@pytest.mark.parametrize("order", ORDERS)
def test_a_state_resumes_with_the_stored_batches(order):
    """The state outranks the loader's seed, and means Pillow 12 whichever is installed."""
    run = RUNS[order]
    assert run["state"]["version"] == 1
    loader = loader_of(order, seed=0)
    loader.load_state_dict(run["state"])
    assert describe(loader.with_info()) == run["rest"]
    assert describe(loader.with_info()) == run["next"]


def test_the_ledgers_compare():
    assert json.loads(command(0, "diff", "ledger", "ledger", "--json"))["identical"]
    report = json.loads(command(1, "diff", "ledger", "ledger-other-seed", "--json"))
    assert (report["step"], report["first"]) == (0, "batch")


def test_an_audit_of_the_ledger_gives_the_stored_certificate(tmp_path):
    folder = shutil.copytree(HERE, tmp_path / "stored")
    audit = ["--against", "ledger", "--yes", "--certificate", "new.json"]
    command(0, "repro", *audit, "--", sys.executable, "train.py", "7", folder=folder)
    certificate = json.loads((folder / "new.json").read_text())
    for field in ("steps", "ranks", "weights_sha256", "ledger_sha256", "batches_sha256"):
        assert certificate[field] == CERTIFICATE[field], field
    assert "modules that no optimizer trains" in certificate["not_compared"][0]
    assert certificate["proves"] == CERTIFICATE["proves"]
    [pack], [stored_pack] = certificate["packs"], CERTIFICATE["packs"]
    assert pack == stored_pack | {"path": pack["path"]}
    ledger = (HERE / "ledger" / "rank-0.ledger").read_bytes()
    assert CERTIFICATE["ledger_sha256"] == hashlib.sha256(ledger).hexdigest()
