"""`stoker run` across hosts: on loopback, and on three hosts under Open MPI and torchrun."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lab import MPIRUN, executable, in_lab

import stoker

PYTHON = shlex.quote(sys.executable)
STOKER = shlex.quote(executable())
JOB = """
import os, sys, torch, torch.distributed as dist
rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
size = int(os.environ.get("WORLD_SIZE") or os.environ["OMPI_COMM_WORLD_SIZE"])
dist.init_process_group("gloo", rank=rank, world_size=size)
value = torch.ones(3)
if sys.argv[1] == "ring":
    dist.send(value, (rank + 1) % size)
    dist.recv(value, (rank - 1) % size)
for step in range(4):
    dist.all_reduce(value)
    if rank == 1 and step == 1:
        break
dist.barrier()
"""
MASTER = "-x MASTER_ADDR=h1 -x MASTER_PORT=29500"


def verdict_in_lab(folder, script, fault="none"):
    (folder / "job.py").write_text(JOB)
    done = in_lab(fault, script, folder)
    assert (folder / "report.json").exists(), done.stderr
    report = json.loads((folder / "report.json").read_text())
    assert done.returncode not in (0, 124), done.stderr
    if MPIRUN in script:  # which brings all hosts' output to one terminal
        assert done.stderr.count(f"stoker: {report['verdict']}: {report['message']}") <= 1
    return report["verdict"], report["culprits"]


def test_a_ring_is_named_inside_mpirun(tmp_path):
    run = f"{STOKER} run --report report.json --"
    script = f"timeout 400 {MPIRUN} {MASTER} -H h1,h2,h3 {run} {PYTHON} job.py ring"
    assert verdict_in_lab(tmp_path, script) == ("deadlock", [0, 1, 2])


def test_an_early_stop_is_named_around_mpirun(tmp_path):
    run = f"{STOKER} run --report report.json --"
    script = f"timeout 400 {run} {MPIRUN} {MASTER} -H h1,h2,h3 {PYTHON} job.py early"
    assert verdict_in_lab(tmp_path, script) == ("mismatch", [1])


def test_a_ring_is_named_around_torchrun_on_each_host(tmp_path):
    def node(rank, options=""):
        torchrun = f"{PYTHON} -m torch.distributed.run --nnodes 2 --node-rank {rank}"
        return f"timeout 400 {STOKER} run {options} -- {torchrun} --master-addr h1 job.py ring"

    script = f"""
        export STOKER_TOKEN=only-for-this-test
        $RSH h2 {shlex.quote(node(1))} &
        {node(0, "--report report.json")}
    """
    assert verdict_in_lab(tmp_path, script) == ("deadlock", [0, 1])


def test_a_firewall_that_lets_no_rank_start_is_the_network(tmp_path):
    run = f"{STOKER} run --stall-timeout 2 --report report.json --"
    script = f"timeout 400 {run} {MPIRUN} -H h1,h2,h3 {PYTHON} job.py ring"
    assert verdict_in_lab(tmp_path, script, "ports") == ("network", [])


def test_a_healthy_job_keeps_its_output_and_outlives_a_missing_stoker(tmp_path):
    # h3 has no working Stoker. A repaired wheel's command finds its libraries two folders up.
    script = f"""
        mkdir -p copy/bin; cp {STOKER} copy/bin; ln -s "$(dirname {STOKER})/../../stoker.libs"
        mv $RSH $RSH.real
        echo '#!/bin/sh
            host=$1; shift
            [ $host != h3 ] || set -- "mount --bind /bin/false $PWD/copy/bin/stoker;" "$@"
            exec $0.real $host "$@"' >$RSH; chmod +x $RSH
        PATH=/usr/bin:/bin:/usr/sbin:/sbin
        timeout 400 copy/bin/stoker run -- {MPIRUN} -H h1,h2,h3 \
            sh -c 'echo $(hostname) "$0"' "a  b"
    """
    done = in_lab("none", script, tmp_path)
    assert (done.returncode, sorted(done.stdout.splitlines())) == (
        0,
        ["h1 a  b", "h2 a  b", "h3 a  b"],
    ), done.stderr
    assert "not installed on h3" in done.stderr
    assert "not installed on h2" not in done.stderr


def test_reruns_span_hosts(tmp_path):
    scribe = shlex.quote(str(Path(__file__).parent / "reruns" / "scribe.py"))
    core = shlex.quote(f"CORE_FOLDER={Path(stoker._core.__file__).parent}")
    job = f"{MPIRUN} -x {core} -H h1,h2 {PYTHON} {scribe} sharded"
    done = in_lab("none", f"timeout 400 {STOKER} repro -- {job}", tmp_path)
    assert "identical in 4 steps on each of 2 ranks" in done.stdout, done.stderr


def start_waiting(*options, **variables):
    """A supervisor whose job says that it has started, and ends well when its input does."""
    environment = {name: value for name, value in os.environ.items() if name != "STOKER_TOKEN"}
    command = [executable(), "run", *options, "--", "sh", "-c", "echo started; cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    run = subprocess.Popen(command, env=environment | variables, text=True, **pipes)
    assert run.stdout.readline() == "started\n"
    return run


def test_hosts_that_share_a_home_need_no_token(tmp_path):
    def node(rank, options=""):
        place = f"RANK={rank} WORLD_SIZE=2 MASTER_ADDR=h1 MASTER_PORT=29500"
        run = f"timeout 400 {STOKER} run {options} -- {PYTHON} job.py ring"
        return f"XDG_STATE_HOME={tmp_path} {place} {run}"

    script = f"$RSH h2 {shlex.quote(node(1))} & {node(0, '--report report.json')}"
    assert verdict_in_lab(tmp_path, script) == ("deadlock", [0, 1])
    assert (tmp_path / "stoker" / "hosts-key").stat().st_mode & 0o077 == 0


def connect_once_open(port, run):
    while run.poll() is None:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), timeout=120)
        time.sleep(0.05)
    pytest.fail(run.stderr.read())


def test_bytes_without_the_secret_are_dropped():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    run = start_waiting("--coordinator", f"127.0.0.1:{port}", STOKER_TOKEN="only-for-this-test")
    for noise in (b"GET / HTTP/1.1\r\n" * 9, b"STOKER\x01\n" + b"\xff" * 200):
        with connect_once_open(port, run) as stranger, contextlib.suppress(ConnectionResetError):
            stranger.sendall(noise)
            assert len(stranger.makefile("rb").read()) <= 40  # the greeting, and nothing sealed
    assert run.communicate("still here", timeout=120) == ("still here", "")
    assert run.returncode == 0


def test_a_job_outlives_a_coordinator_without_the_secret():
    with socket.create_server(("127.0.0.1", 0)) as coordinator:
        place = f"127.0.0.1:{coordinator.getsockname()[1]}"
        run = start_waiting("--coordinator", place, STOKER_TOKEN="only-for-this-test")
        coordinator.settimeout(120)
        # It finds the port taken, so it calls, and calls again once it is cut off.
        for _ in range(2):
            with coordinator.accept()[0] as call:
                call.sendall(b"STOKER\x01\n" + b"\x00" * 200)
    assert run.communicate("still here", timeout=120)[0] == "still here"
    assert run.returncode == 0
