"""Jobs that train with stoker.ddp.MicroBatches, on however many ranks they are started."""

import hashlib
import os
import random
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from launch import die_together, join_group
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.models.resnet import BasicBlock

import stoker
from stoker._job.micro_batches import exchange

# 12 micro-batches, and a last batch that leaves a lone row and some ranks with nothing to do.
GLOBAL, SIZE, SAMPLES = 48, 4, 117
STEPS = 6


def place():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def join():
    if "RANK" in os.environ:
        join_group()


def resnet():
    down = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16, momentum=None))
    stem = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
    blocks = BasicBlock(8, 8), BasicBlock(8, 16, 2, down)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(16), nn.Linear(16, 5)
    return nn.Sequential(*stem, *blocks, *head).to(memory_format=torch.channels_last)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 16)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(16, 2, 32, 0.2, batch_first=True) for _ in range(2))
        )

    def forward(self, tokens):
        return self.layers(self.words(tokens)).mean(1) @ self.words.weight.T


class Oddities(nn.Module):
    """Parameters that seldom or never get a gradient, other dtypes, and buffers of other kinds."""

    def __init__(self):
        super().__init__()
        self.first = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 5))
        self.seldom, self.never = nn.Linear(5, 5), nn.Linear(5, 5)
        self.frozen = nn.BatchNorm1d(5).requires_grad_(False)
        self.brain = nn.Parameter(torch.randn(5).bfloat16())
        self.half_ = nn.Parameter(torch.randn(5).half())
        self.wave = nn.Parameter(torch.randn(5, dtype=torch.complex64))
        self.turned = nn.Parameter(torch.randn(5, 5).T)
        self.twins = nn.ParameterList(torch.randn(1, 5) for _ in range(2))
        self.register_buffer("mask", torch.tensor([0, 0, 0, 0, -torch.inf]))

    def forward(self, values):
        values = self.frozen.eval()(self.first(values)) @ self.turned
        if random.random() < 0.15:
            values = self.seldom(values) * np.random.rand()
        shift = self.twins[0].view(5) + self.twins[1].view(5)
        return values * self.brain + self.half_ * self.wave.abs() + shift + self.mask.clamp(-1)


MODELS = {"resnet": resnet, "transformer": Transformer, "oddities": Oddities}


class Data(torch.utils.data.Dataset):
    def __init__(self, kind, changed=None):
        source = torch.Generator().manual_seed(1)
        self.labels = torch.randint(5, (SAMPLES,), generator=source)
        if kind == "transformer":
            self.inputs = torch.randint(5, (SAMPLES, 7), generator=source)
        else:
            shape = (3, 8, 8) if kind == "resnet" else (6,)
            self.inputs = torch.randn(SAMPLES, *shape, generator=source)
        if changed is not None:
            self.inputs[changed] += 1

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        inputs = self.inputs[index]
        noise = torch.rand(()) if inputs.is_floating_point() else 0
        return inputs + noise, self.labels[index]


def loader_of(data, whole=GLOBAL, **options):
    options = {"shuffle": True, "seed": 3, "distributed": True} | options
    return stoker.DataLoader(data, whole // place()[1], **options)


def bits(model, optimizer):
    """A digest of each weight, buffer and state of the optimizer."""
    tensors = dict(model.state_dict())
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"state.{number}.{key}": value for key, value in state.items()}
    return {
        name: hashlib.sha256(bytes(value.reshape(-1).clone().view(torch.uint8).numpy())).hexdigest()
        for name, value in tensors.items()
    }


