"""A training script for `stoker run --profile`: profiled.py SCENARIO RANKS PORT.

The profile times each rank by time.monotonic_ns(). Here that clock moves only when the script moves
it, so the shares of the time, and with them the verdict, do not depend on the machine's load.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import stoker
from stoker._job.watch.rank import Rank

SCENARIO, RANKS = sys.argv[1], int(sys.argv[2])
STEPS = 8
LATE_RANK = 1
DELAY = 0.4

fork = multiprocessing.get_context("fork")
waiting_ranks = fork.Semaphore(0)
now = 0


def pass_time(seconds):
    global now
    now += round(seconds * 1e9)


def arrive(seconds):
    pass_time(seconds)
    return torch.ones(1, 4)


class WorkersBatch:
    """Becomes a tensor in the trainer, which then has waited for as long as the worker worked."""

    def __init__(self, seconds):
        (self.seconds,) = seconds

    def __reduce__(self):
        return arrive, (self.seconds,)


def read_slowly():
    Path(__file__).read_bytes()
    time.sleep(DELAY)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if SCENARIO == "computes":
            end = time.thread_time() + 0.08
            while time.thread_time() < end:
                pass
            return 0.08
        if SCENARIO == "blocks":
            read_slowly()
            return DELAY
        if SCENARIO == "hungry_rank" and dist.get_rank() == LATE_RANK:
            read_slowly()
            pass_time(DELAY)
        return torch.ones(4)


def wait_for_the_late_rank():
    """Runs in each other rank once its all-reduce is posted, and so cannot end yet."""
    pass_time(DELAY)
    waiting_ranks.release()


def let_the_others_wait():
    for _ in range(RANKS - 1):
        waiting_ranks.acquire()


def let_collectives_be_timed():
    """A thread of gloo's may note an all-reduce's end late. The clock must not jump first."""
    while Rank.current.began:
        time.sleep(0.001)


def step_under_ddp(loss, rank):
    if rank == LATE_RANK:
        pass_time(DELAY)
        let_the_others_wait()
    else:
        # This callback is queued before the one in which DDP waits, so it also runs before that.
        engine = torch.autograd.Variable._execution_engine
        loss.register_hook(lambda _: engine.queue_callback(wait_for_the_late_rank))
    loss.backward()


def step_by_hand(loss, model, rank):
    loss.backward()
    if SCENARIO == "hungry_rank" and rank == LATE_RANK:
        let_the_others_wait()
    work = dist.all_reduce(model.weight.grad, async_op=True)
    if SCENARIO == "hungry_rank" and rank != LATE_RANK:
        wait_for_the_late_rank()
    work.wait()


def make_loader():
    if SCENARIO == "hungry_rank":
        return stoker.DataLoader(Samples())
    if SCENARIO == "slow_rank":
        return torch.utils.data.DataLoader(Samples())
    return torch.utils.data.DataLoader(
        Samples(),
        num_workers=1,
        collate_fn=WorkersBatch,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


def train(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{sys.argv[3]}", rank=rank, world_size=RANKS)
    model = torch.nn.Linear(4, 1)
    if SCENARIO == "slow_rank":
        model = torch.nn.parallel.DistributedDataParallel(model)
    loader = make_loader()
    batches = iter(loader)
    del loader  # as in `for batch in DataLoader(...)`
    for batch in batches:
        loss = model(batch).sum()
        let_collectives_be_timed()
        pass_time(0.001)
        if SCENARIO == "slow_rank":
            step_under_ddp(loss, rank)
        else:
            step_by_hand(loss, model, rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    if SCENARIO == "slow_rank":
        import torch._dynamo  # DDP would, in each rank

    time.monotonic_ns = lambda: now
    ranks = [fork.Process(target=train, args=(rank,)) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
