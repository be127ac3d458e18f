"""torch's loader with arguments drawn at random does the very same under stoker.feed().

feed() cannot be undone, so each test runs in a process of its own.
"""

import itertools
import os
import random
import re
import signal
import time
import warnings
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from launch import run_ranks
from pictures import draw_folder
from PIL import Image
from torch.utils import data
from torchvision import transforms as V
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker

SIZE = 23
Pair = namedtuple("Pair", "left right")
TRANSFORMS = [
    V.Compose([V.RandomResizedCrop(80), V.ToTensor(), V.Normalize([0.5], [0.2])]),
    v2.Compose([v2.RandomResizedCrop(80), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
]


def draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def make_sample(kind, index, paths):
    if kind == "fails" and index % 7 == 3:
        raise KeyError(index)
    if kind in ("v1", "v2", "grey"):
        image = Image.open(paths[index]).convert("L" if kind == "grey" else "RGB")
        return TRANSFORMS[kind == "v2"](image), index
    if kind == "views":
        tokens = torch.arange(index, index + 9)
        return {"inputs": tokens[:-1], "targets": tokens[1:], "table": TABLE[index, ::2]}
    if kind == "arrays":
        array = np.random.rand(20, 30, 40).astype(np.float32)
        return Pair(array.transpose(1, 0, 2), np.asfortranarray(array[0])), "text"
    if kind == "wrapped":
        return tv_tensors.Mask(torch.randint(9, (200, 200))), torch.rand(3).bfloat16()
    worker = data.get_worker_info()
    return index, draws(), (worker.id, worker.seed) if worker else -1


TABLE = torch.arange(SIZE * 40_000).view(SIZE, -1)


class Table(data.Dataset):
    def __init__(self, kind, paths):
        self.kind, self.paths, self.calls = kind, paths, 0

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.calls += 1
        return make_sample(self.kind, int(index), self.paths), self.calls


class Together(Table):
    def __getitems__(self, indices):
        assert type(indices) is list
        return [self[index] for index in reversed(indices)]


class Stream(data.IterableDataset):
    """Its workers have shares of unequal lengths."""

    def __init__(self, kind, paths):
        self.kind, self.paths = kind, paths

    def __iter__(self):
        worker = data.get_worker_info()
        count = SIZE // (1 + 2 * worker.id) if worker else SIZE
        return (make_sample(self.kind, index, self.paths) for index in range(count))


class Steered(data.Sampler):
    """What it gives depends on how far ahead of the loop it runs."""

    step = 0

    def __iter__(self):
        return ((self.step + random.randrange(3)) % SIZE for _ in range(SIZE))


def seed_worker(worker):
    np.random.seed(worker + random.randrange(99))


def failing_start(worker):
    raise ValueError(worker)


def random_loader(choose, paths):
    kind = choose(["draws", "draws", "fails", "v1", "v2", "grey", "views", "arrays", "wrapped"])
    dataset = choose([Table, Table, Together, Stream])(kind, paths)
    generator = choose([None, torch.Generator().manual_seed(5)])
    options = {"batch_size": choose([None, 1, 4, 4, 5]), "num_workers": choose([0, 0, 1, 2, 3])}
    options |= {"generator": generator, "collate_fn": choose([None, None, None, list])}
    options |= {"drop_last": options["batch_size"] is not None and choose([False, True])}
    if options["num_workers"]:
        options |= {"prefetch_factor": choose([None, 1, 3]), "timeout": choose([0, 200])}
        options |= {"persistent_workers": choose([False, True])}
        options |= {"worker_init_fn": choose([None, None, None, seed_worker, failing_start])}
    if type(dataset) is not Stream:
        dataset = choose([dataset, dataset, data.Subset(dataset, range(SIZE - 1, -1, -1))])
        weighted = data.WeightedRandomSampler(range(SIZE), 17, generator=generator)
        samplers = [None, weighted, Steered(), torch.arange(SIZE), list(np.arange(SIZE))]
        options |= choose([{"shuffle": True}] * 3 + [{"sampler": one} for one in samplers])
    return data.DataLoader(dataset, **options)


def described(value):
    if isinstance(value, torch.Tensor):
        content = value.contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        return type(value).__name__, value.dtype, value.shape, value.stride(), hash(content)
    if isinstance(value, np.ndarray):
        return value.dtype, value.strides, value.flags.writeable, hash(value.tobytes())
    if isinstance(value, dict):
        return {key: described(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value).__name__, [described(part) for part in value]
    return value


def story(number, paths):
    """All that a training loop can see of three passes."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(number)
    choose = random.Random(number).choice
    loader, seen = random_loader(choose, paths), []
    # How far stock torch has run such a stream when a pass is left depends on the workers' timing.
    is_racy = (
        type(loader.dataset) is Stream and loader.persistent_workers and loader.num_workers > 1
    )
    for _ in range(3):
        iterator = iter(loader)
        seen.append(type(iterator).__name__)
        for step in range(choose([0, 99 if is_racy else 2, 99, 99])):
            vars(loader.sampler).update(step=step) if type(loader.sampler) is Steered else None
            try:
                seen.append(described(next(iterator)))
            except StopIteration:
                break
            except Exception as error:
                lines = str(error).strip().splitlines()
                seen.append((type(error).__name__, lines[0], lines[-1]))
            seen.append(draws())
        generator = loader.generator
        seen.append((draws(), generator and hash(generator.get_state().numpy().tobytes())))
    return repr(seen)


def compare(numbers, folder):
    warnings.simplefilter("ignore")
    # Stock torch often waits this long for a worker of a pass that was left early.
    data._utils.MP_STATUS_CHECK_INTERVAL = 0.3
    paths = sorted(folder.glob("*/*"))
    stock = [story(number, paths) for number in numbers]
    stoker.feed()
    for number, wanted in zip(numbers, stock, strict=True):
        assert story(number, paths) == wanted, number
    from stoker._job.feed.accounts import accounts

    return [account.has_heard() for account in accounts._by_key.values()], accounts._said


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return draw_folder(tmp_path_factory.mktemp("photos"), SIZE, size=(120, 90))


@pytest.mark.parametrize("first", [0, 40, 80])
def test_batches_exceptions_and_generators_are_those_of_stock_torch(first, photos):
    [(heard, said)] = run_ranks(None, compare, range(first, first + 40), photos)
    assert sum(heard) > 10 and not said


def fed(function, *arguments):
    stoker.feed()
    stoker.feed()
    return function(*arguments)


def run_fed(function, *arguments):
    return run_ranks(None, fed, function, *arguments)[0]


def worker_facts(samples):
    """Whether the worker is Stoker's, and what it shares with the trainer."""
    return signal.getsignal(signal.SIGINT).__module__.startswith("stoker"), samples[0].item()


def under_spawn():
    shared = torch.zeros(1)
    loader = data.DataLoader(
        [shared],
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context="spawn",
        collate_fn=worker_facts,
    )
    passes = [list(loader), shared.add_(1) is None or list(loader)]
    with pytest.raises(Exception, match=r"local object|pickle"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        iter(data.DataLoader([lambda: 0], num_workers=1, multiprocessing_context="spawn"))
    return passes


def test_spawned_workers_share_the_datasets_tensors_as_torchs_do():
    assert run_fed(under_spawn) == [[(True, 0)], [(True, 1)]]


class Odd(data.Dataset):
    """Its samples and its indices share memory with what the worker or the trainer keeps."""

    def __init__(self):
        self.series, self.bank = torch.rand(4, 5000), torch.zeros(6, 2).share_memory_()
        self.targets = [torch.ones(2) for _ in range(6)]

    def __len__(self):
        return 6

    def __getitem__(self, index):
        window = self.series[:, index : index + 35]
        return window, self.bank[index], self.targets[index], np.arange(9, dtype=">f4")


def as_it_is(sample):
    return sample


def sharing_story():
    torch.manual_seed(0)
    dataset, seen = Odd(), []
    options = {"num_workers": 1, "persistent_workers": True, "collate_fn": as_it_is}
    loader = data.DataLoader(dataset, None, sampler=torch.randperm(6), **options)
    for _ in range(3):
        for sample in loader:
            sample[1].add_(1)
            sample[2].mul_(2)
            seen.append((described(sample), sample[3].flags.owndata))
    return seen, dataset.bank.tolist()


def sharing_stories(counts_owners):
    if not counts_owners:
        vars(torch._C).pop("_storage_Use_Count", None)
    stock = sharing_story()
    stoker.feed()
    return stock, sharing_story()


@pytest.mark.parametrize("counts_owners", [True, False], ids=["new_torch", "torch_2.6_for_cpus"])
def test_memory_that_torch_would_share_is_shared(counts_owners):
    [(stock, ours)] = run_ranks(None, sharing_stories, counts_owners)
    assert ours == stock
    assert stock[1] == [[3, 3]] * 6


class Module:
    """Its loader can be reached from the collate_fn, as in a LightningDataModule."""

    def __init__(self, context):
        options = {"num_workers": 1, "multiprocessing_context": context}
        self.loader = data.DataLoader(range(4), 2, collate_fn=self.collate, **options)

    def collate(self, samples):
        return sum(samples)


def from_threads_and_under_spawn():
    loader = Module("fork").loader
    with ThreadPoolExecutor(3) as pool:
        return [*pool.map(list, [loader] * 3), list(Module("spawn").loader)]


def test_the_loader_itself_is_never_changed():
    assert run_fed(from_threads_and_under_spawn) == [[1, 5]] * 4


class Troubled(data.Dataset):
    def __init__(self, trouble):
        self.trouble = trouble

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 3 and self.trouble == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 3 and self.trouble == "sleeps":
            time.sleep(2)
        return (lambda: 0) if self.trouble == "cannot be pickled" else index


def error_of(trouble, options):
    try:
        list(data.DataLoader(Troubled(trouble), None, num_workers=2, **options))
    except Exception as error:
        return f"{type(error).__name__}: {error} {error.__cause__}"


@pytest.mark.parametrize(
    ("trouble", "options", "wanted"),
    [
        ("dies", {}, "RuntimeError: .* exited unexpectedly .* killed by SIGKILL"),
        ("sleeps", {"timeout": 0.5}, "RuntimeError: DataLoader timed out after 0.5 seconds"),
        ("cannot be pickled", {}, "while a DataLoader worker pickled its batch"),
    ],
)
def test_trouble_in_a_worker_is_an_error_in_the_loop(trouble, options, wanted):
    assert re.search(wanted, run_fed(error_of, trouble, options))


def pinning():
    """torch's own thread takes the batches from Stoker's workers, as it does with a GPU."""
    from torch.utils.data._utils import pin_memory

    accelerator = torch.accelerator
    accelerator.is_available = torch.cuda.is_available = lambda: True
    accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")
    accelerator.current_device_index = torch.cuda.current_device = lambda: 0
    accelerator.set_device_index = torch.cuda.set_device = lambda _: None
    pin_memory.pin_memory = lambda batch, device=None: batch if batch is None else -batch
    passes = []
    for persistent in (False, True):
        options = {"num_workers": 2, "pin_memory": True, "persistent_workers": persistent}
        loader = data.DataLoader(range(40), 2, **options)
        passes += [torch.cat(list(itertools.islice(loader, end))).tolist() for end in (3, 99, 99)]
    return passes


def test_the_pinning_thread_works_beside_the_loop():
    whole = [-index for index in range(40)]
    assert run_fed(pinning) == [whole[:6], whole, whole] * 2


def stock_loaders():
    from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

    from stoker._job.feed.accounts import accounts

    class Own(data.DataLoader):
        def _get_iterator(self):
            return type("Iterator", (_SingleProcessDataLoaderIter,), {})(self)

    loaders = [Own(range(4), None), data.DataLoader(range(4), None, num_workers=1, in_order=False)]
    results = [list(loader) for loader in loaders * 2]
    os.environ["STOKER_DEFER"] = "perhaps"
    return [*results, list(data.DataLoader(range(4), None))], sorted(accounts._said)


def test_a_loader_that_cannot_be_followed_runs_as_stock_torch():
    results, said = run_fed(stock_loaders)
    assert results == [[0, 1, 2, 3]] * 5
    assert [text.partition(" runs as stock torch, because ")[2] for text in said] == [
        "STOKER_DEFER must be 0 or 1, not 'perhaps'.",
        "it has in_order=False.",
        "it has an iterator of its own.",
    ]


def in_an_unknown_release(is_changed):
    from torch.utils.data._utils import worker

    from stoker._job.feed import iterators
    from stoker._job.feed.accounts import accounts

    loop = worker._worker_loop

    def changed_loop(*arguments):
        arguments[2].empty()
        loop(*arguments)

    iterators._KNOWN_RELEASES.clear()
    worker._worker_loop = changed_loop if is_changed else loop
    before = torch.get_rng_state()
    generator = torch.Generator()
    loader = data.DataLoader(torch.ones(1), num_workers=1, collate_fn=worker_facts)
    loader.generator = generator
    return list(loader), torch.get_rng_state().equal(before), len(accounts._said)


@pytest.mark.parametrize("is_changed", [False, True])
def test_an_unknown_release_of_torch_gets_a_trial(is_changed):
    wanted = [(not is_changed, 1)], True, int(is_changed)
    assert run_fed(in_an_unknown_release, is_changed) == wanted
