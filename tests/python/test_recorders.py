"""What Stoker and the double of NCCL take for granted in the installed torch's flight recorders."""

import os
import pickle
import time

import pytest
import torch
import torch.distributed as dist
from launch import run_ranks
from torch._C import _distributed_c10d as native
from torch.distributed import distributed_c10d as c10d

from stoker._job.watch import recorders


@pytest.mark.skipif(not dist.is_nccl_available(), reason="this torch has no NCCL")
def test_each_class_of_nccl_has_a_recorder_that_stoker_reads():
    names = [name for name in vars(native) if name.startswith("ProcessGroupNCCL")]
    without_uid = [name for name in names if not hasattr(getattr(native, name), "uid")]
    assert names
    if without_uid:
        assert c10d._world.pg_flight_recorder_hooks is not None
        assert "nccl2" not in c10d._FR_SELF_RECORDING_BACKENDS
        assert "backend" in native._dump_fr_trace.__doc__
    if len(without_uid) < len(names):
        assert "pg_status" in pickle.loads(native._dump_nccl_trace(False, False, True))
        assert recorders._OwnRecorder(0).backlog(False) is None


def backlogs(folder):
    """Rank 1 holds its part of each call back until rank 0 has looked."""
    dist.init_process_group("gloo")
    groups = dist.group.WORLD, dist.new_group([0, 1])
    recorder, seen = recorders.recorder_of(groups[1], "cpu"), []
    seen.append(recorder.backlog(False))
    dist.all_reduce(torch.ones(2), group=groups[0])
    for count in (1, 3):
        go = folder / str(count)
        while dist.get_rank() == 1 and not go.exists():
            time.sleep(0.01)
        works = [
            dist.all_reduce(torch.ones(2), group=groups[1], async_op=True) for _ in range(count)
        ]
        seen.append(recorder.backlog(False))
        go.touch()
        for work in works:
            work.wait()
        while recorder.backlog(False) != 0:
            time.sleep(0.01)
    return seen


@pytest.mark.skipif(not hasattr(native, "FlightRecorderHook"), reason="this torch has no hook")
def test_the_real_hook_tells_what_is_under_way(tmp_path):
    """The hook that records NCCL records gloo too."""
    assert run_ranks(2, backlogs, tmp_path)[0] == [None, 1, 3]


@pytest.mark.parametrize(("given", "wanted"), [({}, "2000"), ({"TORCH_FR_BUFFER_SIZE": "0"}, "0")])
def test_the_recorder_is_turned_on_unless_the_user_has_chosen(monkeypatch, given, wanted):
    monkeypatch.setattr(os, "environ", dict(given))
    recorders.turn_on()
    assert list(os.environ.values()) == [wanted]
