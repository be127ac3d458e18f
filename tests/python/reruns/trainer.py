"""trainer.py MODE[+lightning|+compile] [ARGUMENT]: a job with at most one reason not to repeat."""

import hashlib
import os
import random
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import stoker

mode, argument = [*sys.argv[1:], ""][:2]
mode, _, harness = mode.partition("+")
first_unsteady = int(argument) if mode == "race" else 0
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
if mode == "early":
    torch.manual_seed(0 if argument == "cured" else os.getpid())  # a fork has its parent's state
    teacher = nn.Linear(6, 6).requires_grad_(False)
torch.manual_seed(0)
random.seed(0)
own = np.random.default_rng(0 if argument == "cured" else None)


@torch.library.custom_op("trainer::wobble", mutates_args=())
def wobble(values: torch.Tensor) -> torch.Tensor:
    """Stands for a kernel with a race, and unlike one never comes out the same twice."""
    errors = {"race": np.random.default_rng().random(), "threads": torch.get_num_threads()}
    return values + 0.01 * errors.get(mode, 0) * (rank == size - 1)


wobble.register_fake(torch.empty_like)


class Unsteady(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        return values * 1

    @staticmethod
    def backward(_, gradient):
        return wobble(gradient) if step >= first_unsteady else gradient


class Gate(nn.Module):
    def forward(self, values):
        noise = torch.Generator()
        noise.manual_seed(os.getpid() if mode == "generator" and argument != "cured" else 0)
        scratch = torch.empty(values.shape).copy_(torch.rand(values.shape, generator=noise))
        wobble(values.detach().sum())  # as for a log: it reaches no weight
        return Unsteady.apply(values + scratch).relu_().t().contiguous().t()


class PlainGate(nn.Module):
    def forward(self, values):
        return Unsteady.apply(values).relu()


def fit_with_lightning():
    import lightning

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = model

        def training_step(self, inputs, number):
            global step
            step = number
            return self.net(inputs).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(Lit(), batches())


def mixed(inputs):
    """What the loop does to a batch. Once cured, its generator has a seed."""
    if mode == "early":
        return teacher(inputs)
    if mode == "number":
        return inputs * own.beta(2, 2)
    if mode == "array":
        return inputs + torch.from_numpy(own.random(6, np.float32))
    return inputs


def log(step):
    """Every other run logs, as if by the clock."""
    if mode not in ("torch", "random") or step != 1:
        return
    if int(os.environ["STOKER_RECORD"].rpartition("-")[2]) % 2 == 0:
        state = stoker.rng_state()
        print(torch.randint(9, ()) if mode == "torch" else random.random())
        if argument == "cured":
            stoker.set_rng_state(state)


def batches():
    if mode != "pack":
        return torch.utils.data.DataLoader(torch.randn(12, 6), 4, shuffle=True)
    steps = stoker.transforms
    transform = steps.Compose([steps.Resize((1, 2)), steps.ToTensor()])
    loader = stoker.DataLoader(stoker.Shards(argument, transform), 25, shuffle=True, seed=1)
    return (images.flatten(1) for images, _ in loader)


def break_the_recorder():
    from stoker._job import ledger
    from stoker._job.ledger import recording

    ledger.recorder.at_step(int(argument), lambda: delattr(recording, "fields_of"), tuple)


if mode == "unrecorded":
    break_the_recorder()
body = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.2), Gate())
model = trained = nn.Sequential(body, nn.Linear(8, 1))
if size > 1:
    dist.init_process_group("gloo")
    trained = nn.parallel.DistributedDataParallel(model)
if harness == "compile":
    body[2] = PlainGate()
    trained = torch.compile(model, backend="aot_eager", fullgraph=True)
if harness == "lightning":
    fit_with_lightning()
else:
    optimizer = torch.optim.AdamW(model.parameters())
    for step, inputs in enumerate(batches()):
        optimizer.zero_grad()
        trained(mixed(inputs)).square().mean().backward()
        if mode == "rate":
            optimizer.param_groups[0]["lr"] = own.uniform(0.01, 0.1)
        optimizer.step()
        log(step)
weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
print("weights", hashlib.sha256(weights).hexdigest())
