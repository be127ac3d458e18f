"""programs.py NAME ARGUMENT...: one rank of a job that hangs, fails or is healthy."""

import asyncio
import atexit
import ctypes
import datetime
import hashlib
import os
import random
import re
import runpy
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

# Longer than Stoker takes to prove a hang and end it.
LONG = 5
ODD = 1
rank = size = 0


def join(backend="gloo", seconds=600):
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=seconds))


def forever():
    threading.Event().wait()


def wait_for_go():
    while not Path("go").exists():
        time.sleep(0.05)


def has_been_warned_of():
    """Whether the supervisor has written a report. For a healthy job that is a warning of a stall,
    which it gives only if it has looked for a proof of a hang, and found none.
    """
    return any(Path().glob("*.json"))


def wait_for_a_warning():
    while not has_been_warned_of():
        time.sleep(0.2)


def save_slowly():
    with open("checkpoint", "wb") as file:
        for _ in range(10 * LONG):
            file.write(bytes(1 << 15))
            time.sleep(0.1)
    Path("saved").touch()


def small_net():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 1)
    )


def train(net, steps):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(steps):
        optimizer.zero_grad()
        rows = torch.randn(5, 4, generator=torch.Generator().manual_seed(step * size + rank))
        net(rows).square().mean().backward()
        optimizer.step()


def sharded(kind):
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    if kind == "fsdp1":
        return fsdp.FullyShardedDataParallel(small_net(), device_id=torch.device("cpu"))
    return fsdp.fully_shard(small_net(), mesh=init_device_mesh("cpu", (size,)))


# Jobs that go wrong


def disagree(how):
    join()
    dist.barrier()
    is_odd = rank == ODD
    dtype = {"dtype": torch.float64, "same_bytes": torch.int32}.get(how) if is_odd else None
    values = torch.ones(90 if is_odd and how == "count" else 30, dtype=dtype)
    if how == "root":
        dist.broadcast(values, src=ODD if is_odd else 2)
    elif how == "operation" and is_odd:
        dist.barrier()
    else:
        dist.all_reduce(values, dist.ReduceOp.MIN if is_odd and how == "op" else dist.ReduceOp.SUM)


def stop_early_under_accelerate(then):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = DataLoader(TensorDataset(torch.randn(24, 4)), batch_size=4, shuffle=True)
    net, loader = accelerator.prepare(small_net(), loader)
    for _ in range(3):
        for (rows,) in loader:
            accelerator.backward(net(rows).sum())
        if rank == 0:
            break
    if then == "barrier":
        accelerator.wait_for_everyone()
    elif then == "evaluate":
        with torch.no_grad():
            net(torch.randn(2, 4))
    elif then == "linger":
        forever()


def fit_with_lightning(how):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = small_net()

        def training_step(self, batch, step):
            if how == "log_on_one" and step == 1 and self.global_rank == ODD:
                self.log("seen", 1.0, sync_dist=True)
            if how == "exit" and step == 1 and self.global_rank == ODD:
                sys.exit(0)
            return self.net(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=size or 2,
        strategy="ddp",
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Module(), DataLoader(TensorDataset(torch.randn(36, 4)), batch_size=4))


def extra_batch(kind, then):
    join()
    net = DistributedDataParallel(torch.nn.Linear(4, 1)) if kind == "ddp" else sharded(kind)
    train(net, 4 if rank == ODD else 3)
    if then == "barrier":
        dist.barrier()
    elif then == "metric":
        dist.all_reduce(torch.zeros(1))


def ring(backend="gloo", count="3"):
    join(backend)
    dist.send(torch.ones(int(count)), (rank + 1) % size)
    dist.recv(torch.ones(int(count)), (rank - 1) % size)


def cross_groups(through):
    """The last rank only waits for the cycle."""
    join()
    pair = [dist.new_group([0, 1]), dist.new_group([0, 1])]
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    if rank < 2 and through == "backward":
        net = DistributedDataParallel(torch.nn.Linear(4, 1), process_group=pair[0])
        if rank == 0:
            net(torch.ones(4)).backward()
        else:
            dist.barrier(pair[1])
    elif rank < 2:
        dist.all_reduce(torch.ones(2), group=pair[rank])
    dist.barrier()


def skip_a_group():
    join()
    if rank != ODD:
        dist.new_group([0, 1, 2])
    dist.all_reduce(torch.ones(2))


def stay_away(how):
    if rank == ODD and how == "sleep":
        forever()
    if rank != ODD:
        join()
        dist.barrier()


def stick(how):
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            if rank == ODD and index == 2:
                stuck_here(how)
            return torch.ones(4)

    join()
    net = DistributedDataParallel(torch.nn.Linear(4, 1))
    workers = {"num_workers": 1, "multiprocessing_context": "fork"} if how == "worker" else {}
    for rows in DataLoader(Rows(), **workers):
        net(rows).sum().backward()


