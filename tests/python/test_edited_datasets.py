"""Edits of a dataset's lists are seen, and looking for them costs only what a pass reads."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
import torchvision
import torchvision.transforms as V
from torch.utils import data

import stoker

SMALL = V.Compose([V.CenterCrop(8), V.ToTensor()])
FOLDERS = [stoker.ImageFolder, torchvision.datasets.ImageFolder]
BACKWARDS = range(49, -1, -1)

EDITS = {
    "assign": "d.samples = [s for s in d.samples if s[1] != 1]",
    "filter in place": "d.samples[:] = d.samples[::3]",
    "sort": "d.samples.sort(key=lambda s: s[0][::-1])",
    "relabel": "d.samples[4] = (d.samples[4][0], 77)",
    "append": "d.samples.append((d.samples[0][0], 9))",
    "clear": "d.samples.clear()",
    "through imgs": "del d.imgs[5:40]",
    "assign imgs": "d.imgs = d.imgs[:3]",
    "assign both": "d.samples = d.imgs = d.imgs[:3]",
    "floats": "d.samples = [(p, float(n)) for p, n in d.samples]",
    "pairs": "d.samples = [(p, (n, 1)) for p, n in d.samples]",
    "lists": "d.samples = [list(s) for s in d.samples]; d[2]; d.samples[2][1] = 5",
    "all three, samples first": "for a in ('samples', 'imgs', 'targets'):\n"
    "    setattr(d, a, [getattr(d, a)[i] for i in (40, 2, 30)])",
    "all three, targets first": "for a in ('targets', 'imgs', 'samples'):\n"
    "    setattr(d, a, [getattr(d, a)[i] for i in (40, 2, 30)])",
    "reversed, targets first": "d.targets = d.targets[::-1]; d.samples = d.samples[::-1]",
    "deleted from both": "del d.samples[0]; del d.targets[0]",
}


def same_batches(ours, theirs):
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)


def labels_of(dataset):
    return [n for _, labels in stoker.DataLoader(dataset, 64) for n in labels.tolist()]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", FOLDERS)
def test_an_edit_of_samples_gives_what_torchvision_gives(folder, kind, edit):
    ours, theirs = kind(str(folder), SMALL), torchvision.datasets.ImageFolder(str(folder), SMALL)
    loader = stoker.DataLoader(ours, 16)
    list(loader)
    for dataset in (ours, theirs):
        exec(EDITS[edit], {"d": dataset})
    wanted = data.DataLoader(theirs, 16)
    assert (len(ours), len(loader)) == (len(theirs), len(wanted))
    assert (ours.samples, ours.imgs, ours.targets) == (theirs.samples, theirs.imgs, theirs.targets)
    same_batches(data.DataLoader(ours, 16), wanted)
    same_batches(loader, wanted)
    same_batches(stoker.DataLoader(pickle.loads(pickle.dumps(ours)), 16), wanted)


def test_a_changed_sample_outranks_targets_and_the_others_follow_them(folder):
    dataset = stoker.ImageFolder(folder, SMALL)
    dataset.targets[:3] = [10, 11, 12]
    dataset.samples[1] = (dataset.samples[1][0], 21)
    assert [dataset[i][1] for i in range(4)] == labels_of(dataset)[:4] == [10, 21, 12, 0]
    dataset.targets[3] = 13
    assert labels_of(data.Subset(dataset, [3, 1])) == [13, 21]


def test_too_few_targets_alone_are_an_error(folder):
    dataset = stoker.ImageFolder(folder, SMALL)
    dataset.targets = [1, 2]
    with pytest.raises(stoker.UsageError, match="50 images but 2 targets"):
        labels_of(dataset)


def test_an_edited_folder_keeps_its_cache_and_a_copy_keeps_its_samples(folder, tmp_path):
    whole = stoker.ImageFolder(folder, SMALL, cache=tmp_path)
    part = copy.copy(whole)
    part.samples = part.samples[:5]
    assert (len(labels_of(part)), len(labels_of(whole))) == (5, 50)
    info = part.cache_info()
    assert info.hits + info.misses == 5


class Counted(list):
    """Counts the items that are read."""

    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)

    def __iter__(self):
        self.reads += len(self)
        return super().__iter__()


def test_a_look_at_one_sample_reads_no_other(folder):
    class Label:
        reads = 0

        def __array__(self, dtype=None, copy=None):
            Label.reads += 1
            return np.zeros((), np.int64)

        def __int__(self):
            return 0

    dataset = stoker.ImageFolder(folder, SMALL)
    dataset.targets[0] = Label()
    for index in range(1, 50):
        assert dataset.samples[index][1] == dataset.imgs[index][1] == dataset[index][1]
    assert Label.reads == 0
    assert dataset[0][1] == 0 and Label.reads > 0

    dataset.samples = samples = Counted(dataset.samples[::-1])
    dataset[0]
    samples.reads = 0
    dataset[7]
    assert 1 <= samples.reads < 10


def large(kind, folder, size):
    """A dataset, and the list in it that has an entry for each sample."""
    if kind == "CIFAR10":
        dataset = object.__new__(torchvision.datasets.CIFAR10)
        images, entries = np.zeros((size, 8, 8, 3), np.uint8), Counted(range(size))
        vars(dataset).update(data=images, targets=entries, transform=SMALL, target_transform=None)
        return dataset, entries
    dataset = kind(str(folder), SMALL)
    dataset.samples = Counted((dataset.samples[0][0], n) for n in range(size))
    return dataset, dataset.samples


def clients(whole, way, count):
    """Subsets of two samples each."""
    if way == "of a Subset":
        whole = data.Subset(whole, list(range(len(whole))))
    elif way == "of a ConcatDataset":
        whole = whole + whole
    return [
        data.Subset(copy.copy(whole) if way == "of copies" else whole, [2 * k, 2 * k + 1])
        for k in range(count)
    ]


@pytest.mark.parametrize("way", ["plain", "of a Subset", "of a ConcatDataset", "of copies"])
@pytest.mark.parametrize("kind", [*FOLDERS, "CIFAR10"])
def test_subsets_of_one_dataset_cost_their_own_size(folder, kind, way):
    size, count = 5000, 20
    whole, entries = large(kind, folder, size)
    subsets = clients(whole, way, count)
    loaders = [stoker.DataLoader(one, 64) for one in (*subsets, data.ConcatDataset(subsets))]

    def epoch():
        return [n for loader in loaders for _, labels in loader for n in labels.tolist()]

    list(loaders[0])
    entries.reads = 0
    tracemalloc.start()
    try:
        assert epoch() == 2 * list(range(2 * count))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert entries.reads < size / 5
    assert held < count * size * 8 / 2  # half of a pointer to each sample for each subset

    entries[5] = -1 if kind == "CIFAR10" else (entries[5][0], -1)
    assert epoch() == 2 * [-1 if n == 5 else n for n in range(2 * count)]


def test_a_subset_of_nested_datasets_equals_torchs(folder):
    photos = torchvision.datasets.ImageFolder(folder, V.Compose([SMALL, torch.neg]))
    joined = data.Subset(photos, BACKWARDS) + stoker.ImageFolder(folder, SMALL)
    nested = data.Subset(data.Subset(joined, range(99, 10, -2)), [0, -1, 30, 30, 7, 26])
    same_batches(stoker.DataLoader(nested, 4), data.DataLoader(nested, 4))


def test_an_edit_of_images_that_the_core_had_to_copy_is_seen(folder):
    whole, _ = large("CIFAR10", folder, 6)
    whole.data = whole.data[:, ::-1]
    loader = stoker.DataLoader(data.Subset(whole, [1, 4]), 2)
    for value in (0, 200):
        whole.data[4] = value
        same_batches(loader, data.DataLoader(loader.dataset, 2))


@pytest.mark.parametrize("kind", FOLDERS)
def test_subsets_share_the_cores_copy_of_the_labels(folder, kind, monkeypatch):
    whole, copies, relabel = kind(str(folder), SMALL), [], stoker._core.Catalog.with_labels
    monkeypatch.setattr(
        stoker._core.Catalog, "with_labels", lambda *given: copies.append(1) or relabel(*given)
    )
    whole.targets[49] = 7
    for _ in range(2):
        assert len(labels_of(data.ConcatDataset(clients(whole, "plain", 25)))) == 50
    assert len(copies) == 1
