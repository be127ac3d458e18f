"""Backends that wait as NCCL and MPI do, behind torch's real dispatcher. They move no data, and
meet through files, so that a peer's death goes unnoticed as it does there.

NCCL: a call returns at once, and its operation runs on a stream in order. A synchronous call gives
no Work, wait() does not block the host, and only the flight recorder tells what is complete.
The messages of a batch give no Work either; they run together and count as one operation.
MPI: collectives run on a worker thread, and a small send is buffered and so complete at once.
"""

import collections
import contextlib
import pickle
import queue
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as native
from torch.distributed import distributed_c10d as c10d

BUFFERED = 1000

stream = queue.Queue()
status = {"last_enqueued_collective": -1, "last_completed_collective": -1}
# The open batch, if any: what its messages post, and what they need.
batches = []


class Work(dist.Work):
    def __init__(self, needs, blocks_host):
        super().__init__()
        self.needs, self.blocks_host = needs, blocks_host

    def is_completed(self):
        assert self.blocks_host, "a query of a CUDA event would break a graph's capture"
        return all(Path(name).exists() for name in self.needs)


def wait(work, *_):
    while work.blocks_host and not work.is_completed():
        time.sleep(0.05)
    return True


def run_stream():
    done = collections.Counter()
    while True:
        posts, needs, is_message, delay = stream.get()
        time.sleep(delay)
        for name in posts:
            Path(name).touch()
        wait(Work(needs, True))
        done[is_message] += 1
        status["last_completed_collective"] = done[is_message]
        stream.task_done()


@contextlib.contextmanager
def batch(delay):
    """As batch_isend_irecv makes one, behind a kernel that takes `delay` seconds."""
    batches.append(([], []))
    yield
    status["last_enqueued_collective"] = max(status["last_enqueued_collective"], 0) + 1
    stream.put((*batches.pop(), True, delay))


def synchronize():
    """As .item() does."""
    stream.join()


def register(name, moves):
    counts = collections.Counter()
    works = []

    def post(key, peers, is_buffered=False):
        """`key` is equal on all of `peers`."""
        is_message = key != "all"
        counts[key] += 1
        counts[is_message] += 1
        posts = f"{key}-{counts[key]}-{dist.get_rank()}"
        needs = [] if is_buffered else [f"{key}-{counts[key]}-{peer}" for peer in peers]
        needs += [] if moves else ["never"]
        if batches:
            batches[-1][0].append(posts)
            batches[-1][1].extend(needs)
        elif name == "nccl":
            status["last_enqueued_collective"] = counts[is_message]
            stream.put(([posts], needs, is_message, 0))
        else:
            Path(posts).touch()
        works.append(Work(needs, name == "mpi"))
        return works[-1].boxed()

    def all_reduce(tensors, *_):
        work = post("all", range(dist.get_world_size()))
        if tensors[0].numel() != 2:
            works[-1].needs.append("never")
        return tensors, work

    def send(tensors, _group, peer, _tag):
        return post(f"{dist.get_rank()}to{peer}", [peer], tensors[0].numel() < BUFFERED)

    def recv(_tensors, _group, peer, _tag):
        return post(f"{peer}to{dist.get_rank()}", [peer])

    library = torch.library.Library("c10d", "IMPL")
    for operator, kernel in {"allreduce_": all_reduce, "send": send, "recv_": recv}.items():
        library.impl(operator, kernel, "CPU", allow_override=True)
    works.append(library)

    dist.Work.wait = wait
    if name == "nccl":
        import _thread

        _thread.start_new_thread(run_stream, ())
        unbox = dist.Work.unbox
        dist.Work.unbox = lambda boxed: unbox(boxed) if counts[True] and not batches else None
        dist.ProcessGroupGloo.uid = 0
        native._dump_nccl_trace = lambda *_: pickle.dumps({"pg_status": {"0": status}})

    # Gloo forms the group, which then goes by the double's name.
    initialize = dist.init_process_group

    def init_process_group(_backend, **options):
        initialize("gloo", **options)
        c10d._world.pg_backend_config[dist.group.WORLD] = f"cpu:{name}"

    dist.init_process_group = init_process_group
