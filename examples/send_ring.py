"""A job that hangs because every rank sends before it receives. With --together it is mended.

stoker run -- torchrun --nproc-per-node 3 examples/send_ring.py [--together]
"""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
right, left = (rank + 1) % ranks, (rank - 1) % ranks
mine, theirs = torch.tensor([rank]), torch.tensor([-1])

if "--together" in sys.argv:
    both = [dist.P2POp(dist.isend, mine, right), dist.P2POp(dist.irecv, theirs, left)]
    for request in dist.batch_isend_irecv(both):
        request.wait()
else:
    dist.send(mine, right)
    dist.recv(theirs, left)

assert theirs.item() == left
dist.destroy_process_group()
