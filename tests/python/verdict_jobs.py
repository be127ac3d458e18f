"""Jobs whose cause is easily mistaken, each with the cure that `stoker diff` advises."""

import copy
import multiprocessing
import random
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import recorded_jobs
import torch
from recorded_jobs import BATCH, Points, digest, network, seed_all, sgd
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Subset

import stoker


@contextmanager
def generators_kept():
    state = stoker.rng_state()
    yield
    stoker.set_rng_state(state)


def loop(model, forward=None, after_step=tuple, loader=None, optimizer=None, accumulate=1):
    optimizer, loader = optimizer or sgd(model), loader or DataLoader(Points(), BATCH)
    for number, (inputs, labels) in enumerate(batch for _ in range(2) for batch in loader):
        cross_entropy((forward or model)(inputs), labels).backward()
        if (number + 1) % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
            after_step()


# Modules that no optimizer trains


def averaged(decay=0.9, inside=False, path=None, mode=None, keeps=True):
    """With `inside`, the average is a child of the trained module, as under Lightning."""
    seed_all()
    model = network()
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(decay))
    holder = nn.ModuleDict({"model": model, "average": average}) if inside else None
    optimizer = sgd(model)
    parts = [model, optimizer, *([average] if keeps else [])]
    train = partial(loop, model, None, partial(average.update_parameters, model), None, optimizer)
    if mode == "save":
        train()
        torch.save([stoker.rng_state(), *(part.state_dict() for part in parts)], path)
    if mode == "resume":
        generators, *states = torch.load(path)
        for part, state in zip(parts, states, strict=False):
            part.load_state_dict(state)
        stoker.set_rng_state(generators)
    train()
    return digest(holder or model), digest(average)


class Scripted(nn.Module):
    """Like a module of TorchScript's, it calls no hook and keeps its tensors in no dict."""

    def __init__(self, layer):
        super().__init__()
        tensors = dict(layer.named_parameters())
        vars(self)["_parameters"] = SimpleNamespace(items=tensors.items)
        vars(self)["forward"] = partial(nn.functional.linear, **tensors)


def taught(seed=0, scripted=False):
    torch.manual_seed(seed)
    teacher = nn.Linear(12, 5).requires_grad_(False)
    if scripted:
        teacher = Scripted(teacher)
    seed_all()
    model = network()
    loop(model, lambda inputs: model(inputs) - teacher(inputs))


def shrunk_at_the_end(factor=None):
    """The copy lives only between the last step and the exit."""
    seed_all()
    loop(model := network())
    if factor is not None:
        final = copy.deepcopy(model)
        final[0].weight.data *= factor
        return digest(final)
    return None


class Shadow(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.tensors = [weight.detach().clone() for weight in model.parameters()]

    def get_extra_state(self):
        return self.tensors


def shadowed(late):
    """With `late`, the module is made after the last step, and only to be saved."""
    seed_all()
    model = network()
    shadow = None if late else Shadow(model)
    loop(model)
    return len(Shadow(model).state_dict() if late else shadow.tensors)


# Unusual steps


def clamped(limit):
    seed_all()
    model = network()
    loop(model, after_step=lambda: model[0].weight.data.clamp_(-limit, limit))


def per_sample_gradients(scale=1):
    seed_all()
    model = nn.Sequential(nn.Linear(12, 8), nn.Dropout(0.3), nn.Linear(8, 5))
    optimizer = sgd(model)

    def loss(weights, row, label):
        return scale * cross_entropy(torch.func.functional_call(model, weights, row), label)

    gradients_of = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")
    for batch in DataLoader(Points(), BATCH):
        gradients = gradients_of(model.state_dict(), *batch)
        for name, weight in model.named_parameters():
            weight.grad = gradients[name].mean(0)
        optimizer.step()
    return digest(model)


# Extra draws


def checkpointed(preserves=None, reentrant=False, accumulate=1):
    seed_all()
    model = network()
    model[1] = nn.Identity()  # whose statistics would move twice

    def forward(inputs):
        options = {"use_reentrant": reentrant, "preserve_rng_state": preserves}
        return checkpoint(model, inputs.requires_grad_(), **options)

    loop(model, None if preserves is None else forward, accumulate=accumulate)


def logging(where=None, own=False):
    """It draws from Python's generator too, from the third step on."""
    seed_all()
    model, steps = network(), []
    source = random.Random(0) if own else random

    def draw(place):
        return source.random() if place == where and len(steps) >= 2 else None

    def forward(inputs):
        draw("forward")
        return model(inputs * random.random())

    loop(model, forward, lambda: (steps.append(1), draw("loop")))


def sampling(evaluates=True, cured=False):
    """Its evaluation leaves dropout on."""
    seed_all()
    model = network()

    @torch.no_grad()
    def evaluate():
        with generators_kept() if cured else nullcontext():
            for inputs, _ in DataLoader(Points(), 16, generator=torch.Generator()):
                model[3](inputs)

    loop(model, after_step=evaluate if evaluates else tuple)


def with_workers(persistent, kind=DataLoader):
    """Persistent workers get a seed only in the first epoch."""
    seed_all()
    options = {"seed": 0} if kind is stoker.DataLoader else {}
    loader = kind(Points(), BATCH, num_workers=1, persistent_workers=persistent, **options)
    loop(network(), loader=loader)


def cut(size=BATCH, hidden=False, count=32):
    """With `hidden`, no attribute of the loader tells its batch size."""
    seed_all()
    batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    options = {"batch_sampler": batches} if hidden else {"batch_size": size}
    loop(network(), loader=DataLoader(Subset(Points(), range(count)), **options))


# transformers' Trainer


class Regressor(nn.Module):
    def __init__(self, preserves):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(12, 8), nn.Dropout(0.3), nn.Linear(8, 5))
        self.preserves = preserves

    def forward(self, x, labels):
        run = partial(checkpoint, self.body, use_reentrant=False, preserve_rng_state=self.preserves)
        logits = self.body(x) if self.preserves is None else run(x)
        return {"loss": cross_entropy(logits, labels), "logits": logits}


