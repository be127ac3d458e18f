"""mistakes.py STYLE MISTAKE [fixed]: a script with one mistake, or with Stoker's fix for it.

A job that gets to its end checks that all ranks have the same weights.
"""

import contextlib
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

style, mistake = sys.argv[1:3]
is_fixed = "fixed" in sys.argv
ROWS = torch.randn(36, 4, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.boxes = nn.Linear(4, 4), nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4) if mistake == "validation" else nn.Identity()
        self.calls = 0

    def forward(self, rows):
        self.calls += 1
        rows = self.norm(self.trunk(rows))
        has_boxes = not happens("unused", self.calls == 2)
        return rows.square().mean() + (self.boxes(rows).square().mean() if has_boxes else 0)


def happens(name, condition=True):
    return mistake == name and condition and dist.get_rank() == 1


def agreed(flag):
    if not is_fixed:
        return flag
    flag = torch.tensor(int(flag))
    dist.all_reduce(flag, dist.ReduceOp.MAX)
    return bool(flag)


def own_rows():
    return ROWS[: 16 if happens("unequal") else 12]


def check(net):
    own = nn.utils.parameters_to_vector(net.parameters()).detach()
    first = own.clone()
    dist.broadcast(first, 0)
    assert own.equal(first)


def plain():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    net = nn.parallel.DistributedDataParallel(Net(), find_unused_parameters=is_fixed)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    loader = DataLoader(ROWS, 4, sampler=DistributedSampler(ROWS))
    if mistake == "unequal":
        loader = DataLoader(own_rows(), 4)
    for epoch in range(2):
        with net.join() if is_fixed and mistake == "unequal" else contextlib.nullcontext():
            for step, rows in enumerate(loader):
                loss = net(rows)
                if mistake.startswith("skip") and agreed(happens(mistake, step == 1)):
                    continue
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if mistake in ("unused", "skip_and_log"):
                    dist.all_reduce(loss.detach())
                if mistake == "break" and agreed(happens("break", step == 1)):
                    break
        if rank == 0 and mistake == "validation":
            with torch.no_grad():
                (net.module if is_fixed else net)(ROWS)
        if mistake == "stop" and agreed(happens("stop", epoch == 0)):
            break
        if mistake in ("validation", "break"):
            dist.barrier()
    check(net)


def accumulation():
    dist.init_process_group("gloo")
    net = nn.parallel.DistributedDataParallel(Net())
    for step, rows in enumerate(DataLoader(ROWS, 4)):
        is_local = (step + happens("no_sync", not is_fixed)) % 2 == 1
        with net.no_sync() if is_local else contextlib.nullcontext():
            net(rows).backward()
        dist.barrier()
    check(net)


def lookalikes():
    """These resemble other mistakes, or are none."""
    dist.init_process_group("gloo")
    rank, net = dist.get_rank(), nn.parallel.DistributedDataParallel(Net())
    for name in {f"shard {rank} {part}" for part in range(2)}:
        for step, rows in enumerate(DataLoader(ROWS, 12)):
            net(rows).backward()
            if step == 0 or happens("extra_log", step == 1):
                dist.all_reduce(torch.ones(1))
        size = len(name) + happens("gather")
        dist.all_gather([torch.ones(size) for _ in range(3)], torch.ones(size))
        if agreed(happens("stop")):
            break
    if rank == 1:
        dist.barrier()
    else:
        print("waiting")
        dist.barrier()


def reductions():
    """The names' order differs, as that of a set does under different hash seeds."""
    dist.init_process_group("gloo")

    class Names(set):
        def __iter__(self):
            return iter(sorted(set.__iter__(self), reverse=dist.get_rank() == 1))

    sums = {f"layer{n}": torch.full((4 + n * (mistake == "sizes"),), float(n)) for n in range(4)}
    names = sorted(sums) if is_fixed else Names(sums)
    for name in names:
        dist.all_reduce(sums[name])
    is_right = [one[0] / dist.get_world_size() for one in sums.values()] == [0, 1, 2, 3]
    assert is_right == is_fixed


