"""Samplers, datasets and subclasses as people write them for torch's loader."""

import argparse
import functools
import inspect
import itertools
import os
import pickle
import queue
import random
import threading
import warnings

import numpy as np
import pictures
import pytest
import torch
from PIL import Image
from torch.utils import data
from training import LOADERS, flat, numbered
from worker_datasets import Calls, wait_until

import stoker

both_loaders = pytest.mark.parametrize("kind", LOADERS)
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def values(loader):
    return flat(batch.tolist() for batch in loader)


class Steered(data.Sampler):
    """Gives `wanted` 60 times, by a generator or from a list that `steer` edits."""

    def __init__(self, listed):
        self.listed, self.wanted = listed, [0] * 60

    def __len__(self):
        return 60

    def steer(self, index):
        self.wanted[:] = [index] * 60

    def __iter__(self):
        return iter(self.wanted) if self.listed else (self.wanted[0] for _ in range(60))


class TestSamplers:
    @pytest.mark.parametrize("listed", [False, True])
    @pytest.mark.parametrize(("workers", "prefetch"), [(0, None), (1, 1), (2, 2)])
    @pytest.mark.parametrize("dataset", [numbered(20), [(0, index) for index in range(20)]])
    def test_the_loop_steers_it_as_soon_as_torchs(self, listed, workers, prefetch, dataset):
        def steered(kind):
            sampler, seen = Steered(listed), []
            options = {"num_workers": workers, "prefetch_factor": prefetch}
            for step, (_, labels) in enumerate(
                LOADERS[kind](dataset, 4, sampler=sampler, **options)
            ):
                seen.append(labels.tolist())
                sampler.steer(step + 1)
            return seen

        assert steered("stoker") == steered("torch")

    @both_loaders
    def test_a_list_of_batches_may_grow(self, kind):
        batches, seen = [[0], [1], [2]], []
        for batch in LOADERS[kind](range(9), batch_sampler=batches):
            seen.append(int(batch))
            if seen[-1] == 1:
                batches.append([7])
        assert seen == [0, 1, 2, 7]

    @pytest.mark.parametrize("sampler", [Steered(False), Steered(True), (0 for _ in range(60))])
    def test_info_tells_the_last_batch(self, sampler):
        loader = stoker.DataLoader(range(9), 20, sampler=sampler)
        assert [info.last for _, info in loader.with_info()] == [False, False, True]

    @pytest.mark.parametrize("library", [random, np.random, torch])
    def test_its_own_seed_holds_for_its_whole_pass(self, library):
        class Seeding:
            def __iter__(self):
                (torch.manual_seed if library is torch else library.seed)(4)
                draw = (lambda: torch.rand(()).item()) if library is torch else library.random
                return (int(9 * draw()) for _ in range(9000))

        ours, theirs = (values(kind(range(9), 700, sampler=Seeding())) for kind in LOADERS.values())
        assert ours == theirs

    def test_its_epoch_stays_a_plain_int(self):
        sampler = data.DistributedSampler(range(9), 1, 0)
        before = set(vars(sampler))
        loader = stoker.DataLoader(range(9), sampler=sampler)
        sampler.set_epoch(3)
        assert values(loader) != values(loader)
        assert type(sampler.epoch) is int
        assert set(vars(pickle.loads(pickle.dumps(sampler)))) == before

    def test_the_length_of_a_weighted_loader_needs_no_weights(self):
        sampler = data.WeightedRandomSampler([1, 2], 10)
        loader = stoker.DataLoader(range(2), 4, sampler=sampler)
        sampler.weights = None
        assert len(loader) == 3

    @both_loaders
    @pytest.mark.parametrize("outer", LOADERS)
    def test_a_loaders_batch_sampler_drives_another_loader(self, kind, outer):
        inner = LOADERS[kind](range(30), 4, shuffle=True)
        loader = LOADERS[outer](range(30), batch_sampler=inner.batch_sampler)
        epochs = [tuple(values(loader)) for _ in range(3)]
        assert len(set(epochs)) == 3
        assert all(sorted(epoch) == list(range(30)) for epoch in epochs)


class Forever:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        return itertools.chain.from_iterable(itertools.repeat(self.sampler))


