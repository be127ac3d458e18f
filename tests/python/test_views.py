"""for_ranks(), and the subclasses of DataLoader that frameworks reach through it."""

import copy
import gc
import pickle

import accelerate
import lightning as L
import pytest
import torch
from torch.utils import data

import stoker

SAMPLES = list(range(24))


def samples(loader):
    return [int(sample) for batch in loader for sample in batch]


class Curriculum(stoker.DataLoader):
    level = 0

    def with_info(self):
        return ((batch + 100, info) for batch, info in super().with_info())

    def state_dict(self):
        return super().state_dict() | {"level": self.level}

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self.level = state_dict["level"]


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen += batch.tolist()
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda view: pickle.loads(pickle.dumps(view))]
)
def test_a_copy_of_a_view_keeps_its_rank(duplicate):
    loader = stoker.DataLoader(SAMPLES, 4)
    view = duplicate(loader.for_ranks(stoker.Ranks(1, 2)))
    assert samples(view) == [4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23]
    assert samples(duplicate(loader)) == SAMPLES


def test_a_finalizer_runs_once_after_the_last_view():
    ends = []

    class Closing(stoker.DataLoader):
        def __del__(self):
            ends.append(type(self))

    view = Closing(SAMPLES, 4).for_ranks(stoker.Ranks(0, 2))
    assert len(samples(view.for_ranks(stoker.Ranks(0, 3)))) == 8
    gc.collect()
    assert ends == []
    del view
    gc.collect()
    assert ends == [Closing]


def test_a_subclass_may_use_common_private_names():
    class Busy(stoker.DataLoader):
        def __getattr__(self, name):
            return None

    loader = Busy(SAMPLES, 4)
    names = ("_options", "_parts", "_progress", "_ranks", "_runtime", "_view")
    vars(loader).update(dict.fromkeys(names, "mine"))
    assert samples(loader) == SAMPLES


@pytest.mark.parametrize("framework", ["accelerate", "fabric"])
def test_a_prepared_loader_calls_what_a_subclass_overrides(framework):
    def prepare(loader):
        if framework == "fabric":
            return L.Fabric(accelerator="cpu").setup_dataloaders(loader)
        return accelerate.Accelerator(cpu=True).prepare(loader)

    first, second = Curriculum(SAMPLES, 4), Curriculum(SAMPLES, 4)
    first.level = 7
    assert samples(prepare(first)) == list(range(100, 124))
    prepare(second).load_state_dict(prepare(first).state_dict())
    assert second.level == 7


@pytest.mark.filterwarnings("ignore")
def test_lightning_calls_what_a_subclass_overrides(tmp_path):
    def fit(loader, steps, **resume):
        model = Model()
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = L.Trainer(accelerator="cpu", max_steps=steps, **quiet)
        trainer.fit(model, loader, **resume)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return model.seen

    first, second = Curriculum(SAMPLES, 4), Curriculum(SAMPLES, 4)
    first.level = 7
    assert fit(first, 2) == list(range(100, 108))
    fit(second, 4, ckpt_path=tmp_path / "last.ckpt")
    assert second.level == 7


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=2 WORLD_SIZE=2",
        "WORLD_SIZE=2",
        "RANK=1",
        "RANK=x WORLD_SIZE=2",
        "RANK=-1 WORLD_SIZE=2",
    ],
)
def test_variables_that_name_no_rank_are_not_taken_for_running_alone(variables, monkeypatch):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    with pytest.raises(stoker.UsageError, match=f"{variables}.* names no rank"):
        list(stoker.DataLoader(SAMPLES, 4, distributed=True))


def test_a_samplers_negative_epoch_is_refused_in_words():
    sampler = data.DistributedSampler(SAMPLES, 2, 0)
    loader = stoker.DataLoader(SAMPLES, 4, sampler=sampler)
    sampler.set_epoch(-1)
    with pytest.raises(stoker.UsageError, match="epoch must be at least 0"):
        list(loader)


def test_the_sampler_of_a_stream_has_its_length():
    class Sized(data.IterableDataset):
        __iter__ = SAMPLES.__iter__
        __len__ = SAMPLES.__len__

    assert len(stoker.DataLoader(Sized(), 4).sampler) == 24
