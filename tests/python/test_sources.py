"""Datasets that users already have, on the native path."""

import gc
import pickle
import shutil
import weakref

import numpy as np
import pytest
import torch
import torchvision
import torchvision.transforms as V
from batches import augment, flat, one_pass, shuffled
from PIL import Image
from torch.utils import data

import stoker
from stoker import transforms as T

EVALUATE = V.Compose([V.Resize(20), V.CenterCrop(16), V.ToTensor(), V.Normalize(0.4, 0.3)])
IMAGES = np.random.default_rng(0).integers(0, 256, (30, 32, 32, 3), np.uint8)


def built(kind, **attributes):
    """A torchvision dataset as its constructor leaves it, without the download."""
    dataset = object.__new__(kind)
    vars(dataset).update({"transform": EVALUATE, "target_transform": None} | attributes)
    return dataset


def cifar(kind=torchvision.datasets.CIFAR10, **attributes):
    planes = np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2))
    fields = {"data": planes.transpose(0, 2, 3, 1), "targets": [n % 10 for n in range(30)]}
    return built(kind, **(fields | attributes))


def is_native(dataset):
    return "Python" not in stoker.DataLoader(dataset).explain()


def test_explain_counts_the_samples_of_a_subset():
    assert "taking" not in stoker.DataLoader(cifar() + cifar()).explain()
    assert "taking 3 samples" in stoker.DataLoader(data.Subset(cifar(), [1, 2, 3])).explain()


def assert_equals_torch(dataset, **arguments):
    ours = list(stoker.DataLoader(dataset, 7, **arguments))
    theirs = list(data.DataLoader(dataset, 7, **arguments))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.fixture(scope="module")
def datasets(folder):
    photos = torchvision.datasets.ImageFolder(folder, EVALUATE)
    flipped = cifar(transform=V.Compose([V.RandomVerticalFlip(1), EVALUATE]))
    digits = {"data": torch.from_numpy(IMAGES[..., 0].copy()), "targets": torch.arange(30).byte()}
    first, second = data.random_split(photos, [0.7, 0.3], torch.Generator().manual_seed(0))
    return {
        "ImageFolder": photos,
        "CIFAR10": cifar(),
        "CIFAR100": cifar(torchvision.datasets.CIFAR100, targets=np.arange(30, dtype=np.int32)),
        "soft labels": cifar(targets=torch.eye(30)),
        "MNIST": built(torchvision.datasets.FashionMNIST, **digits),
        "random_split": first,
        "Subset": data.Subset(photos, torch.tensor([5, -1, 5, 0])),
        "empty Subset": data.Subset(photos, []),
        "nested": data.Subset(
            second + flipped + data.Subset(photos, []) + cifar(), range(3, 70, 2)
        ),
        "own": stoker.ImageFolder(folder, EVALUATE)
        + stoker.ImageArray(IMAGES, range(30), EVALUATE),
    }


def test_they_run_natively_and_equal_torchs_batches(datasets):
    for name, dataset in datasets.items():
        assert is_native(dataset), name
        assert_equals_torch(dataset)


def test_torchvisions_folder_gives_the_batches_and_state_of_stokers(folder, pack):
    theirs = V.Compose([V.RandomResizedCrop(24), V.RandomHorizontalFlip(), V.ToTensor()])
    theirs.transforms.append(V.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    loaders = [
        shuffled(torchvision.datasets.ImageFolder(folder, theirs), num_workers=4),
        shuffled(stoker.Shards(pack, augment())),
    ]
    assert one_pass(loaders[0]) == one_pass(loaders[1])
    assert loaders[0].state_dict() == loaders[1].state_dict()


class Brighter(torchvision.datasets.CIFAR10):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image + 1, label


class Relabelled(stoker.ImageArray):
    def __getitem__(self, index):
        return super().__getitem__(index)[0], -index


def grey(path):
    return Image.open(path).convert("L")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (
            lambda _: cifar(Brighter),
            "Brighter is a subclass of torchvision's, and may compute anything",
        ),
        (lambda _: data.Subset(Relabelled(IMAGES, range(30), EVALUATE), [4, 2]), "__getitem__"),
        (
            lambda root: torchvision.datasets.ImageFolder(root, EVALUATE, loader=grey),
            "custom loader",
        ),
        (lambda _: cifar(target_transform=lambda label: label + 0.5), "target_transform"),
        (lambda _: cifar(targets=[[n, 1] for n in range(30)]), "labels"),
        (lambda _: cifar(transform=V.Compose([EVALUATE, torch.neg])), "neg"),
        (lambda _: cifar() + cifar(transform=lambda image: EVALUATE(image) * 2), "lambda"),
        (lambda _: [(torch.ones(2), n) for n in range(9)], "list"),
    ],
)
def test_what_is_not_reproduced_runs_as_python_and_says_why(folder, make, words):
    dataset = make(folder)
    assert words in stoker.DataLoader(dataset).explain()
    assert not is_native(dataset)
    assert_equals_torch(dataset)


