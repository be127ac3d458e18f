"""Backends that wait as NCCL and MPI do, behind torch's real dispatcher. They move no data, and
meet through files, so that a peer's death goes unnoticed as it does there.

NCCL, as in ProcessGroupNCCL.cpp since torch 2.8, once its communicators exist:
- A synchronous collective goes on the caller's stream and gives a null Work. Only a barrier then
  waits for that stream, inside the call.
- Each peer's messages have a stream of their own. wait() makes the caller's stream wait, and not
  the host.
- The messages of a batch give null Works; they run together and count as one operation.
- Collectives and messages are numbered apart. The flight recorder holds the number that was last
  enqueued and the one that was last seen to end, which need not be the highest.

"nccl2" is the class that goes by the name "nccl" since torch 2.15. It has no `uid`, and gives a
Work for every call. A hook records it, with one series of numbers, of which it holds the highest
that has ended. "nccl0" is one whose recorder is off. test_recorders.py holds these to the real
classes.

MPI: collectives run on a worker thread, and a small send is buffered and so complete at once.
"""

import _thread
import collections
import contextlib
import os
import pickle
import queue
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as native
from torch.distributed import distributed_c10d as c10d

BUFFERED = 1000

status = {"last_enqueued_collective": -1, "last_completed_collective": -1}
# Of collectives, and of messages.
numbers = collections.Counter()
# The open batch, if any: what its messages post, and what they need.
batches = []
hooked = False


class Stream(queue.Queue):
    def __init__(self):
        super().__init__()
        _thread.start_new_thread(self.run, ())

    def run(self):
        while True:
            self.get()()
            self.task_done()


streams = collections.defaultdict(Stream)


class Work(dist.Work):
    """On a device if it has an `end`."""

    def __init__(self, needs, end=None):
        super().__init__()
        self.needs, self.end = needs, end

    def is_completed(self):
        assert self.end is None, "a query of a CUDA event would break a graph's capture"
        return all(Path(name).exists() for name in self.needs)


def wait(work, *_):
    if work.end is not None:
        streams["current"].put(work.end.wait)
    while work.end is None and not work.is_completed():
        time.sleep(0.05)
    return True


def enqueue(posts, needs, is_message, stream):
    series = is_message and not hooked
    numbers[series] += 1
    number = status["last_enqueued_collective"] = numbers[series]
    turn, end = threading.Event(), threading.Event()

    def kernel():
        turn.wait()
        for name in posts:
            Path(name).touch()
        wait(Work(needs))
        status["last_completed_collective"] = (
            max(number, status["last_completed_collective"]) if hooked else number
        )
        end.set()

    streams["current"].put(turn.set)
    streams[stream].put(kernel)
    return Work(needs, end)


@contextlib.contextmanager
def batch(delay):
    """As batch_isend_irecv makes one, behind a kernel that takes `delay` seconds."""
    streams["current"].put(lambda: time.sleep(delay))
    batches.append(([], []))
    yield
    wait(enqueue(*batches.pop(), True, "group"))


def synchronize():
    """As .item() does."""
    streams["current"].join()


def register(name, moves, lag=0):
    """A recv takes `lag` seconds before it is enqueued, as a first one does to connect."""
    counts = collections.Counter()
    works = []
    global hooked
    has_uid, hooked, is_recorded = name == "nccl", name == "nccl2", name != "nccl0"
    name = name.rstrip("02")

    def post(key, peers, stream, is_buffered=False, ends=True):
        """`key` is equal on all of `peers`."""
        counts[key] += 1
        posts = f"{key}-{counts[key]}-{dist.get_rank()}"
        needs = [] if is_buffered else [f"{key}-{counts[key]}-{peer}" for peer in peers]
        needs += [] if moves and ends else ["never"]
        if batches:
            batches[-1][0].append(posts)
            batches[-1][1].extend(needs)
            return dist.Work.boxed(None)
        if name == "nccl":
            works.append(enqueue([posts], needs, key != "all", stream))
        else:
            Path(posts).touch()
            works.append(Work(needs))
        is_null = name == "nccl" and stream == "current" and not hooked
        return dist.Work.boxed(None if is_null else works[-1])

    def all_reduce(tensors, *_):
        everyone = range(dist.get_world_size())
        return tensors, post("all", everyone, "current", ends=tensors[0].numel() == 2)

    def barrier(*_):
        work = post("all", range(dist.get_world_size()), "current")
        synchronize()
        return work

    def send(tensors, _group, peer, _tag):
        return post(f"{dist.get_rank()}to{peer}", [peer], peer, tensors[0].numel() < BUFFERED)

    def recv(_tensors, _group, peer, _tag):
        time.sleep(lag)
        return post(f"{peer}to{dist.get_rank()}", [peer], peer)

    library = torch.library.Library("c10d", "IMPL")
    kernels = {"allreduce_": all_reduce, "barrier": barrier, "send": send, "recv_": recv}
    for operator, kernel in kernels.items():
        library.impl(operator, kernel, "CPU", allow_override=True)
    works.append(library)

    dist.Work.wait = wait
    if has_uid:
        dist.ProcessGroupGloo.uid = 0
        native._dump_nccl_trace = lambda *_: pickle.dumps({"pg_status": {"0": status}})
    entries = [{"pg_id": 7, "process_group": ("0", "default_pg"), "op_id": 1}]
    if hooked:
        trace = {"pg_status": {"7": status}, "entries": entries}
        native._dump_fr_trace = lambda *_: pickle.dumps(trace)
    if not is_recorded:
        os.environ["TORCH_FR_BUFFER_SIZE"] = "0"

    # Gloo forms the group, which then goes by the double's name.
    initialize = dist.init_process_group

    def init_process_group(_backend, **options):
        initialize("gloo", **options)
        c10d._world.pg_backend_config[dist.group.WORLD] = f"cpu:{name}"
        if hooked:
            c10d._world.pg_flight_recorder_hooks.setdefault(dist.group.WORLD)

    dist.init_process_group = init_process_group