def stuck_here(how):
    if how == "gil":
        ctypes.PyDLL(None).pause()
    elif how == "regex":
        re.fullmatch(r"(x+x+)+y", "x" * 80)
    elif how.startswith("SIG"):
        os.kill(os.getpid(), signal.Signals[how])
    elif how == "raise":
        raise KeyError("no such\x1b[31m label")
    else:
        os.read(os.pipe()[0], 1)


def time_out():
    join()
    group = dist.new_group(timeout=datetime.timedelta(seconds=LONG))
    if rank == ODD:
        forever()
    dist.barrier(group)


def hang_once():
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        ring()
    join()
    dist.broadcast(torch.ones(7), 0)
    time.sleep(LONG if rank == ODD else 0)
    dist.barrier()


def fail_once():
    join()
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        dist.all_reduce(torch.ones(2))
        if rank == ODD:
            raise OSError("a passing fault")
    dist.broadcast(torch.ones(7), 0)
    dist.barrier()


def leave_and_save(backend):
    join(backend)
    dist.all_reduce(torch.ones(2))
    if rank == 0:
        kept = dist.group.WORLD  # noqa: F841 (or gloo would tell the others)
        dist.destroy_process_group()
        save_slowly()
    else:
        dist.all_reduce(torch.ones(2))
        forever()


def disagree_on_an_older_torch():
    from stoker._job.watch import c10d_hooks

    c10d_hooks._can_read_reduce_ops = lambda: False
    disagree("op")


def on_a_double(backend, how):
    import doubles

    doubles.register(backend, moves=how != "no_network", lag=how == "ring_lagging")
    if how.startswith("ring"):
        ring(backend, "1" if how == "ring_small" else "100000")
    elif how == "save":
        leave_and_save(backend)
    elif how == "batches":
        join(backend)
        for delay in (LONG, 0):
            with doubles.batch(delay):
                dist.isend(torch.ones(100000), (rank + 1) % size)
                dist.irecv(torch.ones(100000), (rank - 1) % size)
    elif how == "overtaken":
        join(backend)
        late = dist.irecv(torch.ones(1), (rank - 1) % size)
        time.sleep(1 if rank == ODD else 0)
        dist.send(torch.ones(1), (rank + 1) % size)
        late.wait()
        time.sleep(1.5 * LONG)
    elif how == "barrier":
        join(backend)
        dist.all_reduce(torch.ones(2))
        if rank == ODD:
            forever()
        dist.barrier()
    else:
        join(backend)
        dist.all_reduce(torch.ones(2))
        if rank == ODD and how == "exit":
            return
        if rank == ODD and how == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == ODD and how == "slow":
            wait_for_a_warning()
        dist.all_reduce(torch.ones(5 if rank == ODD and how == "count" else 2))
    doubles.synchronize()


# Healthy jobs


def checkpoint():
    join()
    if rank == 0:
        save_slowly()
    dist.barrier()


def wait_for_the_test():
    join()
    if rank == ODD:
        wait_for_go()
    dist.barrier()


def hold_the_gil():
    join()
    if rank == ODD:
        assert ctypes.PyDLL(None).sleep(2 * LONG) == 0, "a signal has cut the call short"
    dist.barrier()


def uneven_with_join():
    join()
    net = DistributedDataParallel(small_net())
    with net.join():
        train(net, 2 + 2 * rank)


def finish_apart():
    join()
    rest = dist.new_group([1, 2])
    if rank > 0:
        for step in range(3):
            time.sleep(LONG / 2 if step == rank else 0)
            dist.all_reduce(torch.ones(3), group=rest)


def pipeline():
    join()
    note = torch.zeros(1)
    late = dist.irecv(note, size - 1, tag=9) if rank == 0 else None
    for step in range(4):
        if step == 2 and rank == 0:
            wait_for_a_warning()
        if rank > 0:
            dist.recv(torch.ones(step + 1), None if step % 2 else rank - 1)
        if rank < size - 1:
            dist.send(torch.ones(step + 1), rank + 1)
    if rank == size - 1:
        dist.send(note, 0, tag=9)
    if late:
        late.wait()


def rescued_by_a_thread(how):
    def answer():
        wait_for_a_warning()
        dist.send(torch.ones(1), 1)

    def look():
        """Between its calls, the loop's thread has no frame of this script."""
        if has_been_warned_of():
            answer()
        else:
            loop.call_later(1, look)

    join()
    if rank == 0 and how == "event_loop":
        loop = asyncio.new_event_loop()
        loop.call_soon(look)
        threading.Thread(target=loop.run_forever, daemon=True).start()
    elif rank == 0:
        threading.Thread(target=answer).start()
    dist.recv(torch.ones(1), (rank - 1) % size)
    if rank > 0:
        dist.send(torch.ones(1), (rank + 1) % size)


