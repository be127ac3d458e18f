"""transformers' Trainer and Lightning's Fabric, with Stoker's loader beside torch's."""

import functools
import importlib
import os
import subprocess
import sys

import pytest
import torch
from launch import Outcomes
from training import LOADERS, Noisy, flat, indices, rows, weights

import stoker

ROWS = [{"x": torch.tensor(float(index)), "labels": index} for index in range(19)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.dropout = torch.nn.Parameter(torch.ones(())), torch.nn.Dropout(0.2)

    def forward(self, x, labels):
        return {"loss": (self.dropout(self.scale * x) - 1).square().mean(), "logits": x}


class Augmented(list):
    def __getitem__(self, index):
        return {"x": ROWS[index]["x"] + torch.rand(()), "labels": index}


def trainer_of(kind, folder):
    transformers = importlib.import_module("transformers")

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(LOADERS[kind](Augmented(ROWS), 4, shuffle=True))

        def get_eval_dataloader(self, eval_dataset=None):
            return self.accelerator.prepare(LOADERS[kind](ROWS, 4))

        get_test_dataloader = get_eval_dataloader

    settings = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_steps": 1}
    settings |= {"ddp_backend": "gloo"} if "RANK" in os.environ else {}
    settings |= {"per_device_eval_batch_size": 4, "num_train_epochs": 2, "learning_rate": 0.01}
    arguments = transformers.TrainingArguments(str(folder / kind), **settings)
    return Trainer(Model(), arguments, train_dataset=ROWS, eval_dataset=ROWS)


def evaluate_and_train(kind, folder):
    trainer = trainer_of(kind, folder)
    seen = trainer.evaluate()["eval_loss"], trainer.predict(ROWS).label_ids.tolist()
    return *seen, trainer.train().global_step, weights(trainer.model)


def resume(folder, step):
    trainer = trainer_of("stoker", folder)
    trainer.args.save_strategy = "no"
    trainer.train(resume_from_checkpoint=str(folder / "stoker" / f"checkpoint-{step}"))
    return weights(trainer.model)


def fabric(kind, package):
    devices = int(os.environ.get("WORLD_SIZE", 1))
    strategy = "ddp" if devices > 1 else "auto"
    fabric = importlib.import_module(package).Fabric(
        accelerator="cpu", strategy=strategy, devices=devices
    )
    fabric.launch()
    torch.manual_seed(fabric.global_rank)
    train, validation = fabric.setup_dataloaders(
        LOADERS[kind](Noisy(24), 4, shuffle=True), LOADERS[kind](Noisy(23), 4)
    )
    whole = fabric.setup_dataloaders(LOADERS[kind](Noisy(9), 4), use_distributed_sampler=False)
    return {
        "left early": [indices([rows(next(iter(train)))]) for _ in range(3)],
        "epoch": indices(map(rows, train)),
        "fixed": [(len(one), indices(map(rows, one))) for one in (validation, whole)],
    }


def fabric_resumed(folder):
    def build():
        return fabric.setup_dataloaders(stoker.DataLoader(Noisy(24), 4, shuffle=True))

    devices = int(os.environ.get("WORLD_SIZE", 1))
    fabric = importlib.import_module("lightning").Fabric(accelerator="cpu", devices=devices)
    fabric.launch()
    loader, resumed = build(), build()
    batches = iter(loader)
    next(batches)
    fabric.save(folder / "fabric.pt", {"loader": loader})
    fabric.load(folder / "fabric.pt", {"loader": resumed})
    return [list(map(rows, [*rest, *one])) for rest, one in ((batches, loader), (resumed, resumed))]


STEPS = [1, 3, 5]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @functools.cache
    def outcomes(size):
        folder = tmp_path_factory.mktemp("trainer")
        scenarios = {kind: (evaluate_and_train, kind, folder) for kind in LOADERS}
        scenarios |= {step: (resume, folder, step) for step in STEPS}
        scenarios |= {("fabric", kind): (fabric, kind, "lightning.fabric") for kind in LOADERS}
        scenarios["lightning_fabric"] = (fabric, "stoker", "lightning_fabric")
        return Outcomes(size, scenarios | {"fabric resumed": (fabric_resumed, folder)})

    return outcomes


sizes = pytest.mark.parametrize("size", [None, 2])


@sizes
def test_the_trainer_has_the_loss_rows_and_steps_of_torchs_loader(run, size):
    for ours, theirs in zip(run(size)["stoker"], run(size)["torch"], strict=True):
        assert ours[0] == pytest.approx(theirs[0])
        assert ours[1:3] == theirs[1:3]
        assert ours[1] == list(range(19))


@sizes
@pytest.mark.parametrize("step", STEPS)
def test_a_resumed_trainer_ends_with_the_same_weights(run, size, step):
    assert run(size)[step] == [rank[3] for rank in run(size)["stoker"]]


@sizes
@pytest.mark.parametrize("name", [("fabric", "stoker"), "lightning_fabric"])
def test_fabric_sets_the_loader_up_as_it_does_torchs(run, size, name):
    ours, theirs = run(size)[name], run(size)["fabric", "torch"]
    assert [rank["fixed"] for rank in ours] == [rank["fixed"] for rank in theirs]
    for ranks in (ours, theirs):
        assert sorted(flat(rank["epoch"] for rank in ranks)) == list(range(24))
        assert len(set(map(tuple, ranks[0]["left early"]))) == 3


@sizes
def test_fabric_saves_and_loads_the_position(run, size):
    assert all(whole == resumed for whole, resumed in run(size)["fabric resumed"])


@pytest.mark.parametrize("imports", ["stoker, accelerate", "accelerate, stoker"])
def test_accelerate_may_be_imported_first_or_last(imports):
    script = f"""if True:
        import {imports}
        prepared = accelerate.Accelerator(cpu=True).prepare(stoker.DataLoader(range(9), 4))
        assert prepared.total_batch_size == 4
        assert len(accelerate.skip_first_batches(prepared, 1)) == 2
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=240)