class Rows(Points):
    def __getitem__(self, index):
        return dict(zip(("x", "labels"), super().__getitem__(index), strict=True))


def with_trainer(
    output,
    resume=None,
    noisy=False,
    cured=False,
    evaluates=False,
    preserves=None,
    decay=None,
    skips=True,
):
    import transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            if not (cured and noisy):
                return super().get_train_dataloader()
            return self.accelerator.prepare(stoker.DataLoader(data, BATCH, shuffle=True, seed=0))

        def evaluate(self, *arguments, **options):
            with generators_kept() if cured else nullcontext():
                return super().evaluate(*arguments, **options)

    class Averaging(transformers.TrainerCallback):
        def on_step_end(self, *arguments, **options):
            for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                mean.data.lerp_(weight.data, 1 - decay)

    transformers.set_seed(0)
    model, data = Regressor(preserves), Rows(partial(torch.randn, 12) if noisy else None)
    average = decay and copy.deepcopy(model)
    settings = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_steps": 5}
    settings |= {"num_train_epochs": 2, "learning_rate": 0.01, "ignore_data_skip": not skips}
    settings |= {"eval_strategy": "steps", "eval_steps": 2} if evaluates else {}
    arguments = transformers.TrainingArguments(str(output), **settings)
    callbacks = [Averaging()] if decay else []
    trainer = Trainer(
        model, arguments, train_dataset=data, eval_dataset=Rows(), callbacks=callbacks
    )
    trainer.train(resume_from_checkpoint=resume and str(resume))


def record_trainers(folder, runs):
    """Each in a process of its own, which is forked so that transformers is imported once."""
    from transformers import Trainer  # noqa: F401

    for name, options in runs.items():
        options = options | {"output": folder / f"{name}-output"}
        process = multiprocessing.Process(
            target=recorded_jobs.run, args=(folder / name, {}, with_trainer, options)
        )
        process.start()
        process.join()
        assert process.exitcode == 0, name


# Devices


def captured(whole_step):
    """On a double of a device whose events are never ready, a graph is captured after two steps.

    Returns what was done with an event meanwhile, and whether anything was at other times.
    """
    from stoker._job.ledger import steps, values

    is_capturing, touched = [False], {False: [], True: []}

    class Event:
        def __getattr__(self, name):
            return lambda: touched[is_capturing[0]].append(name)

    recorded_jobs.join_group()
    seed_all()
    model = nn.parallel.DistributedDataParallel(network())
    optimizer, (inputs, labels) = sgd(model), Points()[:BATCH]
    values.is_on_host = steps.is_on_host = lambda tensor: False
    steps.CHUNK_BYTES, torch.cpu.Event = 1, Event
    torch.cuda.is_current_stream_capturing = lambda: is_capturing[0]
    for number in range(4):
        is_capturing[0] = number == 2
        torch.cuda.is_initialized = lambda: is_capturing[0]
        next(iter(DataLoader(Points(), BATCH)))
        cross_entropy(model(inputs), labels).backward()
        is_capturing[0] = number == 2 and whole_step
        optimizer.step()
        is_capturing[0] = False
    return touched[True], bool(touched[False])
