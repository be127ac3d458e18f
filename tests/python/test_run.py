"""`stoker run` as a wrapper of any command, and on scripts that do not exit. None imports torch."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
from watched import STOKER, Job, run, wait_until

EXIT = ("--exit-timeout", "1")


def python(source):
    return [sys.executable, "-c", textwrap.dedent(source)]


def stoker_run(*words, **how):
    return subprocess.run([STOKER, "run", *words], capture_output=True, timeout=240, **how)


def test_input_output_and_status_pass_through(tmp_path):
    script = 'cat; echo "$1" >&2; exit 7'
    done = stoker_run(
        "--report", tmp_path / "r", "sh", "-c", script, "sh", "--report", input=b"\xff\0"
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, b"\xff\0", b"--report\n")
    report = json.loads((tmp_path / "r").read_text())
    assert (report["verdict"], report["culprits"], report["exit_status"]) == ("none", [], 7)
    assert os.listdir(tmp_path) == ["r"]


def test_death_by_a_signal_passes_through():
    assert stoker_run("--", "sh", "-c", "kill -USR1 $$").returncode == -signal.SIGUSR1


def test_the_job_inherits_what_a_shell_would_give_it():
    script = "trap '' HUP; exec 7</dev/null; \"$@\""
    probe = python("""
        import os, signal
        print([signal.getsignal(n) for n in (signal.SIGHUP, signal.SIGTERM)], os.fstat(7).st_mode)
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), os.getpgrp())
    """)
    plain, watched = (
        subprocess.check_output(["sh", "-c", script, "sh", *wrapper, *probe])
        for wrapper in ([], [STOKER, "run", "--"])
    )
    assert watched == plain


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--", "/"], 126, "/"),
        ([], 2, "COMMAND"),
        (["--stall-timeout", "0", "--", "true"], 2, "above 0"),
        (["--exit-timeout", "nan", "--", "true"], 2, "--exit-timeout"),
        (["--report", "/no/such/folder/r.json", "--", "echo", "ran"], 2, "/no/such/folder/r.json"),
    ],
)
def test_wrong_usage(words, status, text):
    done = stoker_run(*words)
    assert (done.returncode, done.stdout) == (status, b"")
    assert text in done.stderr.decode()


COUNTS_SIGNALS = """
    import signal, sys
    numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    print("ready", sys.stdin.isatty(), flush=True)
    while (number := signal.sigwait(numbers)) != signal.SIGUSR1:
        print("got", number.name, flush=True)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(tmp_path, send):
    with Job(tmp_path, python(COUNTS_SIGNALS)) as job:
        job.wait_for("ready")
        first = {child.pid for child in psutil.Process(job.process.pid).children()}
        send(job.process.pid, signal.SIGTERM)
        job.wait_for("got SIGTERM")
        if send is os.killpg:
            children = psutil.Process(job.process.pid).children
            wait_until(lambda: {child.pid for child in children()} - first, job.output)
        job.process.send_signal(signal.SIGUSR1)
        outcome = job.finish()
    assert (outcome.status, outcome.output.count("got")) == (0, 1)


def test_the_job_has_the_terminal(tmp_path):
    ours, theirs = pty.openpty()
    take_terminal = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    launcher = python(take_terminal + "os.execv(sys.argv[1], sys.argv[1:])")
    script = python("import time; print('read', input(), flush=True); time.sleep(600)")
    with Job(tmp_path, script, launcher=launcher, stdin=theirs) as job:
        os.write(ours, b"a line\n")
        job.wait_for("read a line")
        os.write(ours, b"\x03")
        outcome = job.finish()
    os.close(ours)
    os.close(theirs)
    assert outcome.status == -signal.SIGINT
    assert outcome.output.count("KeyboardInterrupt") == 1


