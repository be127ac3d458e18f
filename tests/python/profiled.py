"""An ordinary training script, for `stoker run --profile`: profiled.py SCENARIO RANKS PORT."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

SCENARIO, RANKS = sys.argv[1], int(sys.argv[2])
STEPS = 8


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if SCENARIO == "computes":
            end = time.thread_time() + 0.08
            while time.thread_time() < end:
                pass
        elif SCENARIO == "blocks" or (SCENARIO == "hungry_rank" and dist.get_rank() == 1):
            Path(__file__).read_bytes()
            time.sleep(0.4)
        return torch.ones(4)


def train(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{sys.argv[3]}", rank=rank, world_size=RANKS)
    model = torch.nn.Linear(4, 1)
    if SCENARIO == "slow_rank":
        model = torch.nn.parallel.DistributedDataParallel(model)
    if SCENARIO == "hungry_rank":
        import stoker

        loader = stoker.DataLoader(Samples())
    else:
        workers = int(SCENARIO != "slow_rank")
        context = "fork" if workers else None
        loader = torch.utils.data.DataLoader(
            Samples(),
            num_workers=workers,
            persistent_workers=bool(workers),
            multiprocessing_context=context,
        )
    batches = iter(loader)
    del loader  # as in `for batch in DataLoader(...)`
    for batch in batches:
        if SCENARIO == "slow_rank" and rank == 1:
            time.sleep(0.5)
        model(batch).sum().backward()
        if SCENARIO != "slow_rank":
            dist.all_reduce(model.weight.grad)
    dist.destroy_process_group()


if __name__ == "__main__":
    if SCENARIO == "slow_rank":
        import torch._dynamo  # DDP would, in each rank

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train, args=(rank,)) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
