"""Scenarios on real gloo ranks. Each rank is a new process, forked from a server that has imported
torch and the frameworks once, which saves seconds on every launch.
"""

import datetime
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import pytest

TIMEOUT = 240
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
OFFLINE = {"GLOO_SOCKET_IFNAME": LOOPBACK, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["accelerate", "lightning", "pytest", "pytorch_lightning", "torch._dynamo", "torchvision"]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher_variables(rank, world_size, port):
    """Those that torchrun sets."""
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "MASTER_PORT": port}
    numbers |= {"WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size}
    texts = {"MASTER_ADDR": "127.0.0.1", "GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test"}
    return texts | {name: str(value) for name, value in numbers.items()}


def join_group():
    import torch.distributed

    torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=TIMEOUT))


def die_together():
    """kill -9 on every rank, once all have saved."""
    import torch.distributed

    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def _run_rank(function, arguments, variables, path):
    import torch

    os.setpgid(0, 0)
    for name in ("STOKER_SEED", "PL_GLOBAL_SEED", "RANK", "WORLD_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(OFFLINE | variables)
    os.chdir(path.parent)
    torch.set_num_threads(1)
    # The default that a script would have, and not this server's.
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else "spawn", force=True)
    with open(path.with_suffix(".log"), "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    path.write_bytes(pickle.dumps(function(*arguments)))


def run_ranks(world_size, function, *arguments, killed=False):
    """What `function` returns on each rank. With no world size, one process and no variables."""
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, str(rank)) for rank in range(world_size or 1)]
        ranks = []
        try:
            for rank, path in enumerate(paths):
                variables = launcher_variables(rank, world_size, port) if world_size else {}
                ranks.append(
                    SERVER.Process(target=_run_rank, args=(function, arguments, variables, path))
                )
                ranks[-1].start()
            deadline = time.monotonic() + TIMEOUT
            while running := [process.sentinel for process in ranks if process.is_alive()]:
                failed = not killed and any(process.exitcode for process in ranks)
                if failed or not wait(running, max(0, deadline - time.monotonic())):
                    break
            statuses = [process.exitcode for process in ranks]
        finally:
            for process in ranks:
                if process.is_alive():
                    os.killpg(process.pid, signal.SIGKILL)
                process.join()
        if statuses != [-signal.SIGKILL if killed else 0] * len(ranks):
            logs = "".join(log.read_text()[-6000:] for log in sorted(Path(scratch).glob("*.log")))
            pytest.fail(f"The ranks ended with {statuses}:\n{logs}", pytrace=False)
        return None if killed else [pickle.loads(path.read_bytes()) for path in paths]


def _run_each(scenarios, prepare):
    prepare()
    results = {}
    for name, (function, *arguments) in scenarios.items():
        try:
            results[name] = function(*arguments), None
        except Exception:
            results[name] = None, traceback.format_exc()
    # Rank 0 serves the group's store, and a slower rank may still need that.
    distributed = sys.modules["torch"].distributed
    if distributed.is_initialized():
        distributed.barrier()
    return results


class Outcomes:
    """Many scenarios in one launch. `outcomes[name]` is a scenario's result on each rank."""

    def __init__(self, world_size, scenarios, prepare=tuple):
        self.ranks = run_ranks(world_size, _run_each, scenarios, prepare)

    def __getitem__(self, name):
        for _, error in (rank[name] for rank in self.ranks):
            if error:
                pytest.fail(error, pytrace=False)
        return [rank[name][0] for rank in self.ranks]