def test_a_folder_with_formats_that_only_pillow_reads(folder, tmp_path):
    root = shutil.copytree(folder, tmp_path / "copy")
    Image.fromarray(IMAGES[0]).save(root / "class1" / "old.bmp")
    dataset = torchvision.datasets.ImageFolder(root, EVALUATE)
    assert is_native(dataset)
    assert_equals_torch(dataset)

    Image.fromarray(IMAGES[1]).save(root / "class1" / "rare.tga")
    dataset = torchvision.datasets.ImageFolder(root, EVALUATE, is_valid_file=lambda path: True)
    assert "rare.tga" in stoker.DataLoader(dataset).explain()
    assert_equals_torch(dataset)


def test_each_pass_notices_what_the_user_has_changed(folder):
    photos, small = torchvision.datasets.ImageFolder(folder, EVALUATE), cifar()
    subset = data.Subset(small, [1, 2, 3])
    ours = [stoker.DataLoader(dataset, 7) for dataset in (photos, small, subset)]
    changes = [
        lambda: setattr(small, "transform", V.ToTensor()),
        lambda: setattr(small, "targets", torch.arange(30) * 2),
        lambda: small.targets.neg_(),
        lambda: setattr(small, "data", 255 - small.data),
        lambda: setattr(subset, "indices", [9, 8]),
        lambda: photos.samples.reverse(),
        lambda: setattr(photos, "samples", [(path, 7) for path, _ in photos.samples[:9]]),
    ]
    for change in [lambda: None, *changes]:
        change()
        for loader in ours:
            wanted = list(data.DataLoader(loader.dataset, 7))
            torch.testing.assert_close(list(loader), wanted, rtol=0, atol=0)


def test_stokers_targets_may_be_assigned_or_edited(pack):
    dataset = stoker.Shards(pack, augment())
    loader = stoker.DataLoader(dataset, 50)
    dataset.targets = np.arange(50, dtype=np.float32)
    dataset.targets[3] = 0.25
    assert dataset[3][1] == 0.25
    dataset.targets[4] = 0.5
    wanted = torch.tensor([0, 1, 2, 0.25, 0.5, *range(5, 50)])
    for one in (loader, pickle.loads(pickle.dumps(loader))):
        torch.testing.assert_close(next(iter(one))[1], wanted)
    with pytest.raises(stoker.UsageError, match="50 images but 2 targets"):
        dataset.targets = [1, 2]


def test_a_state_tells_subsets_apart(datasets):
    for whole in (datasets["CIFAR10"], list(range(30))):
        state = stoker.DataLoader(data.Subset(whole, [1, 2, 3])).state_dict()
        stoker.DataLoader(data.Subset(whole, np.array([1, 2, 3]))).load_state_dict(state)
        with pytest.raises(stoker.UsageError, match="another dataset"):
            stoker.DataLoader(data.Subset(whole, [1, 2, 4])).load_state_dict(state)


def test_a_subset_outside_its_dataset_is_named():
    with pytest.raises(stoker.UsageError, match="sample 30 of a dataset of 30"):
        next(iter(stoker.DataLoader(data.Subset(cifar(), [30]))))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        torch.from_numpy(IMAGES),
        np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
        IMAGES[::-1, 3:, ::2, ::-1],
        IMAGES[..., 1],
        IMAGES[..., :1],
        IMAGES[:, :1, :1],
        list(IMAGES),
    ],
)
def test_image_array_in_any_layout(images):
    dataset = stoker.ImageArray(images, range(30), T.PILToTensor())
    wanted = np.asarray(images).reshape(*np.shape(images)[:3], -1).transpose(0, 3, 1, 2)
    for one in (dataset, pickle.loads(pickle.dumps(dataset))):
        [(got, labels)] = stoker.DataLoader(one, 30, output="numpy")
        assert np.array_equal(got, wanted)
        assert labels.tolist() == list(range(30))
    assert stoker.ImageArray(images, range(30))[2][0].mode == (
        "RGB" if wanted.shape[1] == 3 else "L"
    )


