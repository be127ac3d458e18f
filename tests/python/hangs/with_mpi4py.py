"""with_mpi4py.py NAME: one rank of an MPI job with no torch, which hangs or is healthy."""

import ctypes
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
after, before = (rank + 1) % size, (rank - 1) % size
# Those of nonblocking collectives, which mpi4py does not keep.
buffers = []


def ring():
    for count in (1, 1 << 20):
        world.send(bytes(count), after)
        world.recv(source=before)


def ring_of_arrays():
    ring = world.Split(0, -rank).Create_cart([size], [True])
    source, target = ring.Shift(0, 1)
    ring.Send(np.zeros(1 << 20), target)
    ring.Recv(np.empty(1 << 20), source)


def cured_ring():
    assert world.sendrecv(bytes(1 << 20) + bytes([rank]), after, source=before)[-1] == before


def all_wait():
    values = np.zeros((3, 1))
    requests = [world.Irecv(values[0], before, 5), world.Irecv(values[1], after, 6)]
    MPI.Request.Waitall([*requests, world.Isend(values[2], before, 6)])


def one_result_short():
    for job in range(3 * (size - 1) + 1 if rank == 0 else 3):
        world.recv() if rank == 0 else world.send(job, 0, tag=job)


def other_collective():
    world.Barrier() if rank == 1 else world.Allreduce(MPI.IN_PLACE, np.ones(4))


def raises():
    world.bcast("ready")
    if rank == 1:
        raise KeyError("label")
    world.allgather(rank)


def wrong_tag():
    world.send(rank, after, tag=1)
    world.recv(source=before, tag=2)


def wait_for_a_warning():
    while not any(Path().glob("*.json")):
        time.sleep(0.1)


def sent_by_a_pool():
    """The pool's thread runs nothing but the standard library until its callback."""
    task = ["sleep", "5"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(subprocess.run, task).add_done_callback(lambda _: world.send(1, after))
        world.recv(source=before)


def through_ctypes():
    if rank == 0:
        ctypes.CDLL(MPI.__file__).MPI_Barrier(ctypes.c_void_p(world.handle))
    else:
        world.Barrier()
    if rank == 2:
        wait_for_a_warning()
    world.allgather(rank)


def unseen_calls():
    """Persistent requests send what the counts lack, while the last rank holds the others up."""
    value = np.zeros(1)
    if rank == 0:
        request = world.Send_init(value, 1)
        for _ in range(3):
            request.Start()
            request.Wait()
    for _ in range(3 if rank == 1 else 0):
        world.Recv(value, 0)
    if rank == 2:
        wait_for_a_warning()
    world.Barrier()


def random_programs():
    """Every rank follows one schedule, and does its part of each step."""
    groups = [world, world.Dup(), world.Split(rank // 2), world.Split(rank > 0, -rank)]
    for seed in range(60):
        schedule, own, pending = random.Random(seed), random.Random(seed * size + rank), []
        for step in range(12):
            group, kind = schedule.choice(groups), schedule.randrange(12)
            count, root = schedule.choice([1, 30, 50_000]), schedule.randrange(6) % group.size
            time.sleep(2 if schedule.randrange(240 * size) == rank else 0)
            if group.size > 1:
                pending += random_step(kind, group, count, root, seed * 12 + step, own)
            if pending and own.random() < 0.3:
                MPI.Request.Testsome(pending)
        while any(pending):
            own.choice([MPI.Request.Waitall, MPI.Request.Waitany, MPI.Request.Waitsome])(pending)
        # A later program uses the same tags.
        world.Barrier()
        buffers.clear()
    groups.pop().Free()


def random_step(kind, group, count, root, tag, own):
    """Its requests. Each step has a tag of its own, so any source is the right one."""
    values, result, many = np.ones(count), np.empty(count), np.empty((group.size, count))
    buffers.append((values, result))
    target, source = (group.rank + 1) % group.size, (group.rank - 1) % group.size
    loosely = own.choice([source, MPI.ANY_SOURCE])

    def pass_on():
        if group.rank == root:
            group.Ssend(values, target, tag % 50)
        elif source == root:
            group.Probe(loosely, tag % 50)
            group.Recv(result, loosely, tag % 50)

    def send_objects():
        request = group.isend(values, target, tag % 50)
        assert len(group.recv(None, loosely, tag % 50)) == count
        return request

    def exchange():
        status = MPI.Status()
        group.Sendrecv(values, target, tag % 50, result, loosely, tag % 50, status)
        assert status.source == source

    made = [
        lambda: group.Allreduce(values, result),
        lambda: group.Iallreduce(values, result),
        lambda: group.Ibcast(values, root),
        lambda: group.Gather(values, many, root),
        lambda: group.Ibarrier(),
        lambda: group.Scan(values, result),
        lambda: group.allreduce(group.allgather("x" * rank)[root]),
        lambda: group.Sendrecv_replace(values, MPI.PROC_NULL, 0, MPI.PROC_NULL),
        lambda: [group.Irecv(result, loosely, tag % 50), group.Issend(values, target, tag % 50)],
        pass_on,
        send_objects,
        exchange,
    ][kind]()
    return [one for one in (made if type(made) is list else [made]) if isinstance(one, MPI.Request)]


globals()[sys.argv[1]]()
