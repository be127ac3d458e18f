"""Small training jobs, each with a way to diverge and the cure that `stoker diff` advises."""

import hashlib
import os
import random

import numpy as np
import torch
import torch.distributed as dist
from launch import die_together, join_group
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

import stoker

SAMPLES, BATCH = 32, 8
STEPS_AN_EPOCH = SAMPLES // BATCH


def digest(model):
    tensors = model.state_dict().values()
    return hashlib.sha256(b"".join(t.numpy().tobytes() for t in tensors)).hexdigest()


def seed_all(seed=0):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class Points(Dataset):
    def __init__(self, augment=None, count=SAMPLES):
        source = torch.Generator().manual_seed(1)
        self.inputs = torch.randn(count, 12, generator=source)
        self.labels = torch.randint(5, (count,), generator=source)
        self.augment = augment

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        noise = 0 if self.augment is None else self.augment()
        return self.inputs[index] + noise, self.labels[index]


def network(width=16):
    layers = nn.Linear(12, width), nn.BatchNorm1d(width), nn.Tanh(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(width, 5))


def sgd(model, lr=0.1):
    return torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)


def train(model, loader, optimizer=None, epochs=2, after_epoch=tuple):
    optimizer = optimizer or sgd(model)
    for _ in range(epochs):
        for inputs, labels in loader:
            optimizer.zero_grad()
            cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        after_epoch()
    return digest(model)


def plain(seed=0, lr=0.1, changed=None, augment=None, loader=DataLoader, **options):
    seed_all(seed)
    data, model = Points(augment), network()
    if changed is not None:
        data.inputs[changed, 3] += 1e-3
    return train(model, loader(data, BATCH, **({"shuffle": True} | options)), sgd(model, lr))


def own_generator(seed=None):
    generator = np.random.default_rng(seed)
    return plain(augment=lambda: generator.random())


def worker_noise(workers, loader=DataLoader):
    return plain(augment=lambda: torch.rand(12), num_workers=workers, loader=loader)


def own_shuffle(seed):
    return plain(generator=torch.Generator().manual_seed(seed))


def validated(evaluate=True, own_generator=False):
    seed_all()
    model = network()
    held_out = DataLoader(Points(), 16, generator=torch.Generator() if own_generator else None)

    @torch.no_grad()
    def after_epoch():
        for _ in held_out if evaluate else ():
            pass

    return train(model, DataLoader(Points(), BATCH), after_epoch=after_epoch)


class Lookup(nn.Module):
    """Indexing's backward adds with atomics, on two threads or more."""

    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.randn(20, 48))
        self.out = nn.Linear(48, 5)

    def forward(self, tokens):
        return self.out((self.rows[tokens] * torch.rand(*tokens.shape, 1)).mean(1))


def atomics(cured=False):
    torch.set_num_threads(2)
    stoker.deterministic(0) if cured else seed_all()
    data = Points()
    data.inputs = torch.randint(20, (SAMPLES, 8192))
    return train(Lookup(), DataLoader(data, BATCH), epochs=3)


def threads(count):
    """Batch normalization splits its sums among the threads."""
    torch.set_num_threads(count)
    return plain()


def checkpointed(path, mode, forget=()):
    """`mode` is "save", which also goes on to the end, or "resume"."""
    seed_all(0 if mode == "save" else 9)
    model = network()
    optimizer, loader = sgd(model), DataLoader(Points(), BATCH, shuffle=True)
    if mode == "save":
        train(model, loader, optimizer, epochs=1)
        torch.save([model.state_dict(), optimizer.state_dict(), stoker.rng_state()], path)
    else:
        weights, state, generators = torch.load(path, weights_only=True)
        model.load_state_dict(weights)
        if "optimizer" not in forget:
            optimizer.load_state_dict(state)
        if "rng" not in forget:
            stoker.set_rng_state(generators)
    return train(model, loader, optimizer, epochs=1)


