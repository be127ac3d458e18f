"""A job that hangs because only rank 0 stops early. With --agree it is mended.

stoker run -- torchrun --nproc-per-node 3 examples/early_stop.py [--agree]
"""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for epoch in range(5):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

    # Stands for a validation that only rank 0 runs.
    stop = torch.tensor(int(dist.get_rank() == 0 and epoch == 2))
    if "--agree" in sys.argv:
        dist.all_reduce(stop)
    if stop:
        break

dist.barrier()
dist.destroy_process_group()
