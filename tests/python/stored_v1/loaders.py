"""The loaders whose states are stored, and the form in which their batches are."""

import hashlib
from pathlib import Path

from torch.utils.data import DistributedSampler, WeightedRandomSampler

import stoker
from stoker import transforms as T

HERE = Path(__file__).parent

# Pillow 12 and 13 resize most of these crops differently, since the height shrinks more.
TRANSFORM = T.Compose(
    [
        T.RandomResizedCrop((20, 44)),
        T.RandomHorizontalFlip(),
        T.RandAugment(),
        T.ToTensor(),
        T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        T.RandomErasing(0.5),
    ]
)

WEIGHTS = [1 + index % 5 for index in range(12)]

# Each gives a loader's arguments for a dataset and a seed.
ORDERS = {
    "in-order": lambda _, seed: {"seed": seed},
    "shuffle": lambda _, seed: {"shuffle": True, "seed": seed},
    "blocks": lambda _, seed: {"shuffle": "blocks", "block_size": 3, "seed": seed},
    "weighted": lambda _, seed: {"sampler": WeightedRandomSampler(WEIGHTS, 10), "seed": seed},
    "weighted-without-replacement": lambda _, seed: {
        "sampler": WeightedRandomSampler(WEIGHTS, 10, replacement=False),
        "seed": seed,
    },
    "distributed-rank-0": lambda data, _: {"sampler": DistributedSampler(data, 2, 0, seed=3)},
    "distributed-rank-1": lambda data, _: {"sampler": DistributedSampler(data, 2, 1, seed=3)},
}


def loader_of(order, seed):
    dataset = stoker.Shards(HERE / "pack", TRANSFORM)
    return stoker.DataLoader(dataset, 2, output="numpy", **ORDERS[order](dataset, seed))


def describe(batches):
    """A line for each batch of `with_info()`: indices, labels and a hash of the pixels."""
    return [
        f"{info.indices.tolist()} {labels.tolist()} "
        + hashlib.sha256(images.tobytes()).hexdigest()[:16]
        for (images, labels), info in batches
    ]