def train(kind, scaled=False, save=None, load=None, size=SIZE, changed=None, outside=None):
    """It saves before the first epoch's short batch, and then takes one more step."""
    rank, _ = place()
    # Only rank 0's seed may matter, and not even that after a resume.
    seed = rank + 100 * bool(load)
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
    model, loader = MODELS[kind](), loader_of(Data(kind, changed))
    scale = nn.Parameter(torch.ones(()))
    trained = [*model.parameters(), *([scale] if outside == "parameter" else [])]
    if kind == "transformer":
        optimizer = torch.optim.AdamW(trained, 0.01)
    else:
        optimizer = torch.optim.SGD(trained, 0.02, momentum=0.9, weight_decay=0.01)
    scaler = torch.amp.GradScaler("cpu", growth_interval=2, enabled=scaled)
    parts = model, optimizer, loader, scaler
    if load:
        for part, state in zip(parts, torch.load(load), strict=True):
            part.load_state_dict(state)
    micro_batches = stoker.ddp.MicroBatches(model, size)
    steps = 2 if load else 0
    for epoch in range(2):
        loader.set_epoch(epoch)
        for inputs, labels in loader:
            optimizer.zero_grad(set_to_none=kind != "resnet")
            if kind == "resnet":
                inputs = inputs.contiguous(memory_format=torch.channels_last)
            if outside == "mixing":
                inputs = inputs + inputs.flip(0)
            for rows, targets in micro_batches((inputs, labels.clone())):
                with torch.autocast("cpu", torch.bfloat16, enabled=scaled):
                    loss = cross_entropy(model(rows), targets) * scale
                # One micro-batch in eight overflows in this step.
                overflows = scaled and steps == 3 and random.random() < 1 / 8
                scaler.scale(loss * (torch.inf if overflows else 1)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            steps += 1
            if save and steps == 2 and rank == 0:
                torch.save([part.state_dict() for part in parts], save)
            if save and steps == 3:
                return None
    assert steps == STEPS
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    return bits(model, optimizer) | {"scale": scaler.get_scale()}


def in_small_buckets(kind):
    """Some tensors then fill several buckets alone."""
    with mock.patch.dict(exchange._BUCKET_BYTES, cpu=4 * (1000 + 7 * place()[1])):
        return train(kind)


def gathered_as_on_a_device(kind):
    with mock.patch.object(exchange, "_SLOW_ALL_GATHER", ()):
        return in_small_buckets(kind)


def killed(jobs, folder):
    join()
    for name, arguments in jobs.items():
        train(*arguments, save=folder / name)
    die_together()


def resumed(arguments, path):
    return train(*arguments, load=path)


def rows_seen():
    """Of two epochs, in batches of every kind of column."""
    data = [{"number": i, "name": f"n{i}", "boxes": torch.ones(i % 3, 4)} for i in range(SAMPLES)]

    def collate(samples):
        columns = {key: [sample[key] for sample in samples] for key in samples[0]}
        return columns | {"number": np.array(columns["number"]), "epoch": None}

    model = nn.Linear(1, 1)
    micro_batches, loader = (
        stoker.ddp.MicroBatches(model, SIZE),
        loader_of(data, collate_fn=collate),
    )
    seen = []
    with torch.no_grad():
        for step, batch in enumerate(batch for _ in range(2) for batch in loader):
            for part in micro_batches(batch):
                numbers = part["number"].tolist()
                assert part["name"] == [f"n{i}" for i in numbers]
                assert [len(boxes) for boxes in part["boxes"]] == [i % 3 for i in numbers]
                draws = torch.rand(()).item(), random.random(), np.random.rand()
                seen.append((step, numbers, draws))
    return seen


@torch.no_grad()
def rows_evaluated():
    """The first batch leaves most ranks without a micro-batch."""
    micro_batches = stoker.ddp.MicroBatches(nn.Linear(1, 1), SIZE)
    return sum(len(rows) for batch in loader_of(range(6)) for rows in micro_batches(batch))


def sliced_by_hand():
    """With a short last batch, of which the later ranks have no row."""
    rank, ranks = place()
    torch.manual_seed(rank)
    model, data = Transformer(), Data("transformer")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    micro_batches, each = stoker.ddp.MicroBatches(model, SIZE), GLOBAL // ranks
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for start in range(rank * each, 3 * GLOBAL, GLOBAL):
            optimizer.zero_grad()
            rows = slice(start, start + each)
            for tokens, labels in micro_batches([data.inputs[rows], data.labels[rows]]):
                cross_entropy(model(tokens), labels).backward()
            optimizer.step()
    assert len(caught) == (ranks > 1)
    return bits(model, optimizer)


def bytes_sent():
    """By this rank in one step, over those of a ring all-reduce."""
    _, ranks = place()
    model, sent = nn.Linear(6, 2400, bias=False), []
    all_to_all = dist.all_to_all_single

    def counted(received, values, *arguments, **options):
        sent.append(values.nbytes * (ranks - 1) / ranks)
        return all_to_all(received, values, *arguments, **options)

    micro_batches = stoker.ddp.MicroBatches(model, SIZE)
    with mock.patch.object(dist, "all_to_all_single", counted):
        for rows, _ in micro_batches(next(iter(loader_of(Data("oddities"))))):
            model(rows).sum().backward()
    return sum(sent) / (2 * model.weight.nbytes * (ranks - 1) / ranks) if ranks > 1 else 1


class Queue(nn.Linear):
    def __init__(self):
        super().__init__(6, 5)
        self.register_buffer("latest", torch.zeros(6))

    def forward(self, values):
        self.latest.data[:] = values[0]
        return super().forward(values)


def refusals():
    """Each is raised on every rank, so that none is left waiting."""
    rank, _ = place()
    data = Data("oddities")

    def message(loader, model=None, size=SIZE):
        try:
            model = model or nn.Linear(6, 5)
            for rows, _ in stoker.ddp.MicroBatches(model, size)(next(iter(loader))):
                model(rows).sum().backward()
        except stoker.UsageError as error:
            return str(error)
        return None

    def padded(samples):
        return torch.ones(len(samples), 6), torch.ones(len(samples), 3 + rank)

    interleaved = torch.utils.data.DistributedSampler(data, shuffle=False)
    torchs = torch.utils.data.DataLoader(data, 8, sampler=torch.utils.data.DistributedSampler(data))

    def left_by_one():
        model = nn.Linear(6, 5)
        micro_batches = stoker.ddp.MicroBatches(model, SIZE)
        with pytest.raises(stoker.UsageError) as error:
            for batch in loader_of(data):
                for rows, _ in micro_batches(batch):
                    if rank == 1:
                        break
                    model(rows).sum().backward()
        return str(error.value)

    return {
        "torch": message(torchs),
        "torch, moved": message([x + 0, y + 0] for x, y in torchs),
        "left": left_by_one(),
        "ranks": message(loader_of(data), size=16),
        "size": message(loader_of(data), size=5),
        "whole": message(loader_of(data, distributed=False)),
        "sampler": message(stoker.DataLoader(data, 8, sampler=interleaved)),
        "padding": message(loader_of(data, collate_fn=padded)),
        "models": message(loader_of(data), nn.Linear(6, 5 + rank)),
        "buffer": message(loader_of(data), Queue(), GLOBAL // place()[1]),
        "ddp": message(loader_of(data), nn.parallel.DistributedDataParallel(nn.Linear(6, 5))),
    }


def in_a_subgroup():
    """The last two ranks train alone."""
    rank, ranks = place()
    group = dist.new_group([ranks - 2, ranks - 1])
    if rank < ranks - 2:
        return None
    return one_step(group, rank=rank - ranks + 2, world_size=2, seed=rank - ranks + 2)


def one_step(group=None, rank=0, world_size=1, seed=0):
    torch.manual_seed(seed)
    model = Oddities()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    share = {"rank": rank, "world_size": world_size, "seed": 3}
    loader = stoker.DataLoader(Data("oddities"), GLOBAL // world_size, **share)
    for rows, labels in stoker.ddp.MicroBatches(model, SIZE, group=group)(next(iter(loader))):
        cross_entropy(model(rows), labels).backward()
    optimizer.step()
    return bits(model, optimizer)


def recorded(kind="resnet", dies=False, **options):
    join()
    result = train(kind, **options)
    if dies:
        die_together()
    if dist.is_initialized():
        dist.barrier()
    return result