def test_python_starts_as_it_would_have(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = True")
    probe = python("""
        import sitecustomize, sys
        print(sitecustomize.mine, sys.path, {"numpy", "stoker", "torch"} & set(sys.modules))
    """)
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    watched = stoker_run("--", *probe, env=variables)
    assert (watched.stdout, watched.stderr) == (subprocess.check_output(probe, env=variables), b"")


def test_a_wrapper_may_replace_pythonpath():
    probe = python("import sys; print('_stoker_agent' in sys.modules, sys.path)")
    command = ["env", "PYTHONPATH=.", *probe]
    plain = subprocess.check_output(command)
    assert stoker_run("--", *command).stdout == plain.replace(b"False", b"True")


def test_a_python_without_stoker_runs_and_is_told_of(tmp_path):
    (tmp_path / "torch.py").write_text("answer = 42")
    script = "import sys; sys.modules['stoker'] = None; import torch; print(torch.answer)"
    outcome = run(tmp_path, python(script))
    assert outcome.status == 0
    assert "42\n" in outcome.output
    assert "Stoker is not installed in" in outcome.output
    assert "Stoker is not installed in" in outcome.report["unseen"][0]


def test_a_script_may_close_all_descriptors(tmp_path):
    script = "import os; os.closerange(3, 100); kept = os.open('mine', os.O_WRONLY | os.O_CREAT)"
    assert run(tmp_path, python(script)).output == ""
    assert (tmp_path / "mine").read_bytes() == b""


def test_nothing_is_left_behind_and_no_port_is_opened(tmp_path):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    variables = {
        "TMPDIR": str(scratch),
        "RANK": "0",
        "WORLD_SIZE": "2",
        "MASTER_PORT": tmp_path.name,
    }
    with Job(tmp_path, python(COUNTS_SIGNALS), variables=variables) as job:
        job.wait_for("ready")
        assert psutil.Process(job.process.pid).net_connections("inet") == []
        assert not any(
            "/dev/shm" in file.path for file in psutil.Process(job.process.pid).open_files()
        )
        os.killpg(job.process.pid, signal.SIGKILL)
        wait_until(lambda: not job.survivors(), job.output)
    assert os.listdir(scratch) == []


def test_a_healthy_jobs_daemon_stays(tmp_path):
    with Job(tmp_path, ["sh", "-c", "sleep 600 &"]) as job:
        assert job.process.wait(240) == 0
        assert [process.name() for process in job.survivors()] in (["sleep"], ["sh"])


HOLDERS = {
    'thread "mailer"': "threading.Thread(target=threading.Event().wait, name='mailer').start()",
    'process "scribe"': "mp.Process(target=signal.pause, name='scribe').start()",
    'thread "QueueFeederThread"': "full = mp.Queue(); full.put('x' * 300_000)",
    'process "deaf"': (
        "signal.signal(signal.SIGTERM, signal.SIG_IGN);"
        "mp.Process(target=signal.pause, name='deaf', daemon=True).start()"
    ),
    "the exit handler <lambda>": "atexit.register(lambda: time.sleep(600))",
    # As multiprocessing's resource tracker waits for a pipe that torch_shm_manager holds.
    'the orphaned process "sleep 600"': (
        "reader, writer = os.pipe();"
        "subprocess.run(['sh', '-c', 'sleep 600 &'], pass_fds=[writer]); os.close(writer);"
        "last = type('Last', (), {'__del__': lambda _, read=os.read, end=reader: read(end, 1)})()"
    ),
    "native code": "last = type('Last', (), {'__del__': lambda _, nap=time.sleep: nap(600)})()",
}
PRELUDE = """import atexit, multiprocessing, os, signal, subprocess, sys, threading, time
mp = multiprocessing.get_context('fork')
"""


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_exit_hang_ends_with_the_scripts_status(tmp_path, holder):
    outcome = run(
        tmp_path, python(f"{PRELUDE}{HOLDERS[holder]}\nprint('kept'); sys.exit(3)"), *EXIT
    )
    assert (outcome.status, outcome.report["verdict"]) == (3, "exit_hang"), outcome
    assert holder in outcome.report["message"]
    assert "kept\n" in outcome.output


@pytest.mark.parametrize(("end", "status"), [("", 0), ("raise SystemExit(5)", 5), ("1 / 0", 1)])
def test_every_kind_of_end_keeps_its_status(tmp_path, end, status):
    outcome = run(tmp_path, python(PRELUDE + HOLDERS['thread "mailer"'] + "\n" + end), *EXIT)
    assert (outcome.status, outcome.report["verdict"]) == (status, "exit_hang"), outcome


@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("raise SystemExit(int('3'))", 3),
        ("exit('A message')", 1),
        ("try: sys.exit(4)\nexcept SystemExit as error: error.code = error.code + 1", 0),
    ],
)
def test_a_process_that_must_be_killed_keeps_its_status(tmp_path, end, status):
    outcome = run(tmp_path, python(PRELUDE + HOLDERS["native code"] + "\n" + end), *EXIT)
    assert (outcome.status, outcome.report["verdict"]) == (status, "exit_hang"), outcome