def barrier_at_exit():
    def meet():
        if rank == 0:
            wait_for_a_warning()
        dist.barrier()

    join()
    atexit.register(meet)


def join_twice():
    for count in (2, 3):
        dist.init_process_group(
            "gloo", f"file://{Path.cwd()}/store{count}", rank=rank, world_size=size
        )
        dist.all_reduce(torch.ones(count))
        dist.barrier()
        dist.destroy_process_group()
        time.sleep(LONG / 2 if rank == ODD else 0)


def refused_call():
    join()
    if rank == ODD:
        try:
            dist.broadcast(torch.ones(2).to_sparse(), 0)
        except (RuntimeError, ValueError):
            print("refused")
    dist.all_reduce(torch.ones(2))


def random_programs():
    """Every rank follows one schedule, and does its part of each step."""
    join()
    members = [list(range(size)), [0, 1], [1, 2], [0, 2]]
    groups = [dist.new_group(ranks) for ranks in members]
    for seed in range(40):
        schedule, own, works = random.Random(seed), random.Random(seed * size + rank), []
        for step in range(15):
            place, count = schedule.randrange(len(groups)), schedule.randint(1, 40)
            root, other = schedule.sample(members[place], 2)
            kind, sleeper = schedule.randrange(10), schedule.randrange(200 * size)
            time.sleep(2 if sleeper == rank else 0)
            if rank in members[place]:
                works.append(random_step(kind, groups[place], count, root, other, seed * 15 + step))
            while works and own.random() < 0.6:
                finish(works.pop(own.randrange(len(works))))
        for work in works:
            finish(work)
    dist.barrier()


def finish(work):
    if work is not None:
        work.wait()


def random_step(kind, group, count, root, other, tag):
    values, how = torch.ones(count), {"group": group, "async_op": True}
    many = [torch.ones(count) for _ in range(group.size())]
    shares = [group.rank() + 1] * group.size(), list(range(1, group.size() + 1))
    return [
        lambda: dist.all_reduce(values, dist.ReduceOp.MAX, **how),
        lambda: dist.broadcast(values, root, **how),
        lambda: dist.reduce(values, root, **how),
        lambda: dist.all_gather(many, values, **how),
        lambda: dist.gather(values, many if rank == root else None, root, **how),
        lambda: dist.scatter(values, many if rank == root else None, root, **how),
        lambda: dist.barrier(**how),
        lambda: dist.all_to_all_single(*(torch.ones(sum(one)) for one in shares), *shares, **how),
        lambda: dist.all_gather_object([None] * group.size(), "x" * rank * count, group),
        lambda: {
            root: lambda: dist.isend(values, other, group, tag % 3),
            other: lambda: dist.irecv(values, root, group, tag % 3),
        }.get(rank, lambda: None)(),
    ][kind]()


def weights(how="ddp"):
    join()
    net = sharded(how) if how.startswith("fsdp") else DistributedDataParallel(small_net())
    if how == "unknown_torch":
        time.sleep(LONG if rank == ODD else 0)
    train(net, 5)
    local = [getattr(one, "_local_tensor", one).detach() for one in net.parameters()]
    digest = hashlib.sha256(b"".join(one.numpy().tobytes() for one in local)).hexdigest()
    Path(f"weights{rank}").write_text(digest)
    dist.barrier()


def sabotaged(what):
    from stoker._job.watch import c10d_hooks
    from stoker._job.watch.rank import Rank

    def fail(*_):
        raise ZeroDivisionError

    if what == "torch":
        del dist.ProcessGroup.unbox
    elif what == "stoker" and rank == ODD:
        Rank.follow = fail
    elif what == "watching":
        c10d_hooks.install = fail
    weights("unknown_torch")


def compiled():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    @torch.compile(backend=backend)
    def step(values):
        values = values + 1
        dist.barrier()
        dist.all_reduce(values)
        return values * 2

    join()
    for count in (2, 2):
        if rank == ODD:
            torch._dynamo.reset()
        assert step(torch.zeros(count)).tolist() == [2.0 * size] * count
    assert len(graphs) == (4 if rank == ODD else 2), graphs
    dist.barrier()


def script(path, *arguments):
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")


def main():
    global rank, size
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        os.environ["RANK"] = os.environ["OMPI_COMM_WORLD_RANK"]
        os.environ["WORLD_SIZE"] = os.environ["OMPI_COMM_WORLD_SIZE"]
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 0))
    globals()[sys.argv[1]](*sys.argv[2:])


if __name__ == "__main__":
    main()
