"""What the loader's tests share."""

import hashlib

import numpy as np

import stoker
from stoker import transforms as T


def augment(size=24):
    return T.Compose(
        [
            T.RandomResizedCrop(size),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )


def shuffled(dataset, batch_size=8, **arguments):
    """A loader of NumPy arrays with seed 5, unless the arguments say otherwise."""
    defaults = {"shuffle": True, "seed": 5, "output": "numpy", "threads": 2}
    return stoker.DataLoader(dataset, batch_size, **(defaults | arguments))


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()[:16]


def rows(batch, info):
    """Each valid row as (index, label, hash of the pixels)."""
    return [
        (int(index), label.tolist(), digest(image))
        for image, label, index, valid in zip(*batch, info.indices, info.valid, strict=True)
        if valid
    ]


def one_pass(loader):
    """The rows of each batch."""
    return [rows(*item) for item in loader.with_info()]


def flat(batches):
    return [row for batch in batches for row in batch]
