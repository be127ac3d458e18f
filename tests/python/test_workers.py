"""Python datasets give the same batches in the trainer and in any number of workers."""

import collections
import functools
import multiprocessing
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import worker_datasets as kinds
from torch.utils.data import default_collate
from torchvision import tv_tensors
from worker_datasets import Calls, Counting

import stoker
from stoker import _core
from stoker import transforms as T
from stoker._random import keyed as _rng

Pair = collections.namedtuple("Pair", "left right")


def load(dataset, batch_size=4, workers=2, **options):
    if workers:
        options.setdefault("multiprocessing_context", "fork")
    return stoker.DataLoader(dataset, batch_size, num_workers=workers, seed=3, **options)


def plain(value):
    """Comparable with ==, by type and by every bit."""
    if isinstance(value, torch.Tensor):
        return "tensor", value.dtype, value.shape, value.stride(), value.tolist()
    if isinstance(value, np.ndarray):
        return "array", value.dtype, value.shape, value.tolist()
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value), [plain(entry) for entry in value]
    return value


def epochs(loader, count=2):
    return [[plain(batch) for batch in loader] for _ in range(count)]


def same_at_any_workers(dataset, batch_size=4, **options):
    """Also checks that the two epochs differ."""
    first, second = expected = epochs(load(dataset, batch_size, 0, **options))
    assert first != second
    assert epochs(load(dataset, batch_size, 1, **options)) == expected
    assert epochs(load(dataset, batch_size, 3, persistent_workers=True, **options)) == expected
    return expected


def all_draws(index):
    return kinds.draws(index) | {"torch": torch.randn(3)}


def next_draws():
    return all_draws(0)["values"].tolist(), torch.randn(3).tolist()


def seed_everything():
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)
    next_draws()


class TestRandomness:
    def test_samples_and_collation_are_equal_at_any_workers(self):
        def mix(samples):
            return default_collate(samples), next_draws()

        same_at_any_workers(Calls(all_draws), shuffle=True, collate_fn=mix)

    def test_no_two_draws_are_alike(self):
        loader = load(Calls(all_draws))
        batches = [*loader, *loader]
        values = torch.cat([torch.cat([b["values"], b["torch"]], 1).flatten() for b in batches])
        assert len(values.unique()) == 2 * 12 * 7

    @pytest.mark.parametrize("method", ["spawn", "forkserver"])
    def test_other_start_methods(self, method):
        dataset = Calls(kinds.draws)
        started = load(dataset, output="numpy", multiprocessing_context=method)
        assert epochs(started, 1) == epochs(load(dataset, workers=0, output="numpy"), 1)

    @pytest.mark.parametrize("workers", [0, 2])
    def test_the_trainers_generators_are_untouched(self, workers):
        seed_everything()
        expected = [next_draws() for _ in range(3)]
        seed_everything()
        assert [next_draws() for _ in load(Calls(all_draws), workers=workers)] == expected

    def test_a_loader_inside_a_dataset_leaves_the_samples_generators_untouched(self):
        def sample(index):
            first = next_draws()
            list(load(Calls(all_draws), workers=0))
            return first, next_draws()

        expected = epochs(load(Calls(lambda index: (next_draws(), next_draws())), workers=0))
        assert same_at_any_workers(Calls(sample)) == expected

    def test_seeding_never_changes(self):
        with _rng.KeyedRngs() as seed:
            seed(2**64 - 1)
            assert (random.random(), np.random.rand()) == (0.47462035152121873, 0.6813942071937338)
            assert torch.rand(()) == torch.rand(
                (), generator=torch.Generator().manual_seed(2**64 - 1)
            )

    def test_the_quick_seeding_is_in_use_and_equals_the_portable_one(self, monkeypatch):
        shared = _rng._generators()
        assert isinstance(shared.twisters, _core.Twisters)
        dataset = Calls(lambda index: [*random.choices(range(99), k=700), *np.random.rand(700)], 4)
        expected = epochs(load(dataset, workers=0, collate_fn=list))
        monkeypatch.setattr(shared, "twisters", _rng._PortableTwisters(shared.numpy))
        assert epochs(load(dataset, workers=0, collate_fn=list)) == expected

    @pytest.mark.parametrize("count", [1, 3, 16, 17, 40])
    def test_expected_keys_leave_the_states_that_the_libraries_would(self, count):
        assert _rng._torch_twister(torch.default_generator) is not None
        chooser = random.Random(count)
        keys = [chooser.getrandbits(64) for _ in range(count)]
        disturbances = [
            lambda: None,
            lambda: (torch.rand(700), np.random.rand(700)),
            lambda: (torch.randn(1), np.random.randn(), random.gauss(0, 1)),
            lambda: torch.empty(1).log_normal_(),
            lambda: np.random.set_state((*np.random.get_state()[:3], 1, 0.5)),
            lambda: np.random.set_bit_generator(np.random.PCG64(1)),
            lambda: torch.manual_seed(5),
            lambda: seed(5),
            lambda: list(load(Calls(all_draws), workers=0)),
        ]
        rngs = _rng.KeyedRngs()
        with rngs as seed:
            for disturb in disturbances:
                rngs.expect(keys)
                for key in keys:
                    seed(key)
                    twin = torch.Generator().manual_seed(key % 2**63)
                    assert torch.get_rng_state().equal(twin.get_state())
                    python, numpy = _core.twister_words(key)
                    assert random.getstate() == (3, (*python, 0), None)
                    _, words, *rest = np.random.get_state()
                    assert (words.tolist(), rest) == (numpy, [0, 0, 0.0])
                    if chooser.random() < 0.5:
                        disturb()

    def test_sums_do_not_depend_on_the_trainers_threads(self):
        threads = torch.get_num_threads()
        torch.set_num_threads(4)
        try:
            same_at_any_workers(
                Calls(lambda index: (torch.randn(200_000).sum(), torch.get_num_threads()))
            )
            assert torch.get_num_threads() == 4
        finally:
            torch.set_num_threads(threads)


