"""launcher.py SERVER SIZE RESTARTS PROGRAM ARGUMENT...: has the rank server fork the ranks."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

server, size, restarts, *program = sys.argv[1:]
folder = os.getcwd()


def start(rank, port):
    place = {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": size,
    }
    variables = dict(os.environ, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), **place)
    line = socket.socket(socket.AF_UNIX)
    # The whole path may be too long for a socket.
    os.chdir(Path(server).parent)
    line.connect(Path(server).name)
    os.chdir(folder)
    socket.send_fds(line, [b"."], [1, 2])
    line.sendall(json.dumps([variables, folder, program]).encode() + b"\n")
    pid = int(line.recv(10, socket.MSG_WAITALL))
    Path(f"{os.environ['JOB_MARK']}.{pid}").touch()
    return line, pid


def attempt(port):
    ranks = dict(start(rank, port) for rank in range(int(size)))
    failed_at = None
    while ranks:
        for line in select.select(list(ranks), [], [], 0.1)[0]:
            Path(f"{os.environ['JOB_MARK']}.{ranks.pop(line)}").unlink()
            if int(line.recv(10, socket.MSG_WAITALL)) != 0:
                failed_at = failed_at or time.monotonic()
        # Late enough for every rank to have made its next call, even on a busy machine.
        if failed_at and time.monotonic() > failed_at + float(os.environ.get("GRACE", 10)):
            for pid in ranks.values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
    return failed_at is None


with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    free = probe.getsockname()[1]
for number in range(int(restarts) + 1):
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(number)
    if attempt(free):
        sys.exit(0)
sys.exit(1)