def distributed(bucket_mb=25, hook=False, path=None, mode=None):
    """With a `path`, it saves in the first epoch ("save", "kill") or resumes there."""
    join_group()
    seed_all()
    model, rank = network(width=96), dist.get_rank()
    torch.manual_seed(rank)
    optimizer = sgd(model)
    data = Points(lambda: torch.rand(12), count=60)
    loader = stoker.DataLoader(data, 4, shuffle=True, seed=3, distributed=True)
    parts = model, optimizer, loader
    if mode == "resume":
        *states, generators = torch.load(f"{path}{rank}", weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    ddp = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mb)
    if hook:
        ddp.register_comm_hook(None, stoker.ddp.fixed_order_hook)
    if mode == "resume":
        stoker.set_rng_state(generators)
    for epoch in range(2):
        loader.set_epoch(epoch)
        for step, (inputs, labels) in enumerate(loader):
            optimizer.zero_grad()
            cross_entropy(ddp(inputs), labels).backward()
            optimizer.step()
            if mode in ("save", "kill") and (epoch, step) == (0, 2):
                states = [part.state_dict() for part in parts]
                torch.save([*states, stoker.rng_state()], f"{path}{rank}")
            if mode == "kill" and step == 3:
                die_together()
    del ddp
    dist.barrier()
    dist.destroy_process_group()
    return digest(model)


# In these, sample 21 is changed on request. Without shuffling it is in the third batch.


def _data(changed):
    seed_all()
    data = Points()
    data.inputs[21, 0] += changed
    return DataLoader(data, BATCH)


def under_lightning(changed=False):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch, _):
            return cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch, _):
            self.net(batch[0])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    loader, module = _data(changed), Module()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
    trainer.fit(module, loader, DataLoader(loader.dataset, BATCH))
    return digest(module)


def under_accelerate(changed=False):
    from accelerate import Accelerator

    accelerator, loader, model = Accelerator(cpu=True), _data(changed), network()
    model, optimizer, loader = accelerator.prepare(model, sgd(model), loader)
    return train(model, loader, optimizer)


def fully_sharded(changed=False):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_group()
    loader, model = _data(changed and dist.get_rank() == 1), network()
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = sgd(model)
    for inputs, labels in loader:
        optimizer.zero_grad()
        cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    dist.barrier()
    shards = (getattr(t, "_local_tensor", t).numpy() for t in model.state_dict().values())
    return hashlib.sha256(b"".join(shard.tobytes() for shard in shards)).hexdigest()


def accumulating(changed=False):
    loader, model = _data(changed), network()
    optimizer = sgd(model)
    for number, (inputs, labels) in enumerate(batch for _ in range(4) for batch in loader):
        cross_entropy(model(inputs), labels).backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
    return digest(model)


def mixed_precision(changed=False):
    """The scaler skips the first batch, whose loss is infinite."""
    loader, model = _data(changed), network()
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    for number, (inputs, labels) in enumerate(batch for _ in range(2) for batch in loader):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = cross_entropy(model(inputs), labels) * (1 if number else float("inf"))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return digest(model)


def two_optimizers(changed=False):
    loader, models = _data(changed), (network(), network())
    optimizers = sgd(models[0]), torch.optim.Adam(models[1].parameters())
    for inputs, labels in loader:
        for model, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    return hashlib.sha256("".join(map(digest, models)).encode()).hexdigest()


def compiled(changed=False):
    """The optimizer's step is in the compiled function too."""
    loader, model = _data(changed), network()
    optimizer = sgd(model)

    @torch.compile(backend="aot_eager")
    def step(inputs, labels):
        optimizer.zero_grad()
        cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    for _ in range(2):
        for batch in loader:
            step(*batch)
    return digest(model)


def unusual(changed=False):
    """A closure that runs many times, an optimizer within another, a tensor of no module's, and a
    batch that is a mapping with strings."""

    class Outer(torch.optim.LBFGS):
        def step(self, closure):
            return super().step(closure)

    torch.optim.LBFGS([torch.zeros(1)])  # which hooks the base class too
    data = _data(changed).dataset
    samples = [{"x": x, "label": y, "path": f"{os.getpid()}/{i}"} for i, (x, y) in enumerate(data)]
    weights = torch.zeros(12, 5, requires_grad=True)
    optimizer = Outer([weights], max_iter=3)
    for batch in (batch for _ in range(2) for batch in DataLoader(samples, BATCH)):

        def closure(batch=batch):
            optimizer.zero_grad()
            loss = cross_entropy(batch["x"] @ weights, batch["label"])
            loss.backward()
            return loss

        optimizer.step(closure)
    return hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest()


def run(folder, settings, job, options):
    """The body of a process. Without a folder, nothing is recorded."""
    from stoker._job import ledger

    if folder is not None:
        ledger.record(folder, **settings)
    return job(**options)