def test_a_job_in_which_nothing_is_seen_is_told_so(tmp_path):
    with Job(tmp_path, ["sleep", "600"], ["--stall-warning", "1"]) as job:
        job.wait_for("a hang would go unnoticed")
        job.process.terminate()
        assert "cannot tell whether any hung" in job.finish().report["message"]


def test_an_exception_counts_even_if_it_is_false(tmp_path):
    end = "class Errors(Exception): __len__ = lambda self: 0\nraise Errors"
    outcome = run(tmp_path, python(PRELUDE + HOLDERS['thread "mailer"'] + "\n" + end), *EXIT)
    assert outcome.report["ranks"][0]["failure"].startswith("raised Errors"), outcome


def test_without_a_limit_an_exit_hang_is_only_named(tmp_path):
    script = python(PRELUDE + HOLDERS['thread "mailer"'])
    with Job(tmp_path, script, ["--exit-warning", "1"]) as job:
        job.wait_for("Stoker leaves it running")
        job.process.terminate()
        outcome = job.finish()
    assert (outcome.status, outcome.report["verdict"]) == (-signal.SIGTERM, "exit_hang")
    assert 'thread "mailer"' in outcome.output


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a socket's bytes")
def test_an_upload_that_still_works_is_left_alone(tmp_path):
    script = """
        import socket, threading, time
        server = socket.create_server(("127.0.0.1", 0))
        line = socket.create_connection(server.getsockname())
        def upload():
            for _ in range(60):
                line.sendall(bytes(100))
                time.sleep(0.1)
            print("uploaded")
        threading.Thread(target=upload).start()
    """
    outcome = run(tmp_path, python(script), "--exit-timeout", "3")
    assert (outcome.status, outcome.report["verdict"]) == (0, "none"), outcome
    assert outcome.output == "uploaded\n"


def test_around_another_stoker_run_it_leaves_the_hosts_to_that(tmp_path):
    mpirun = tmp_path / "mpirun"
    mpirun.write_text('#!/bin/sh\nshift 2; exec "$@"\n')
    mpirun.chmod(0o755)
    inner = [STOKER, "run", "--", "sh", "-c", "echo $STOKER_FEATURES"]
    outcome = run(tmp_path, [mpirun, "-H", "elsewhere.invalid", *inner], "--deterministic")
    assert (outcome.status, outcome.output) == (0, "stoker._job.watch,stoker._job.deterministic\n")
    assert "within the command" in outcome.report["message"]


def test_a_launcher_that_starts_no_rank(tmp_path):
    mpirun = tmp_path / "mpirun"
    mpirun.write_text("#!/bin/sh\nsleep 600\n")
    mpirun.chmod(0o755)
    outcome = run(tmp_path, [mpirun], "--stall-timeout", "1")
    assert (outcome.status, outcome.verdict) == (1, ("network", [])), outcome
    assert "stoker check" in outcome.output
