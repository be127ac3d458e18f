"""No file that Stoker writes holds a secret of the job's, and runs are compared all the same."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from launch import OFFLINE, TIMEOUT
from watched import STOKER, run

import stoker

HERE = Path(__file__).parent
HOOK = "https://hooks.example/services/T0/zebra"
# The arguments with which stored/unsealed was recorded, by a Stoker that hid only --token's value.
STORED = ["--db-pass", "zebra4821", "--token", "zebra", "--hook", HOOK, "--epochs", "90"]
TRAIN = """
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.0123456)
model(torch.ones(2)).backward()
optimizer.step()
"""


def scribe(*arguments):
    return [sys.executable, HERE / "reruns" / "scribe.py", "command", *arguments]


@pytest.fixture
def call(tmp_path):
    def call(*words, user="one", status=0, **variables):
        own = {"CORE_FOLDER": str(Path(stoker._core.__file__).parent)}
        own["XDG_STATE_HOME"] = str(tmp_path / "users" / user)
        done = subprocess.run(
            [STOKER, *words],
            cwd=tmp_path,
            env=os.environ | OFFLINE | own | variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == status, done.stderr
        assert "zebra" not in done.stdout + done.stderr
        return done

    return call


def files_with_the_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"zebra" in path.read_bytes()]


def differences(report):
    return {fact["key"]: fact for fact in report["setup"] if fact["key"] != "python.hash"}


def test_a_recorded_script_leaves_no_secret(call, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    for name in ("a", "b"):
        arguments = ["--hf", "hf_zebra", "--pin", f"zebra{name}", f"hook={HOOK}"]
        options = ["--record", name, "--deterministic", "--report", f"{name}.json"]
        command = [sys.executable, "train.py", *arguments]
        call("run", *options, "--", *command, NCCL_PROTO=f"zebra{name}", NCCL_ALGO="zebra")
    assert files_with_the_secret(tmp_path) == []
    assert b"0.0123456" in (tmp_path / "a" / "rank-0.ledger").read_bytes()
    found = differences(json.loads(call("diff", "a", "b", "--json").stdout))
    assert list(found) == ["command", "env.NCCL_PROTO"]
    assert found["command"]["arguments"] == ["--pin"]
    assert "command (--pin)" in call("diff", "a", "b").stdout


def test_runs_of_two_users_show_no_false_difference(call):
    for user in ("one", "two"):
        call("run", "--record", user, "--", *scribe("--pin", "4821"), user=user)
    report = json.loads(call("diff", "one", "two", "--json").stdout)
    assert (report["identical"], differences(report)) == (True, {})
    assert "cannot tell whether the hidden values of --pin" in report["notes"][0]


@pytest.mark.parametrize(("password", "differing"), [("zebra4821", []), ("zebra4822", ["command"])])
def test_an_audit_of_an_unsealed_ledger_copies_none_of_its_secrets(
    call, tmp_path, password, differing
):
    original = shutil.copytree(HERE / "stored" / "unsealed", tmp_path / "original")
    command = scribe("--db-pass", password, *STORED[2:])
    done = call("repro", "--against", "original", "--yes", "--json", "--", *command)
    certificate = json.loads((tmp_path / json.loads(done.stdout)["certificate"]).read_text())
    assert [key for key in certificate["setup_differences"] if key != "python.hash"] == differing
    assert ("differs: command (--db-pass)" in done.stderr) == bool(differing)
    assert files_with_the_secret(tmp_path) == [original / "rank-0.ledger"]
    (log,) = tmp_path.glob("stoker-repro/*/output.log")
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_report_quotes_no_secret_of_an_exception_or_a_process(tmp_path):
    (tmp_path / "job.py").write_text(f"""
import os, subprocess, sys
reader, writer = os.pipe()
subprocess.run(["sh", "-c", "sh -c 'sleep 600; :' --pass zebra &"], pass_fds=[writer])
os.close(writer)
last = type("Last", (), {{"__del__": lambda _, read=os.read, end=reader: read(end, 1)}})()
raise OSError(f"no login with {{sys.argv[2]}} or {{os.environ['DB']}} at {HOOK} in job.py")
""")
    command = [sys.executable, "job.py", "--db-pass", "zebra"]
    outcome = run(tmp_path, command, "--exit-timeout", "1", variables={"DB": "my-zebra"})
    assert "no login with <hidden> or <hidden> at https://<hidden> in job.py" in str(outcome.report)
    assert "--pass <hidden>" in outcome.report["message"]
    assert "zebra" not in str(outcome.report)