class Together(Calls):
    def __init__(self, function):
        super().__init__(function)
        self.calls = []

    def __getitems__(self, indices):
        self.calls.append(indices)
        return [self.function(index) for index in indices]


class TestGetitems:
    def test_is_called_once_a_batch_if_nothing_is_drawn(self):
        dataset = Together(int)
        assert torch.cat(list(load(dataset, 6, 0))).tolist() == list(range(12))
        assert dataset.calls == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]

    @pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1).item()])
    def test_gives_what_getitem_would(self, draw):
        def sometimes(index):
            return draw() if index in (2, 3, 9) else 0.0

        assert same_at_any_workers(Together(sometimes), 2) == epochs(load(Calls(sometimes), 2, 0))

    def test_that_draws_only_for_whole_batches(self):
        class Mixing(Calls):
            def __getitems__(self, indices):
                return random.sample(indices, 4) if len(indices) > 1 else indices

        same_at_any_workers(Mixing(int))

    def test_a_tokenized_hugging_face_dataset(self):
        datasets = pytest.importorskip("datasets")
        words = [f"w{number}" for number in range(20)]
        texts = datasets.Dataset.from_dict(
            {"text": [" ".join(words[n : n + 6]) for n in range(14)]}
        )
        tokenized = texts.map(
            lambda row: {"input_ids": [words.index(word) for word in row["text"].split()]}
        )
        for dataset in (tokenized, tokenized.with_format("torch")):
            expected = epochs(torch.utils.data.DataLoader(dataset, 4))
            assert epochs(load(dataset)) == epochs(load(dataset, workers=0)) == expected

        def mask(rows):
            ids = np.array(rows["input_ids"])
            return {"input_ids": np.where(np.random.rand(*ids.shape) < 0.3, -1, ids)}

        same_at_any_workers(tokenized.with_transform(mask), shuffle=True)


@pytest.fixture
def albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    return pytest.importorskip("albumentations")


def noisy(A, **options):
    either = A.OneOf([A.GaussNoise(), A.RandomBrightnessContrast()], p=1)
    return A.Compose([A.RandomCrop(8, 8), A.HorizontalFlip(), either], **options)


IMAGE = np.arange(16 * 16 * 3, dtype=np.uint8).reshape(16, 16, 3)


class TestAlbumentations:
    def test_in_a_closure(self, albumentations):
        pipeline = noisy(albumentations)
        same_at_any_workers(Calls(lambda index: pipeline(image=IMAGE)["image"]))

    def test_built_for_each_sample(self, albumentations):
        same_at_any_workers(Calls(lambda index: noisy(albumentations)(image=IMAGE)["image"]))

    def test_its_own_generators_are_untouched(self, albumentations):
        pipeline, twin = noisy(albumentations, seed=5), noisy(albumentations, seed=5)
        same_at_any_workers(Together(lambda index: pipeline(image=IMAGE)["image"]))
        assert plain(pipeline(image=IMAGE)) == plain(twin(image=IMAGE))

    def test_imported_by_the_first_sample(self, albumentations):
        script = """if True:
            import numpy as np, stoker
            class Lazy:
                def __len__(self): return 4
                def __getitem__(self, index):
                    import albumentations as A
                    return A.GaussNoise(p=1)(image=np.full((4, 4, 3), 99, np.uint8))["image"]
            loader = stoker.DataLoader(Lazy(), 4, seed=1, output="numpy")
            [first] = loader
            loader.set_epoch(0)
            [again] = loader
            assert (first == again).all() and (first != 99).any()
        """
        subprocess.run([sys.executable, "-c", script], check=True, timeout=120)

    def test_after_native_steps(self, albumentations, folder):
        pipeline = noisy(albumentations)
        steps = [T.RandomResizedCrop(16), lambda image: pipeline(image=np.array(image))["image"]]
        same_at_any_workers(stoker.ImageFolder(folder, T.Compose(steps)), 16, shuffle=True)


