"""Wrote this folder's files, with Stoker 0.1.0 (commit a5f5726) and Pillow 12.3.

They stand for the files that users hold, so a later release must never write them again.
"""

import json
import shutil
import subprocess
import sys

from loaders import HERE, ORDERS, describe, loader_of


def stoker_command(*words):
    subprocess.run([sys.executable, "-m", "stoker", *words], cwd=HERE, check=True)


def interrupted_run(order):
    """The state two batches into the second epoch, and the batches that followed it."""
    loader = loader_of(order, 42)
    list(loader)
    rest = loader.with_info()
    next(rest), next(rest)
    state = loader.state_dict()
    return {"state": state, "rest": describe(rest), "next": describe(loader.with_info())}


stoker_command("pack", "../golden", "pack", "--shard-samples", "5")
runs = {order: interrupted_run(order) for order in ORDERS}
(HERE / "states.json").write_text(json.dumps(runs, indent=1) + "\n")
job = ["python", "train.py"]
stoker_command("run", "--record", "ledger", "--", *job, "7")
stoker_command("run", "--record", "ledger-other-seed", "--", *job, "8")
audit = ["--against", "ledger", "--yes", "--certificate", "certificate.json"]
stoker_command("repro", *audit, "--", *job, "7")
shutil.rmtree(HERE / "stoker-repro")