def endless(base):
    class Endless(base):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            object.__setattr__(self, "batch_sampler", Forever(self.batch_sampler))
            self.batches = super().__iter__()

        def __len__(self):
            return len(self.batch_sampler.sampler)

        def __iter__(self):
            return itertools.islice(self.batches, len(self))

    return Endless


class TestEndlessSubclass:
    @both_loaders
    @pytest.mark.parametrize("workers", [0, 2])
    @pytest.mark.parametrize(
        "order", [{"shuffle": True}, {"sampler": data.RandomSampler(range(30))}]
    )
    def test_each_epoch_is_whole_and_new(self, kind, workers, order):
        loader = endless(LOADERS[kind])(range(30), 4, num_workers=workers, **order)
        epochs = [tuple(values(loader)) for _ in range(3)]
        assert (len(loader), len(set(epochs))) == (8, 3)
        assert all(sorted(epoch) == list(range(30)) for epoch in epochs)

    def test_it_resumes(self):
        whole, resumed = (endless(stoker.DataLoader)(range(30), 4, True) for _ in range(2))
        values(whole)
        resumed.load_state_dict(whole.state_dict())
        assert values(resumed) + values(resumed) == values(whole) + values(whole)

    def test_timms(self):
        timm = pytest.importorskip("timm.data.loader")
        source = inspect.getsource(timm.MultiEpochsDataLoader)
        names = vars(timm) | {"Base": stoker.DataLoader}
        exec(source.replace("torch.utils.data.DataLoader", "Base"), names)
        loader = names["MultiEpochsDataLoader"](range(30), 4, shuffle=True)
        first, second = values(loader), values(loader)
        assert first != second and sorted(first) == sorted(second) == list(range(30))


class Pieces(data.IterableDataset):
    """Every worker shuffles each piece with the global generator, and takes its part of it."""

    def __init__(self, library, seed=None):
        self.library, self.seed = library, seed

    def __iter__(self):
        info = data.get_worker_info()
        if self.seed is not None:
            seed_library(self.library, self.seed)
        for start in range(0, 60, 10):
            if self.library == "torch":
                order = torch.randperm(10).tolist()
            else:
                order = list(range(10))
                (random if self.library == "random" else np.random).shuffle(order)
            part = order[info.id :: info.num_workers] if info else order
            yield from (start + row for row in part)


def seed_library(library, seed):
    {"random": random.seed, "numpy": np.random.seed, "torch": torch.manual_seed}[library](seed)


@pytest.mark.parametrize("library", ["random", "numpy", "torch"])
class TestStreams:
    @pytest.mark.parametrize("workers", [0, 2])
    def test_a_seed_in_iter_holds(self, library, workers):
        loaders = (kind(Pieces(library, 7), 4, num_workers=workers) for kind in LOADERS.values())
        assert values(next(loaders)) == values(next(loaders))

    def test_a_seed_in_worker_init_fn_holds(self, library):
        def build(kind="stoker", **options):
            options |= {"num_workers": 2, "worker_init_fn": lambda _: seed_library(library, 7)}
            return LOADERS[kind](Pieces(library), 4, **options)

        assert values(build()) == values(build("torch"))
        loader, resumed = (build(persistent_workers=True, seed=1) for _ in range(2))
        first = values(loader)
        resumed.load_state_dict(loader.state_dict())
        second = values(loader)
        assert first == values(build("torch")) != second == values(resumed)
        assert sorted(second) == list(range(60))