class TestBatches:
    def test_a_python_step_sees_the_native_steps_pixels(self, folder):
        steps = [T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ToTensor()]
        expected = epochs(load(stoker.ImageFolder(folder, T.Compose(steps)), 16, 0, shuffle=True))
        dataset = stoker.ImageFolder(folder, T.Compose([*steps, lambda image: image.clone()]))
        assert same_at_any_workers(dataset, 16, shuffle=True) == expected

    @pytest.mark.parametrize("batch_size", [4, None])
    def test_default_collation_is_torchs(self, batch_size):
        def sample(index):
            return {
                "large": kinds.large(index),
                "half": torch.full((20_000,), index, dtype=torch.bfloat16),
                "mixed": torch.ones(20_000, dtype=torch.float64 if index % 4 == 3 else torch.int32),
                "nested": Pair([index, index / 3, np.float32(index)], (str(index), index > 2)),
                "empty": torch.empty(0, 3),
                "scalar": torch.tensor(index),
            }

        dataset = Calls(sample, 6)
        expected = epochs(torch.utils.data.DataLoader(dataset, batch_size), 1)
        assert epochs(load(dataset, batch_size), 1) == expected
        assert epochs(load(dataset, batch_size, 0), 1) == expected

    @pytest.mark.parametrize("side", [4, 100])
    @pytest.mark.parametrize("wrap", [torch.as_tensor, tv_tensors.Image])
    @pytest.mark.parametrize("workers", [0, 1])
    def test_stacks_are_contiguous_everywhere(self, side, wrap, workers):
        image = torch.rand(side, side, 3).permute(2, 0, 1)
        [batch] = load(Calls(lambda index: wrap(image), 4), workers=workers)
        assert type(batch) is torch.Tensor
        assert plain(batch) == plain(image.expand(4, -1, -1, -1).contiguous())

    def test_numpy_collation_has_torchs_values(self):
        dataset = Calls(lambda i: {"a": kinds.large(i), "b": Pair([i, i / 3], str(i))}, 4)
        [ours], [torchs] = load(dataset, output="numpy"), torch.utils.data.DataLoader(dataset, 4)
        left = [column.numpy() for column in torchs["b"].left]
        assert plain(ours) == plain({"a": torchs["a"].numpy(), "b": Pair(left, torchs["b"].right)})

    def test_whatever_collate_fn_returns_arrives(self):
        def collate(samples):
            images = default_collate(samples).view(4, 3, 100, 100)
            channels_last = images.contiguous(memory_format=torch.channels_last)
            return images, images[1:], channels_last, images.to_sparse(), "long" * 100_000

        dataset = Calls(kinds.large, 4)
        [(*ours, sparse, text)] = load(dataset, collate_fn=collate)
        *expected, _, expected_text = collate([dataset[index] for index in range(4)])
        assert (plain(ours), text) == (plain(expected), expected_text)
        assert sparse.to_dense().equal(expected[0])

    def test_held_batches_stay_valid_and_hold_no_descriptor(self):
        loader = load(Calls(kinds.large, 200), 2)
        next(iter(loader))
        descriptors = len(os.listdir("/dev/fd"))
        held = [batch[1] for step, batch in enumerate(loader) if step % 3 == 0]
        del loader
        assert len(os.listdir("/dev/fd")) <= descriptors
        assert [row.unique().item() for row in held] == list(range(1, 200, 6))
        held[0] += 1

    def test_a_batch_stays_valid_in_a_forked_process(self):
        batches = iter(load(Calls(kinds.large, 80), workers=1))
        held = [next(batches)]
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        child = context.Process(target=lambda: theirs.send(held[0].numpy()[theirs.recv(), 0, 0]))
        child.start()
        held.clear()
        assert sum(1 for _ in batches) == 19
        ours.send(3)
        assert ours.recv() == 3
        child.join()

    @pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs /proc")
    def test_buffers_are_recycled_and_none_is_in_dev_shm(self):
        def mappings(name):
            with open("/proc/self/maps") as lines:
                return {line.split()[4] for line in lines if name in line}

        def collate(samples):
            return default_collate(samples), mappings("/dev/shm") - in_shm

        in_shm, inherited, seen = mappings("/dev/shm"), mappings("memfd:stoker"), set()
        loader = load(Calls(kinds.large, 100), collate_fn=collate, persistent_workers=True)
        for _ in range(4):
            for _, in_workers_shm in loader:
                assert not in_workers_shm
                assert not mappings("/dev/shm") - in_shm
                seen |= mappings("memfd:stoker") - inherited
        assert 4 <= len(seen) <= 16


