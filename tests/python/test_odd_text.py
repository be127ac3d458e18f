"""Odd names stay text in what run, check, diff and repro print. None imports torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from odd_text import ODD, SHOWN, text_only
from watched import STOKER

import stoker
from stoker._core import LedgerEnding, LedgerKind, LedgerWriter

SCRIBE = Path(__file__).parent / "reruns" / "scribe.py"


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [text_only(value)] if isinstance(value, str) else []


def checked_json(text):
    report = json.loads(text)
    assert any(SHOWN in one for one in strings_in(report))
    return report


@pytest.fixture
def command(tmp_path):
    def run(status, *words, **variables):
        done = subprocess.run(
            [STOKER, *words],
            cwd=tmp_path,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=240,
        )
        assert done.returncode == status, done
        return text_only(done.stdout), text_only(done.stderr)

    return run


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (2, [ODD]),
        (127, ["run", "--", ODD]),
        (2, ["run", "--report", f"{ODD}/r", "--", "true"]),
        (2, ["run", "--record", f"/dev/null/{ODD}", "--", "true"]),
        (0, ["run", "--record", ODD, "--", "true"]),
        (2, ["run", "--coordinator", ODD, "--", "true"]),
        (2, ["run", "--stall-timeout", ODD, "--", "true"]),
        (2, ["check", "-H", ODD.replace("\n", "\\x0a").replace("\t", "\\x09")]),
        (2, ["check", "--hostfile", ODD]),
        (2, ["diff", ODD, ODD]),
        (2, ["repro", "--against", ODD, "--", "true"]),
        (2, ["repro", "--", ODD]),
        (2, ["repro", "--seeds", "2", "--metric", f"{ODD}(", "--", "echo", "{seed}"]),
    ],
)
def test_an_argument_is_shown_in_its_error(command, status, words):
    assert SHOWN in command(status, *words)[1]


def test_a_variable_is_shown_in_its_error(command):
    assert SHOWN in command(2, "run", "--deterministic", "--", "true", STOKER_SEED=ODD)[1]


def test_a_stack_its_thread_and_an_exception(command, tmp_path):
    (tmp_path / f"{ODD}.py").write_text(
        "import sys, threading\n"
        "def stay(): threading.Event().wait()\n"
        f"stay.__code__ = stay.__code__.replace(co_name={ODD!a})\n"
        f"threading.Thread(target=stay, name={ODD!a}).start()\n"
        "sys.excepthook = lambda *_: None\n"
        "raise OSError('a\\0b')\n"
    )
    options = "--exit-timeout", "1", "--report", "r"
    said = command(1, "run", *options, "--", sys.executable, f"{ODD}.py")[1]
    (process,) = checked_json((tmp_path / "r").read_bytes())["ranks"]
    assert process["holders"] == [f'thread "{SHOWN}"']
    assert process["failure"] == f"raised OSError: a\\x00b at {SHOWN}.py:6"
    assert f"{SHOWN}.py:2 in {SHOWN}" in said


def test_what_another_host_says(command, tmp_path):
    ssh, python = tmp_path / f"{ODD}ssh", tmp_path / f"{ODD}python"
    ssh.write_text(
        "#!/bin/sh\n"
        """[ $1 = 127.0.0.2 ] && exec /bin/sh -c "$2"\n"""
        """printf 'no\\033[2J\\377\\n' >&2; exit 255\n"""
    )
    python.write_text("#!/bin/sh\nprintf 'python 3\\033[2J\\377\\n'\n")
    for program in (ssh, python):
        program.chmod(0o755)
    rsh = "'" + str(ssh).replace("'", "'\\''") + "'"
    words = "check", "-H", "127.0.0.1,127.0.0.2,127.0.0.3", "--rsh", rsh, "--python", python
    assert "no\\x1b[2J\\xff" in command(1, *words, "--timeout", "240")[0]

    words = *words[:2], "127.0.0.1,127.0.0.2", *words[3:]
    report = json.loads(command(0, *words, "--timeout", "240", "--json")[0])
    assert strings_in(report)
    assert [host["versions"]["python"] for host in report["hosts"]] == ["3\\x1b[2J\\xff"] * 2
    typed = f"mpirun() {{ printf '%s\\0' \"$@\"; }}; {report['settings']['mpirun']}"
    assert os.fsencode(python) in subprocess.check_output(["bash", "-c", typed]).split(b"\0")


def test_tensors_and_the_set_up_in_a_difference(command, tmp_path):
    name = ODD.encode(errors="ignore").decode()
    for value, folder in enumerate((f"{ODD}a", f"{ODD}b")):
        writer = LedgerWriter()
        writer.open(os.fsencode(tmp_path / folder), 0, 1)
        writer.set_facts({"cpu.model": os.fsencode(folder), name: bytes([value])})
        writer.add(LedgerKind.GRADIENTS, [name], [value])
        writer.finish_step(0, True)
        writer.finish(LedgerEnding.EXITED, "", b"")
    assert f"{SHOWN}a in A" in command(1, "diff", f"{ODD}a", f"{ODD}b")[0]
    report = checked_json(command(1, "diff", f"{ODD}a", f"{ODD}b", "--json")[0])
    assert report["tensor"] == SHOWN.removesuffix("\\xff")


def test_the_folders_and_the_certificate_of_a_rerun(command, tmp_path):
    core = {"CORE_FOLDER": str(Path(stoker._core.__file__).parent)}
    quiet = "--", "sh", "-c", '"$@" >/dev/null', "-", sys.executable, SCRIBE, "plain", "{run}"
    command(0, "run", "--record", ODD, *quiet, **core)
    options = "--against", ODD, "--folder", f"{ODD}runs", "--certificate", f"{ODD}.json"
    assert f"{SHOWN}.json" in command(0, "repro", *options, *quiet, **core)[0]
    assert checked_json((tmp_path / f"{ODD}.json").read_bytes())["original"]["folder"].endswith(
        SHOWN
    )
    checked_json(command(2, "repro", "--json", "--folder", ODD, "--", "false")[0])
