"""The data and the model of the tests that train. A sample's label is its index."""

import warnings
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torchvision import transforms as T

import stoker

LOADERS = {"torch": torch.utils.data.DataLoader, "stoker": stoker.DataLoader}


def numbered(count, augment=False):
    images = np.random.default_rng(count).integers(0, 256, (count, 8, 8, 3), np.uint8)
    steps = [T.RandomCrop(8, padding=2), T.RandomHorizontalFlip()] if augment else []
    return stoker.ImageArray(images, np.arange(count), T.Compose([*steps, T.ToTensor()]))


class Noisy(torch.utils.data.Dataset):
    """Like numbered(count, augment=True), in Python."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.rand(3, 8, 8) + index % 3, index


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return (Noisy(self.count)[index] for index in range(self.count))


class Rotating:
    """A sampler that knows nothing of ranks, and keeps its epoch to itself."""

    def __init__(self, count):
        self.count, self.first = count, 0

    def set_epoch(self, epoch):
        self.first = 10 * epoch

    def __len__(self):
        return self.count

    def __iter__(self):
        return ((self.first + place) % self.count for place in range(self.count))


def small_model(dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.Dropout(dropout), nn.Linear(16, 3))


def loss_of(model, batch):
    images, indices = batch
    return nn.functional.cross_entropy(model(images), indices % 3)


def rows(batch):
    """Each row's index, and a number that tells its augmentations apart."""
    images, indices = batch
    places = torch.arange(images[0].numel(), dtype=torch.float64)
    marks = (images.flatten(1).mul(255).round().double() * places).sum(1)
    return list(zip(indices.tolist(), marks.tolist(), strict=True))


def joined(ranks):
    """The global batches, from each rank's list of batches."""
    return [[row for part in parts for row in part] for parts in zip(*ranks, strict=True)]


def flat(batches):
    return [row for batch in batches for row in batch]


def indices(batches):
    return [index for index, _ in flat(batches)]


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).tolist()


@contextmanager
def messages():
    """Gives a list, which holds the warnings' texts afterwards."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(warning.message) for warning in caught]


def refusal(function, *arguments):
    try:
        function(*arguments)
    except stoker.UsageError as error:
        return str(error)
    return ""