class TestWorkers:
    def test_worker_info_and_init(self):
        def init(worker):
            torch.utils.data.get_worker_info().dataset.greeting = worker

        def sample(index):
            ours, torchs = stoker.get_worker_info(), torch.utils.data.get_worker_info()
            assert (ours.seed, ours.dataset) == (torchs.seed, dataset)
            return ours.id, torchs.id, torchs.num_workers, dataset.greeting

        dataset = Calls(sample, 4)
        loader = load(dataset, 1, 3, worker_init_fn=init, collate_fn=lambda samples: samples[0])
        assert list(loader) == [(0, 0, 3, 0), (1, 1, 3, 1), (2, 2, 3, 2), (0, 0, 3, 0)]
        assert stoker.get_worker_info() is None

    @pytest.mark.parametrize(("persistent", "processes"), [(True, 2), (False, 6)])
    def test_persistence(self, persistent, processes):
        loader = load(Calls(kinds.pid), persistent_workers=persistent)
        pids = {pid for _ in range(3) for batch in loader for pid in batch.tolist()}
        assert len(pids - {os.getpid()}) == processes

    def test_persistent_workers_notice_a_reassigned_attribute(self):
        dataset = Calls(int, 4)
        loader = load(dataset, persistent_workers=True)
        assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3]]
        dataset.function = lambda index: -index
        assert [batch.tolist() for batch in loader] == [[0, -1, -2, -3]]

    def test_abandoned_and_simultaneous_passes(self):
        def run(loader):
            abandoned = plain(next(iter(loader)))
            return abandoned, plain(list(zip(loader, loader, strict=True))), epochs(loader, 1)

        dataset = Calls(kinds.draws, 40)
        expected = run(load(dataset, workers=0, shuffle=True))
        assert run(load(dataset, shuffle=True, persistent_workers=True)) == expected

    def test_prefetch_factor_bounds_the_work_ahead(self):
        loaded = multiprocessing.get_context("fork").RawArray("b", 40)
        dataset = Calls(lambda index: loaded.__setitem__(index, 1) or 0, 40)
        batches = iter(load(dataset, 1, prefetch_factor=3))
        next(batches)
        kinds.wait_until(lambda: sum(loaded) >= 7)
        del batches
        assert sum(loaded) == 7

    def test_spawn_keeps_shared_only_what_the_user_shared(self):
        shared, private = torch.zeros(1).share_memory_(), torch.ones(1)
        value = multiprocessing.get_context("spawn").Value("i", 0)
        dataset = Calls(functools.partial(kinds.read_all, [shared, private], value), 1)
        loader = load(dataset, None, 1, multiprocessing_context="spawn", persistent_workers=True)
        assert list(loader) == [[0, 1, 0]]
        shared += 5
        value.value = 7
        assert list(loader) == [[5, 1, 7]]
        assert not private.is_shared()


class TorchCounting(Counting, torch.utils.data.IterableDataset):
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        return iter(range(100 * info.id, 100 * info.id + self.size * info.id) if info else range(9))


class TestIterableDatasets:
    @pytest.mark.parametrize(
        ("workers", "batch_size", "drop_last"),
        [(0, 4, False), (0, 4, True), (3, 2, False), (3, 2, True), (3, None, False)],
    )
    @pytest.mark.filterwarnings("ignore:This DataLoader will create")
    def test_batches_are_torchs(self, workers, batch_size, drop_last):
        dataset, options = TorchCounting(5), {"drop_last": drop_last}
        if workers:
            options |= {"multiprocessing_context": "fork", "persistent_workers": True}
        torchs = torch.utils.data.DataLoader(dataset, batch_size, num_workers=workers, **options)
        assert epochs(load(dataset, batch_size, workers, **options)) == epochs(torchs)

    def test_draws_repeat_and_differ(self):
        assert epochs(load(Counting(9), workers=0)) == epochs(load(Counting(9), workers=1))
        loader = load(Counting(9))
        assert len(torch.cat([draws for _ in range(2) for _, draws in loader]).unique()) == 18

    @pytest.mark.parametrize("workers", [0, 2])
    def test_resume(self, workers):
        loader, resumed = load(Counting(21), 2, workers), load(Counting(21), 2, workers)
        batches = iter(loader)
        for _ in range(3):
            next(batches)
        resumed.load_state_dict(loader.state_dict())
        assert plain(list(resumed)) == plain(list(batches))

    @pytest.mark.skipif(not hasattr(torch.utils.data, "IterDataPipe"), reason="no DataPipes")
    def test_a_datapipe_is_not_repeated(self):
        pipe = torch.utils.data.datapipes.iter.IterableWrapper(range(4)).sharding_filter()
        with pytest.raises(stoker.UsageError, match="DataPipe"):
            list(load(pipe))
