"""Ranks divide the host's CPUs also under launchers that do not state their number."""

import os
import subprocess
import sys

import pytest
from launch import OFFLINE, TIMEOUT, free_port

from stoker import _core

SCRIPT = """
import os, pathlib, sys, numpy, torch, stoker

def work(*_):
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("store"),
                                             rank=_[0], world_size=2)
    list(stoker.DataLoader(stoker.ImageArray(numpy.zeros((2, 4, 4), "uint8"), range(2))))
    pathlib.Path(f"cpus-{torch.distributed.get_rank()}").write_text(str(stoker._core.rank_cpus()))
    torch.distributed.barrier()

if __name__ == "__main__":
    if sys.argv[1] == "mp.spawn":
        torch.multiprocessing.spawn(work, nprocs=2)
    else:
        from lightning.fabric import Fabric
        Fabric(accelerator="cpu", strategy=sys.argv[1], devices=2).launch(work)
"""


@pytest.mark.skipif(_core.rank_cpus() < 2, reason="there is one CPU")
@pytest.mark.parametrize("launcher", ["ddp", "ddp_spawn", "ddp_fork", "mp.spawn"])
def test_two_ranks_take_half_of_the_cpus_each(tmp_path, launcher):
    (tmp_path / "job.py").write_text(SCRIPT)
    # This spelling of the loopback address leaves only the processes to count the ranks by.
    variables = os.environ | OFFLINE | {"MASTER_ADDR": "LOCALHOST", "MASTER_PORT": str(free_port())}
    command = [sys.executable, "job.py", launcher]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True, timeout=TIMEOUT)
    shares = [int((tmp_path / f"cpus-{rank}").read_text()) for rank in range(2)]
    whole = _core.rank_cpus()
    assert all(whole // 2 <= share <= (whole + 1) // 2 for share in shares), shares