def test_image_array_neither_copies_nor_leaks():
    images = IMAGES.copy()
    loader = shuffled(stoker.ImageArray(images, range(30)))
    assert np.shares_memory(loader.dataset.data, images)
    alive, batches = weakref.ref(images), iter(loader)
    next(batches)
    del images
    assert len(flat(one_pass(loader))) == 30
    del loader, batches
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (IMAGES / 255, "must be uint8"),
        (IMAGES.transpose(0, 3, 1, 2), "transpose"),
        (IMAGES[:29], "29 images but 30 labels"),
        (IMAGES[:, 0, 0], "N x H x W"),
        ([IMAGES[0], IMAGES[1, 1:]], "differ in size"),
    ],
)
def test_wrong_arrays_are_named(images, words):
    with pytest.raises(stoker.UsageError, match=words):
        stoker.ImageArray(images, range(30))


def test_real_cifar_records(shared_data):
    records = np.concatenate(
        [np.fromfile(p, np.uint8) for p in (shared_data / "cifar").glob("*test*")]
    )
    records = records.reshape(-1, 3073)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    assert_equals_torch(cifar(data=images, targets=records[:, 0].tolist()))


@pytest.mark.parametrize("ending", [[], [T.ToTensor(), T.Normalize((0.1, 0.5, 0.9), 0.2)]])
def test_preview_shows_the_next_batch_in_its_true_colours(tmp_path, ending):
    steps = [T.RandomCrop(20), T.RandomHorizontalFlip()]
    loader = shuffled(stoker.ImageArray(IMAGES, range(30), T.Compose(steps + ending)), 5)
    before = loader.state_dict()
    loader.preview(tmp_path / "sheet.png")
    assert loader.state_dict() == before

    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (2 + 2 * 22, 2 + 3 * 22, 3)
    wanted, _ = next(iter(shuffled(stoker.ImageArray(IMAGES, range(30), T.Compose(steps)), 5)))
    for number, image in enumerate(wanted):
        top, left = 2 + number // 3 * 22, 2 + number % 3 * 22
        assert np.array_equal(sheet[top : top + 20, left : left + 20], image.transpose(1, 2, 0))
    with pytest.raises(stoker.UsageError, match=r"\.png"):
        loader.preview(tmp_path / "sheet.jpg")


def test_a_state_between_passes_is_of_the_dataset_as_it_is_now():
    subset = data.Subset(cifar(), range(10))
    loader = stoker.DataLoader(subset, 7)
    list(loader)
    subset.indices = range(20)
    resumed = stoker.DataLoader(data.Subset(cifar(), range(20)), 7)
    resumed.load_state_dict(loader.state_dict())
    assert resumed.state_dict()["epoch"] == 1


def test_a_streams_state_is_refused_on_another_number_of_workers():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(10))

    state = stoker.DataLoader(Stream(), 2).state_dict()
    stoker.DataLoader(Stream(), 2, num_workers=1).load_state_dict(state)
    with pytest.raises(stoker.UsageError, match="2 worker"):
        stoker.DataLoader(Stream(), 2, num_workers=2).load_state_dict(state)


def test_persistent_workers_notice_changes_inside_a_wrapper_and_to_collate_fn():
    class Wrapper:
        def __init__(self, dataset):
            self.dataset = dataset

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return self.dataset[index][1]

    class Sum:
        start = 0

        def __call__(self, samples):
            return sum(samples, self.start)

    inner, collate = cifar(), Sum()
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = stoker.DataLoader(Wrapper(inner), 2, collate_fn=collate, **options)
    assert list(loader) == [1]
    inner.targets = [5] * 30
    assert list(loader) == [10]
    collate.start = 100
    assert list(loader) == [110]


def test_a_patched_class_or_loader_runs_as_python(monkeypatch, folder):
    library = torchvision.datasets
    monkeypatch.setattr(library.CIFAR10, "__getitem__", lambda self, index: index)
    monkeypatch.setattr(library.folder, "pil_loader", lambda path: Image.new("RGB", (20, 20)))
    for dataset in (cifar(), library.ImageFolder(folder, EVALUATE)):
        assert not is_native(dataset)
        assert_equals_torch(dataset)
