"""any_ranks.py [FOLDER [strays]]: a job with micro-batches, and an average of its weights."""

import hashlib
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import swa_utils

import stoker


def digest(module):
    tensors = module.state_dict().values()
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
    decay = swa_utils.get_ema_multi_avg_fn(0.8 if "strays" in sys.argv else 0.9)
    average = swa_utils.AveragedModel(model, multi_avg_fn=decay)
    size = 24 // int(os.environ["WORLD_SIZE"])
    loader = stoker.DataLoader(torch.randn(83, 6), size, shuffle=True, seed=1, distributed=True)
    optimizer = torch.optim.AdamW(model.parameters())
    micro_batches = stoker.ddp.MicroBatches(model, 4)
    for batch in loader:
        optimizer.zero_grad()
        for rows in micro_batches(batch):
            model(rows).square().mean().backward()
        optimizer.step()
        average.update_parameters(model)
    print(f"weights {digest(model)} average {digest(average)}")


dist.init_process_group("gloo")
main()
dist.barrier()
dist.destroy_process_group()
