"""The reader's training script, which the manual's commands name."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path, default=Path())
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

torch.manual_seed(options.seed)
model = trained = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
if int(os.environ["WORLD_SIZE"]) > 1:
    dist.init_process_group("gloo")
    trained = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for rows in torch.utils.data.DataLoader(torch.randn(32, 4), 4, shuffle=True):
    loss = trained(rows).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

if os.environ["RANK"] == "0":
    print(f"top1 {1 / (1 + loss.item()):.6f}")
    options.output.mkdir(exist_ok=True)
    torch.save(model.state_dict(), options.output / "model.pt")
if dist.is_initialized():
    dist.destroy_process_group()
