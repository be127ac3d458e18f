"""Lightning's Trainer, with Stoker's loader beside torch's."""

import copy
import functools
import importlib
import itertools
import os
import pickle
import pickletools
import zipfile
from pathlib import Path

import lightning as L
import pytest
import torch
from launch import Outcomes, die_together, free_port, run_ranks
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DistributedSampler, WeightedRandomSampler
from training import (
    LOADERS,
    Noisy,
    Rotating,
    Stream,
    flat,
    indices,
    joined,
    loss_of,
    messages,
    numbered,
    rows,
    small_model,
    weights,
)

import stoker

# Neither divides by the ranks or the batch size. An epoch has 5 global batches of 12.
TRAIN, VALIDATION, STEPS = 53, 23, 5


def world_size():
    return int(os.environ.get("WORLD_SIZE", 1))


def trainer_of(package=L, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    if "WORLD_SIZE" in os.environ:
        quiet |= {"strategy": "ddp", "devices": world_size()}
    checkpoints = any(isinstance(c, ModelCheckpoint) for c in settings.get("callbacks", []))
    defaults = {"accelerator": "cpu", "max_epochs": 2, "enable_checkpointing": checkpoints}
    return package.Trainer(**(quiet | defaults | settings))


class Recording:
    """What a LightningModule sees. The schedule's length comes from the Trainer on request."""

    def __init__(self, estimate=True, dropout=0.0):
        super().__init__()
        self.net, self.estimate = small_model(dropout), estimate
        self.seen = {"train": [], "validation": [], "test": [], "steps": []}

    def training_step(self, batch, batch_idx):
        parts = list(batch.values()) if isinstance(batch, dict) else [batch]
        rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        device = str(parts[0][0].device)
        self.seen["steps"].append((self.current_epoch, batch_idx, self.global_step, rate, device))
        self.seen["train"].append(flat(map(rows, parts)))
        return sum(loss_of(self.net, part) for part in parts)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.seen["validation"].append((self.global_step, dataloader_idx, batch[1].tolist()))

    def test_step(self, batch, batch_idx):
        self.seen["test"].append(batch[1].tolist())
        self.log("mean index", batch[1].double().mean(), batch_size=len(batch[1]), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return rows(batch)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        steps = self.trainer.estimated_stepping_batches if self.estimate else 20
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Model(Recording, L.LightningModule):
    pass


class Data(L.LightningDataModule):
    """Makes new loaders each time that it is asked."""

    def __init__(self, kind="stoker", layout="one", **options):
        super().__init__()
        self.kind, self.layout, self.options = kind, layout, options
        self.batch_size = 12 // world_size()

    def loader(self, dataset, **options):
        return LOADERS[self.kind](dataset, self.batch_size, **options)

    def train_dataloader(self):
        dataset = Noisy(TRAIN) if self.layout == "python" else numbered(TRAIN, augment=True)
        if self.layout == "weighted":
            return self.loader(dataset, sampler=WeightedRandomSampler([1] * TRAIN, 30))
        if self.layout == "own sampler":
            return self.loader(dataset, sampler=DistributedSampler(dataset, world_size(), 0))
        if self.layout == "sampler":
            return self.loader(dataset, sampler=Rotating(TRAIN))
        if self.layout == "iterable":
            return self.loader(Stream(TRAIN // world_size()))
        loader = self.loader(dataset, **({"shuffle": True} | self.options))
        if self.layout in ("one", "python"):
            return loader
        both = {"long": loader, "short": self.loader(numbered(20), shuffle=True)}
        return both if self.layout == "dict" else CombinedLoader(both, "min_size")

    def val_dataloader(self):
        loader = self.loader(numbered(VALIDATION))
        return [loader, self.loader(numbered(7))] if self.layout == "dict" else loader


# The Trainer's settings, and those of Data.
ALIKE = {
    "plain": ({}, {}),
    "accumulation": ({"accumulate_grad_batches": 2}, {}),
    "drop_last": ({}, {"drop_last": True}),
    "limits": ({"limit_train_batches": 0.6, "limit_val_batches": 1, "max_epochs": 4}, {}),
    "val_check_interval": ({"val_check_interval": 2}, {}),
    "max_steps": ({"max_steps": 7, "max_epochs": -1}, {}),
    "overfit_batches": ({"overfit_batches": 2}, {}),
    "fast_dev_run": ({"fast_dev_run": 2}, {}),
    "reload": ({"reload_dataloaders_every_n_epochs": 1}, {}),
    "no distributed sampler": ({"use_distributed_sampler": False}, {}),
    "python dataset": ({}, {"layout": "python", "num_workers": 1}),
    **{
        layout: ({}, {"layout": layout})
        for layout in ("dict", "min_size", "weighted", "own sampler", "sampler", "iterable")
    },
}


def fit(kind, settings, options):
    L.seed_everything(3)
    model = Model()
    with messages() as texts:
        trainer_of(**settings).fit(model, Data(kind, **options))
    return model.seen | {"warnings": texts}


def seeds_apart():
    rank = int(os.environ.get("RANK", 0))
    L.seed_everything(3 + rank)
    model, data = Model(), Data()
    dataset = numbered(TRAIN)
    loader = data.loader(dataset, sampler=DistributedSampler(dataset, world_size(), rank))
    trainer_of(max_epochs=1, limit_val_batches=0).fit(model, loader)
    return model.seen


def evaluate(kind):
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
            results["batch_indices"] = batch_indices

    results, model = {}, Model()
    trainer = trainer_of(callbacks=[Writer("epoch")])
    loader = Data(kind).loader(numbered(25))
    trainer.validate(model, loader, verbose=False)
    results["metrics"] = trainer.test(model, loader, verbose=False)
    results["predictions"] = trainer.predict(model, loader)
    augmented = Data(kind).loader(numbered(25, augment=True))
    results["augmented"] = [trainer.predict(model, augmented) for _ in range(2)]
    return model.seen | results


def callbacks_that_use_loaders():
    class Curious(L.Callback):
        def on_train_epoch_start(self, trainer, pl_module):
            if trainer.is_global_zero:
                next(iter(trainer.train_dataloader))
                results["whole"] = indices(map(rows, validation))

        def on_train_batch_end(self, trainer, *_):
            if trainer.is_global_zero:
                next(iter(trainer.train_dataloader))

        def on_validation_batch_end(self, trainer, pl_module, outputs, batch, *_):
            results["valid"] += batch[1][trainer.val_dataloaders.info.valid].tolist()

    L.seed_everything(3)
    results, model, data = {"valid": []}, Model(), Data(seed=7)
    if os.environ.get("RANK") == "0":
        stoker.DataLoader(numbered(3), shuffle=True)
    validation = data.val_dataloader()
    trainer = trainer_of(callbacks=[Curious()], num_sanity_val_steps=0)
    trainer.fit(model, data.train_dataloader(), validation)
    return model.seen | results


def older_package():
    package = importlib.import_module("pytorch_lightning")
    model = type("Model", (Recording, package.LightningModule), {})()
    trainer_of(package).fit(model, Data(seed=7).train_dataloader())
    return model.seen


def one_list_of_callbacks():
    callbacks, model = [L.Callback()], Model()
    trainer_of(callbacks=callbacks)
    trainer = pickle.loads(pickle.dumps(trainer_of(callbacks=callbacks)))
    trainer.fit(model, Data(seed=7))
    return copy.deepcopy(model).seen


def tuned():
    model, data = Model(estimate=False), Data(seed=7)
    model.lr, trainer = 0.1, trainer_of()
    Tuner(trainer).lr_find(model, data, num_training=3, update_attr=False)
    model.seen["train"].clear()
    trainer.fit(model, data)
    return model.seen


def torch_only():
    model, loader = Model(), Data("torch").train_dataloader()
    trainer = trainer_of()
    trainer.fit(model, loader)
    trainer.save_checkpoint("torch.ckpt")
    with zipfile.ZipFile("torch.ckpt") as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
        words = [str(argument) for _, argument, _ in pickletools.genops(archive.read(name))]
    return trainer.train_dataloader is loader, words


def one_loader_for_several_fits():
    loader, orders = Data().train_dataloader(), []
    for seed in (1, 2, 1):
        model = Model()
        L.seed_everything(seed)
        trainer_of(max_epochs=1).fit(model, loader)
        orders.append(indices(model.seen["train"]))
    return [orders.index(order) for order in orders]


def own_iter():
    class Doubling(stoker.DataLoader):
        def __iter__(self):
            return ([images, 2 * labels] for images, labels in super().__iter__())

    model = Model()
    trainer_of(max_epochs=1).fit(model, Doubling(numbered(12), 3, shuffle=True))
    return model.seen


@functools.cache
def run(size):
    scenarios = {(name, kind): (fit, kind, *ALIKE[name]) for name in ALIKE for kind in LOADERS}
    scenarios |= {("evaluate", kind): (evaluate, kind) for kind in LOADERS}
    scenarios["seeded"] = (fit, "stoker", {}, {"seed": 7})
    scenarios |= {("unshuffled", kind): (fit, kind, {}, {"shuffle": False}) for kind in LOADERS}
    others = [callbacks_that_use_loaders, older_package, one_list_of_callbacks, seeds_apart]
    others += [own_iter, one_loader_for_several_fits]
    others += [] if size else [tuned, torch_only]
    scenarios |= {function.__name__: (function,) for function in others}
    # After callbacks_that_use_loaders, which leaves rank 0 one shuffled loader ahead.
    scenarios["streams apart"] = (fit, "stoker", {}, {})
    return Outcomes(size, scenarios)


def trained(ranks):
    return joined([rank["train"] for rank in ranks])


def valid_rows(ranks):
    """Without the repeats that pad an epoch's last global batch."""
    batches = trained(ranks)
    return [batch[:5] if len(batch) < 12 else batch for batch in batches]


sizes = pytest.mark.parametrize("size", [None, 2])


@sizes
@pytest.mark.parametrize("name", ALIKE)
def test_fit_does_what_it_does_with_torchs_loader(size, name):
    for ours, theirs in zip(run(size)[name, "stoker"], run(size)[name, "torch"], strict=True):
        assert ours["steps"] == theirs["steps"] != []
        assert list(map(len, ours["train"])) == list(map(len, theirs["train"]))
        shapes = [
            [(step, number, len(labels)) for step, number, labels in seen["validation"]]
            for seen in (ours, theirs)
        ]
        assert shapes[0] == shapes[1] != []


@sizes
@pytest.mark.parametrize("name", ["plain", "reload", "python dataset"])
def test_each_epoch_has_every_sample_in_a_new_order(size, name):
    batches = valid_rows(run(size)[name, "stoker"])
    first, second = indices(batches[:STEPS]), indices(batches[STEPS:])
    assert sorted(first) == sorted(second) == list(range(TRAIN))
    assert first != second


def test_ranks_share_one_order_though_they_made_different_loaders_before():
    assert sorted(indices(valid_rows(run(2)["streams apart"])[:STEPS])) == list(range(TRAIN))


def test_ranks_that_seed_apart_share_a_distributed_samplers_order():
    assert sorted(indices(valid_rows(run(2)["seeds_apart"]))) == list(range(TRAIN))


@sizes
@pytest.mark.parametrize(
    "name", ["seeded", "older_package", "one_list_of_callbacks", "callbacks_that_use_loaders"]
)
def test_the_batches_are_those_of_a_plain_loop(size, name):
    loader = stoker.DataLoader(numbered(TRAIN, augment=True), 12, shuffle=True, seed=7)
    assert valid_rows(run(size)[name]) == [rows(batch) for _ in range(2) for batch in loader]


def test_the_tuner_does_not_move_the_loader():
    assert trained(run(None)["tuned"]) == trained(run(None)["seeded"])


@sizes
def test_limited_epochs_differ_and_overfitted_ones_do_not(size):
    limited = trained(run(size)["limits", "stoker"])
    assert len({tuple(indices([batch])) for batch in limited}) == 12
    assert indices(trained(run(size)["overfit_batches", "stoker"])) == [*range(24)] * 2


def test_without_the_distributed_sampler_every_rank_has_everything():
    for rank in run(2)["no distributed sampler", "stoker"]:
        assert sorted(indices(rank["train"])) == sorted([*range(TRAIN)] * 2)


@sizes
def test_a_training_loader_is_shuffled_where_lightning_shuffles_torchs(size):
    for kind in LOADERS:
        order = indices(valid_rows(run(size)["unshuffled", kind])[:STEPS])
        assert (order == list(range(TRAIN))) == (size is None)


def test_the_users_own_loader_stays_whole_and_info_marks_the_padding():
    ranks = run(2)["callbacks_that_use_loaders"]
    assert ranks[0]["whole"] == list(range(VALIDATION))
    assert sorted(flat(rank["valid"] for rank in ranks)) == sorted([*range(VALIDATION)] * 2)


@sizes
def test_evaluation_has_the_rows_and_metrics_of_torchs_loader(size):
    ours, theirs = run(size)["evaluate", "stoker"], run(size)["evaluate", "torch"]
    for rows_of in (lambda r: flat(r["test"]), lambda r: flat(v[2] for v in r["validation"])):
        assert list(map(rows_of, ours)) == list(map(rows_of, theirs)) != []
    assert ours[0]["metrics"][0] == pytest.approx(theirs[0]["metrics"][0])


@sizes
def test_predict_gives_each_sample_once_and_tells_a_writer_which(size):
    ours, theirs = run(size)["evaluate", "stoker"], run(size)["evaluate", "torch"]
    assert [rank["predictions"] for rank in ours] == [rank["predictions"] for rank in theirs]
    assert sorted(flat(indices(rank["predictions"]) for rank in ours)) == list(range(25))
    for rank in ours:
        assert rank["batch_indices"] == [[indices([batch]) for batch in rank["predictions"]]]


@sizes
def test_predicting_again_draws_new_augmentations(size):
    first, second = run(size)["evaluate", "stoker"][0]["augmented"]
    assert indices(first) == indices(second)
    assert first != second


def test_a_trainer_with_torchs_loader_has_no_trace_of_stoker():
    ((same_loader, words),) = run(None)["torch_only"]
    assert same_loader
    assert "state_dict" in words
    assert not [word for word in words if "stoker" in word.lower() or word == "combined_loader"]


@sizes
def test_each_fit_follows_its_own_seed(size):
    assert run(size)["one_loader_for_several_fits"][0] == [0, 1, 0]


@sizes
def test_a_subclass_keeps_its_own_iter(size):
    assert sorted(indices(trained(run(size)["own_iter"]))) == list(range(0, 24, 2))


# Resuming


class KeepsRandomState(Model):
    """Lightning's checkpoints hold no RNG state, so a script that wants it adds it."""

    restored = None

    def __init__(self, estimate):
        super().__init__(estimate, dropout=0.5)

    def on_fit_start(self):
        torch.manual_seed(100 + self.global_rank)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["random"] = self.all_gather(torch.get_rng_state()).view(world_size(), -1)

    def on_load_checkpoint(self, checkpoint):
        if len(checkpoint["random"]) == world_size():
            self.restored = checkpoint["random"][self.global_rank].clone()

    def on_train_start(self):
        if self.restored is not None:
            torch.set_rng_state(self.restored)


# The Trainer's settings, those of Data, and whether estimated_stepping_batches is read.
RESUMED = {
    "plain": ({}, {}, False),
    "estimated": ({}, {}, True),
    "max_steps": ({"max_steps": 3 * STEPS, "max_epochs": -1}, {}, False),
    "reload": ({"reload_dataloaders_every_n_epochs": 1}, {}, True),
    "dict": ({}, {"layout": "dict"}, True),
    "python dataset": ({}, {"layout": "python"}, True),
    "weighted": ({}, {"layout": "weighted"}, True),
    "sampler": ({}, {"layout": "sampler"}, True),
    "iterable": ({"max_steps": 3 * STEPS, "max_epochs": -1}, {"layout": "iterable"}, True),
    "val_check_interval": ({"val_check_interval": 2}, {}, True),
}
# A checkpoint's name, and ModelCheckpoint's arguments.
MOMENTS = {
    "step": {"every_n_train_steps": 1},
    "epoch": {"save_on_train_epoch_end": True},
    "validation": {"save_on_train_epoch_end": False},
}


def fit_from(path, name, callbacks=(), batch_size=None, kind="stoker", **changes):
    settings, options, estimate = RESUMED[name]
    # The checkpoint's seed must win.
    L.seed_everything(4 if path else 3)
    model, data = KeepsRandomState(estimate), Data(kind, **options)
    data.batch_size = batch_size or data.batch_size
    trainer = trainer_of(callbacks=list(callbacks), **({"max_epochs": 3} | settings | changes))
    with messages() as texts:
        trainer.fit(model, data, ckpt_path=path)
    return trainer, model.seen | {"weights": weights(model), "warnings": texts}


def uninterrupted(folder, name, kind="stoker"):
    savers = [
        type(moment, (ModelCheckpoint,), {})(
            folder / name / kind, moment + "-{step}", save_top_k=-1, **arguments
        )
        for moment, arguments in MOMENTS.items()
    ]
    return fit_from(None, name, savers, kind=kind)[1]


def resume(path, name, batch_size=None):
    return fit_from(path, name, batch_size=batch_size)[1]


def stop_and_save(path):
    trainer, seen = fit_from(None, "max_steps", max_steps=7)
    trainer.save_checkpoint(path)
    return seen


def killed_run(folder):
    class Kill(L.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 8:
                die_together()

    fit_from(None, "estimated", [ModelCheckpoint(folder, "killed", every_n_train_steps=7), Kill()])


def places(name):
    """The checkpoints to resume from: mid-epoch, on a last batch, and at an epoch's end."""
    end = 3 if name == "weighted" else STEPS
    steps = range(1, 2 * end + 1) if name == "estimated" else (2, end, end + 2)
    validated = 2 if name == "val_check_interval" else end
    return [*(("step", step) for step in steps), ("epoch", end), ("validation", validated)]


def checkpoint(folder, name, moment, step, kind="stoker"):
    return folder / name / kind / f"{moment}-step={step}.ckpt"


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    @functools.cache
    def whole(size):
        folder = tmp_path_factory.mktemp("checkpoints")
        scenarios = {name: (uninterrupted, folder, name) for name in RESUMED}
        scenarios["torch"] = (uninterrupted, folder, "plain", "torch")
        scenarios["stopped"] = (stop_and_save, folder / "stopped.ckpt")
        return folder, Outcomes(size, scenarios)

    @functools.cache
    def both(size, new_size):
        folder, first = whole(size)
        scenarios = {
            (name, *place): (resume, checkpoint(folder, name, *place), name)
            for name in (RESUMED if size == new_size else ["estimated"])
            for place in places(name)
        }
        scenarios["other batch"] = (resume, checkpoint(folder, "plain", "step", 7), "plain", 3)
        scenarios["torch"] = (resume, checkpoint(folder, "plain", "step", 2, "torch"), "plain")
        scenarios["stopped"] = (resume, folder / "stopped.ckpt", "max_steps")
        return first, Outcomes(new_size, scenarios)

    return both


@sizes
@pytest.mark.parametrize("name", RESUMED)
def test_a_resumed_run_ends_with_the_same_weights(resumed, size, name):
    first, second = resumed(size, size)
    for moment, step in places(name):
        for whole, rest in zip(first[name], second[name, moment, step], strict=True):
            assert rest["train"] == whole["train"][step:], (moment, step)
            assert rest["weights"] == whole["weights"], (moment, step)


def test_a_run_resumes_on_another_number_of_ranks(resumed):
    first, second = resumed(2, 3)
    for moment, step in places("estimated"):
        assert (
            valid_rows(second["estimated", moment, step]) == valid_rows(first["estimated"])[step:]
        )


@pytest.mark.parametrize(("size", "new_size"), [(None, None), (2, 3)])
def test_a_run_resumes_with_another_global_batch_size(resumed, size, new_size):
    first, second = resumed(size, new_size)
    ranks = second["other batch"]
    steps = sum(epoch == 1 for epoch, *_ in ranks[0]["steps"])
    left = flat(valid_rows(first["plain"])[7 : 2 * STEPS])
    assert flat(trained(ranks)[:steps])[: len(left)] == left
    assert 7 + steps in [step for step, *_ in ranks[0]["validation"]]


@sizes
def test_a_checkpoint_saved_after_max_steps_goes_on_with_the_next_batch(resumed, size):
    first, second = resumed(size, size)
    seen = indices(valid_rows(first["stopped"]) + valid_rows(second["stopped"]))
    epochs = [seen[start : start + TRAIN] for start in range(0, len(seen), TRAIN)]
    assert list(map(sorted, epochs)) == [list(range(TRAIN))] * 3
    assert all(a != b for a, b in itertools.combinations(epochs, 2))


def test_a_mid_epoch_checkpoint_of_torchs_loader_warns(resumed):
    _, second = resumed(None, None)
    assert any("holds no position" in text for text in second["torch"][0]["warnings"])
    assert not any("position" in text for text in second["plain", "step", 2][0]["warnings"])


def fresh(function, *arguments):
    return run_ranks(2, function, *arguments)


def test_a_killed_run_ends_with_the_uninterrupted_runs_weights(tmp_path):
    whole = fresh(resume, None, "estimated")
    run_ranks(2, killed_run, tmp_path, killed=True)
    rest = fresh(resume, tmp_path / "killed.ckpt", "estimated")
    assert [len(rank["train"]) for rank in rest] == [3 * STEPS - 7] * 2
    assert [rank["weights"] for rank in rest] == [rank["weights"] for rank in whole]


class Reports(Model):
    def on_train_end(self):
        Path(f"rank{self.global_rank}.pickle").write_bytes(pickle.dumps(self.seen))


def under_a_launcher_of_lightning(strategy):
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    loader = stoker.DataLoader(numbered(TRAIN, augment=True), 6, shuffle=True, seed=7)
    assert len(loader) == 9
    trainer_of(strategy=strategy, devices=2).fit(Reports(), loader)
    return [pickle.loads(Path(f"rank{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_fork"])
def test_a_loader_made_before_its_ranks_exist(strategy):
    (ranks,) = run_ranks(None, under_a_launcher_of_lightning, strategy)
    assert trained(ranks) == trained(run(2)["seeded"])