def sharded():
    from torch.distributed import fsdp

    dist.init_process_group("gloo")
    net = fsdp.FullyShardedDataParallel(Net(), device_id=torch.device("cpu"))
    net(ROWS).backward()
    if is_fixed:
        assert net.state_dict()["trunk.weight"].shape == (4, 4)
    elif dist.get_rank() == 0:
        net.state_dict()
    dist.barrier()


def metric():
    import torchmetrics

    dist.init_process_group("gloo")
    mean = torchmetrics.MeanMetric()
    mean.update(dist.get_rank())
    is_reporter = mistake == "compute" and dist.get_rank() < 1
    if is_fixed or is_reporter:
        assert mean.compute() == 1
    dist.barrier()


def accelerate():
    from accelerate import Accelerator, DistributedDataParallelKwargs

    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)] if is_fixed else []
    accelerator = Accelerator(cpu=True, kwargs_handlers=handlers)

    def triggered(flag):
        if flag and is_fixed:
            accelerator.set_trigger()
        return accelerator.check_trigger() if is_fixed else flag

    def prepare_data():
        accelerator.wait_for_everyone()

    if mistake == "barrier" and (is_fixed or accelerator.is_main_process):
        prepare_data()
    with accelerator.main_process_first():
        loader = DataLoader(ROWS, 4, shuffle=True)
    net = Net()
    net, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.01))
    is_unequal = mistake == "unequal" and not is_fixed
    loader = DataLoader(own_rows(), 4) if is_unequal else accelerator.prepare(loader)
    for epoch in range(2):
        for step, rows in enumerate(loader):
            loss = net(rows)
            if triggered(happens("skip", step == 1)):
                continue
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
            if mistake == "unused":
                accelerator.reduce(loss.detach())
        if triggered(happens("stop", epoch == 0)):
            break
    accelerator.wait_for_everyone()
    check(net)


def lightning():
    import lightning as L

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def train_dataloader(self):
            return DataLoader(own_rows(), 4)

        def on_fit_start(self):
            if mistake == "log_dir" and (is_fixed or self.trainer.is_global_zero):
                assert self.trainer.log_dir

        def training_step(self, batch, _step):
            return self.net(batch)

        def on_train_batch_end(self, output, *_):
            if mistake == "unused":
                self.all_gather(output["loss"])

        def validation_step(self, batch, _step):
            self.log("loss", self.net(batch), sync_dist=True)
            if happens("keys"):
                self.log("rare", 1.0, sync_dist=not is_fixed)
            pairs = [("cats", 1.0), ("dogs", 100.0)] if mistake == "swapped" else []
            for key, value in pairs[self.global_rank % 2 :][:1] if not is_fixed else pairs:
                self.log(f"mean {key}", value, sync_dist=True)

        def on_train_epoch_end(self):
            stop = happens("stop", self.current_epoch == 0)
            if is_fixed:
                stop = self.trainer.strategy.reduce_boolean_decision(stop, all=False)
            self.trainer.should_stop = stop

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = L.Trainer(
        accelerator="cpu",
        devices=3,
        strategy="ddp_find_unused_parameters_true" if is_fixed else "ddp",
        max_epochs=2,
        limit_train_batches=3 if is_fixed else None,
        limit_val_batches=1 if mistake in ("keys", "swapped") else 0,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module := Module(), val_dataloaders=DataLoader(ROWS, 4))
    check(module)


def transformers():
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(Net):
        def forward(self, rows):
            return {"loss": super().forward(rows)}

    class Stopper(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= agreed(happens("stop", state.global_step == 2))

    options = TrainingArguments(
        "output",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=3,
        num_train_epochs=1,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        ddp_find_unused_parameters=is_fixed,
    )
    rows = [{"rows": row} for row in ROWS]
    Trainer(model := Model(), options, train_dataset=rows, callbacks=[Stopper()]).train()
    check(model)


globals()[style]()
dist.barrier()