class Undivided(data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


class Sized(Undivided):
    def __len__(self):
        return 40


@pytest.mark.parametrize(
    ("dataset", "warns"),
    [
        (Undivided(lambda: range(40)), True),
        (Undivided(lambda: range(3)), True),
        (Undivided(itertools.count), True),
        (Sized(lambda: random.sample(range(40), 40)), True),
        (Sized(lambda: range(data.get_worker_info().id, 40, 2)), False),
        (Undivided(lambda: iter(random.random, None)), False),
        (Undivided(lambda: [0] * 40), False),
    ],
)
def test_workers_that_repeat_one_stream_draw_one_warning(dataset, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = stoker.DataLoader(dataset, 4, num_workers=2)
        for _ in range(2):
            list(itertools.islice(loader, 30))
    assert sum("get_worker_info" in str(warning.message) for warning in caught) == warns


class TestAlbumentations:
    IMAGE = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)

    @pytest.fixture
    def pipeline(self, monkeypatch):
        monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
        A = pytest.importorskip("albumentations")
        either = lambda: A.OneOf([A.VerticalFlip(), A.GaussNoise()], p=1)  # noqa: E731
        return lambda seed=None: A.Compose([A.RandomCrop(8, 8), either()], seed=seed)

    def frames(self, first, second):
        """Two frames of a clip through each pipeline, with another draw in between."""
        pairs = [(first(image=self.IMAGE), random.random(), second(image=self.IMAGE)) for _ in "ab"]
        return tuple(np.stack([pair[side]["image"] for pair in pairs]) for side in (0, 2))

    @both_loaders
    @pytest.mark.parametrize("how", ["built alike", "seeded in the sample", "built in the sample"])
    @pytest.mark.parametrize("stream", [False, True])
    def test_pipelines_that_are_seeded_alike_draw_alike(self, pipeline, kind, how, stream):
        kept = pipeline(3), pipeline(3)

        def sample(index):
            if how == "seeded in the sample":
                seed = random.getrandbits(31)
                for one in kept:
                    one.set_random_seed(seed)
            return self.frames(
                *(kept if how != "built in the sample" else map(pipeline, [index] * 2))
            )

        dataset = Undivided(lambda: map(sample, range(12))) if stream else Calls(sample)
        [(inputs, targets)] = LOADERS[kind](dataset, 12)
        assert inputs.equal(targets)
        assert len(inputs.flatten(0, 1).unique(dim=0)) > 20

    def test_a_seed_set_in_the_sample_gives_albumentations_own_numbers(self, pipeline):
        dataset = Calls(lambda index: pipeline(index)(image=self.IMAGE)["image"])
        assert values(stoker.DataLoader(dataset, 4)) == values(data.DataLoader(dataset, 4))

    @both_loaders
    def test_a_pipelines_own_seed_decides_what_repeats(self, pipeline, kind):
        def loader_of(steps):
            return LOADERS[kind](Calls(lambda index: steps(image=self.IMAGE)["image"]), 4)

        kept = pipeline(1)
        loader = loader_of(kept)
        passes = [values(one) for one in (loader, loader, loader_of(kept), loader_of(pipeline(2)))]
        passes.append(values(loader_of(pipeline(1))))
        kept.set_random_seed(1)
        passes.append(values(loader))
        assert [passes.index(one) for one in passes] == [0, 1, 2, 3, 0, 0]

    @pytest.mark.parametrize("workers", [0, 2])
    def test_a_seeded_pipeline_resumes_at_any_workers(self, pipeline, workers):
        def build(workers):
            steps = pipeline(1)
            dataset = Calls(lambda index: steps(image=self.IMAGE)["image"])
            return stoker.DataLoader(dataset, 4, True, num_workers=workers)

        loader, resumed = build(0), build(workers)
        values(loader)
        batches = iter(loader)
        next(batches)
        resumed.load_state_dict(loader.state_dict())
        assert values(resumed) + values(resumed) == values(batches) + values(loader)

    @pytest.mark.parametrize("seeds", [(3, 4), (None, None)])
    def test_other_pipelines_draw_apart(self, pipeline, seeds):
        kept = [pipeline(seed) for seed in seeds]
        [(inputs, targets)] = stoker.DataLoader(Calls(lambda index: self.frames(*kept)), 12)
        assert not (inputs == targets).flatten(1).all(1).any()


class TestBatchTransforms:
    @pytest.fixture
    def table(self):
        return pytest.importorskip("datasets").Dataset.from_dict({"length": [3] * 4 + [3, 4, 5, 6]})

    @pytest.mark.parametrize("seed", [None, 1])
    @pytest.mark.parametrize("wrap", [torch.tensor, list])
    def test_one_that_draws_and_pads(self, table, seed, wrap):
        def pad(batch):
            lengths = batch["length"]
            ids = [[1] * length + [0] * (max(lengths) - length) for length in lengths]
            return {"ids": wrap(ids), "noise": [random.random() for _ in lengths]}

        def shapes(loader):
            return [np.shape(batch["ids"]) for batch in loader]

        dataset = table.with_transform(pad)
        assert shapes(stoker.DataLoader(dataset, 4, seed=seed)) == shapes(
            data.DataLoader(dataset, 4)
        )

    @pytest.mark.parametrize("seed", [None, 1])
    def test_one_that_mixes_its_rows(self, table, seed):
        def mix(batch):
            rows = torch.tensor(batch["row"])
            return {"own": rows, "other": rows[torch.randperm(len(rows))]}

        dataset = table.add_column("row", list(range(8))).with_transform(mix)
        [batch] = stoker.DataLoader(dataset, 8, seed=seed)
        assert sorted(batch["other"].tolist()) == batch["own"].tolist() != batch["other"].tolist()


@both_loaders
def test_a_sample_may_carry_torchs_seed(kind):
    loader = LOADERS[kind](Calls(lambda index: torch.initial_seed(), 32), 8, num_workers=1)
    assert min(values(loader)) >= 0


@both_loaders
@pytest.mark.parametrize("channel", [functools.partial(queue.Queue, 1), queue.SimpleQueue])
def test_a_dataset_may_wait_for_a_thread_that_runs_a_loader(kind, channel):
    def prefetched():
        def work():
            for batch in LOADERS[kind](range(40), 4):
                batches.put(batch)
            batches.put(None)

        batches = channel()
        threading.Thread(target=work, daemon=True).start()
        while (batch := batches.get(timeout=60)) is not None:
            yield batch

    random.seed(1)
    assert values(LOADERS[kind](Undivided(prefetched), None)) == list(range(40))
    assert random.random() == random.Random(1).random()


def test_two_threads_with_loaders_of_their_own_get_their_own_batches():
    def noise(seed):
        dataset = Calls(lambda index: sum(random.random() for _ in range(500)), 200)
        results[seed].append(values(stoker.DataLoader(dataset, 5, seed=seed)))

    results = [[], []]
    threads = [threading.Thread(target=noise, args=(seed,)) for seed in (0, 1)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    noise(0), noise(1)
    assert all(together == alone for together, alone in results)


class TestOpenFiles:
    @pytest.mark.parametrize("mode", ["rb", "r+b"])
    def test_each_worker_has_its_own_offset(self, tmp_path, mode):
        class Reader:
            def __init__(self, file):
                self.files = {"only": file}

            def __len__(self):
                return 2

            def __getitem__(self, index):
                file = self.files["only"]
                start = file.tell()
                file.seek(10 * index)
                (tmp_path / str(index)).touch()
                wait_until(lambda: (tmp_path / str(1 - index)).exists())
                return torch.tensor([start, file.read(1)[0]])

        (tmp_path / "data").write_bytes(bytes(range(20)))
        with open(tmp_path / "data", mode, buffering=0) as file:
            file.seek(3)
            (tmp_path / "data").unlink()
            assert values(stoker.DataLoader(Reader(file), num_workers=2)) == [[3, 0], [3, 10]]
            assert file.tell() == 3

    @pytest.mark.parametrize("mode", ["w", "w+"])
    def test_workers_still_add_to_one_log(self, tmp_path, mode):
        with open(tmp_path / "log", mode, buffering=1) as log:
            dataset = Calls(lambda index: log.write(f"{index}\n"), 9)
            dataset.log = log
            list(stoker.DataLoader(dataset, num_workers=3))
        assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(9))


class Settings:
    size = 0


class Slotted:
    __slots__ = ("size",)


LEVEL = 0


def changeable(kind):
    """A function that reads a number, and one that changes it."""
    box, array, tensor, slotted = {"deep": [[0]]}, np.zeros(9), torch.zeros(9), Slotted()
    frame, image = pytest.importorskip("pandas").DataFrame({"a": [0]}), Image.new("L", (1, 1))
    slotted.size = Settings.size = pictures.LEVEL = globals()["LEVEL"] = 0
    return {
        "container": (lambda: box["deep"][0][0], functools.partial(box["deep"][0].__setitem__, 0)),
        "array": (lambda: int(array[4]), functools.partial(array.__setitem__, 4)),
        "tensor": (lambda: int(tensor[4]), functools.partial(tensor.__setitem__, 4)),
        "frame": (lambda: int(frame["a"][0]), functools.partial(frame.loc.__setitem__, (0, "a"))),
        "image": (lambda: image.getpixel((0, 0)), functools.partial(image.putpixel, (0, 0))),
        "module": (lambda: pictures.LEVEL, functools.partial(setattr, pictures, "LEVEL")),
        "slot": (lambda: slotted.size, functools.partial(setattr, slotted, "size")),
        "class": (lambda: Settings.size, functools.partial(setattr, Settings, "size")),
        "global": (lambda: LEVEL, functools.partial(globals().__setitem__, "LEVEL")),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["container", "array", "tensor", "frame", "image", "module", "slot", "class", "global"]
)
@pytest.mark.parametrize("stream", [False, True])
def test_persistent_workers_restart_for_a_change_and_for_nothing_else(kind, stream):
    read, write = changeable(kind)
    inner = Calls(lambda index: torch.tensor([read(), os.getpid()]), 1)
    inner.generator, inner.shared = np.random.default_rng(0), torch.zeros(1).share_memory_()
    dataset = Undivided(lambda: [inner[0]]) if stream else Calls(inner.__getitem__, 1)
    loader, seen = stoker.DataLoader(dataset, num_workers=1, persistent_workers=True), []
    for value in (0, 0, 1, 1):
        write(value)
        read()
        inner.shared += inner.generator.random()
        seen += values(loader)
    numbers, workers = zip(*seen, strict=True)
    assert (numbers, [workers.index(one) for one in workers]) == ((0, 0, 1, 1), [0, 0, 2, 2])


class Continuing(data.IterableDataset):
    def __init__(self):
        self.place, self.settings = 0, argparse.Namespace(scale=1)

    def __iter__(self):
        for _ in range(2):
            self.place += 1
            yield self.place * self.settings.scale


def test_a_persistent_stream_gets_a_change_and_keeps_its_place():
    loader, seen = stoker.DataLoader(Continuing(), num_workers=1, persistent_workers=True), []
    for loader.dataset.settings.scale in (1, 1, 10):
        seen += values(loader)
    assert seen == [1, 2, 3, 4, 50, 60]


@both_loaders
def test_the_only_worker_of_a_stream_reads_on_in_its_file(kind, tmp_path):
    (tmp_path / "data").write_bytes(bytes(range(9)))
    with open(tmp_path / "data", "rb", buffering=0) as file:
        loader = LOADERS[kind](Undivided(lambda: file.read(3)), 3, num_workers=1)
        assert values(loader) + values(loader) == list(range(6))


def test_persistent_workers_stay_for_datasets_of_libraries(folder):
    datasets, vision = map(pytest.importorskip, ("datasets", "torchvision"))
    steps = vision.transforms.Compose([vision.transforms.RandomCrop(4), lambda image: os.getpid()])
    table = datasets.Dataset.from_dict({"a": [1, 2]})
    for dataset in (
        vision.datasets.ImageFolder(folder, steps),
        data.Subset(stoker.ImageFolder(folder, steps), [1, 2]),
        table.with_transform(lambda rows: {0: [os.getpid()] * len(rows["a"])}),
    ):
        loader = stoker.DataLoader(dataset, 64, num_workers=1, persistent_workers=True)
        assert len({int(batch[0][0]) for _ in range(3) for batch in loader}) == 1


def test_a_worker_finishes_its_sample_while_the_trainer_goes_on(tmp_path):
    def sample(index):
        if index == 1:
            (tmp_path / "begun").touch()
            wait_until((tmp_path / "trainer went on").exists)
            threading.Event().wait(0.5)
            (tmp_path / "finished").touch()
        return index

    batches = iter(stoker.DataLoader(Calls(sample), num_workers=1))
    next(batches)
    wait_until((tmp_path / "begun").exists)
    del batches
    (tmp_path / "trainer went on").touch()
    wait_until((tmp_path / "finished").exists)
