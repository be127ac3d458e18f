"""The cures: seeds and switches, generators in checkpoints, and the fixed-order reduction."""

import io
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from launch import join_group, run_ranks

import stoker


def draws():
    return random.gauss(0, 1), np.random.normal(), torch.randn(3).tolist()


def seeded_twice():
    torch.backends.cudnn.benchmark = True
    results = []
    for seed in (2**40, 2**40, 7):
        late = stoker.deterministic(seed)
        results.append(draws())
    assert results[0] == results[1]
    assert all(a != b for a, b in zip(results[0], results[2], strict=True))
    assert torch.are_deterministic_algorithms_enabled()
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (True, False)
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    assert not any("Modules" in sentence or "DataLoader" in sentence for sentence in late)

    model, loader = torch.nn.Linear(2, 2), stoker.DataLoader(range(4), shuffle=True)
    assert loader.state_dict()["seed"] == 7
    with pytest.warns(UserWarning) as warnings:
        late = stoker.deterministic(8)
    assert late == [str(warning.message) for warning in warnings]
    assert type(model).__name__ in late[-2]
    assert "has chosen its seed" in late[-1]


def test_deterministic_sets_everything_and_says_what_came_too_late():
    run_ranks(None, seeded_twice)


@pytest.mark.parametrize(("at_start", "late"), [("random", True), ("0", False), ("5", False)])
def test_a_hash_seed_counts_only_at_the_start(at_start, late):
    script = (
        "import os, sys; sys.modules['torch'] = None; os.environ['PYTHONHASHSEED'] = '5'\n"
        "import stoker; print(stoker.deterministic())"
    )
    variables = os.environ | {"PYTHONHASHSEED": at_start}
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], env=variables)
    assert (b"hash seed" in output) == late


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5])
def test_a_wrong_seed(seed):
    with pytest.raises((stoker.UsageError, TypeError), match="seed"):
        stoker.deterministic(seed)


def test_generators_survive_a_checkpoint():
    draws()  # which leaves spare normal deviates
    file = io.BytesIO()
    torch.save(stoker.rng_state(), file)
    wanted = draws()
    file.seek(0)
    stoker.set_rng_state(torch.load(file, weights_only=True))
    assert draws() == wanted
    with pytest.raises(stoker.UsageError, match="rng_state"):
        stoker.set_rng_state(torch.get_rng_state())


class Scaled(torch.nn.Module):
    def __init__(self, sizes, dtype):
        super().__init__()
        self.parts = torch.nn.ParameterList(torch.zeros(size, dtype=dtype) for size in sizes)

    def forward(self, scale):
        return torch.cat(list(self.parts)) * scale


def reduce_in_buckets():
    join_group()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for dtype in (torch.float32, torch.bfloat16):
        gradients = torch.randn(ranks, 1001, generator=torch.Generator().manual_seed(0)).to(dtype)
        wide = gradients.float()
        wanted = (((wide[0] + wide[2]) + wide[1]) / ranks).to(dtype)
        for sizes in ([1001], [1, 2, 998], [600, 401]):
            model = Scaled(sizes, dtype)
            ddp = torch.nn.parallel.DistributedDataParallel(
                model, bucket_cap_mb=1e-6, gradient_as_bucket_view=len(sizes) == 2
            )
            ddp.register_comm_hook(None, stoker.ddp.fixed_order_hook)
            for _ in range(2):  # The buckets are rebuilt in between.
                model.zero_grad()
                ddp(gradients[rank]).sum().backward()
                assert torch.equal(torch.cat([part.grad for part in model.parts]), wanted)
    del ddp
    dist.barrier()
    dist.destroy_process_group()


def test_the_hook_gives_one_mean_whatever_the_buckets():
    run_ranks(3, reduce_in_buckets)
