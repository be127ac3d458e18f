"""Pins the batches that a seed gives. A change that fails here breaks users' old runs.

golden/ holds pictures.draw_folder(root, 12), stored because encoders differ between versions.
"""

from pathlib import Path

import numpy as np
import pytest
from batches import augment, digest, shuffled

import stoker
from stoker import transforms as T
from stoker._base.pillow import following

GOLDEN = Path(__file__).parent / "golden"

# Each has the digest of its batches under each rule of Pillow.
RECIPES = {
    "imagenet": (augment(32), {12: "f2d8a85253f5ff89", 13: "b163314b760138ec"}),
    "cifar": (
        T.Compose(
            [
                T.Resize((30, 30), T.InterpolationMode.BICUBIC),
                T.RandomCrop(30, padding=4, padding_mode="reflect"),
                T.RandomVerticalFlip(),
                T.PILToTensor(),
            ]
        ),
        {12: "5cec5be07cf395a8", 13: "4ef0c2bbac16a696"},
    ),
    "randaugment": (
        T.Compose(
            [
                T.RandomResizedCrop(96, interpolation=T.InterpolationMode.BICUBIC),
                T.RandomHorizontalFlip(),
                T.RandAugment(interpolation=T.InterpolationMode.BICUBIC),
                T.ToTensor(),
                T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
                T.RandomErasing(),
            ]
        ),
        {12: "57305913b5f2fd87", 13: "57305913b5f2fd87"},
    ),
}


@pytest.fixture(scope="module")
def golden_pack(make_pack):
    return make_pack(GOLDEN)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("rule", [12, 13])
def test_the_pixels(recipe, rule, golden_pack):
    transform, digests = RECIPES[recipe]
    for dataset in (stoker.ImageFolder(GOLDEN, transform), stoker.Shards(golden_pack, transform)):
        with following(rule):
            loader = shuffled(dataset, 3, seed=42, rank=4, world_size=5)  # its rows are padding
            whole = shuffled(dataset, 5, seed=42)
            images = [images for each in (whole, whole, whole, loader) for images, _ in each]
        assert digest(np.concatenate(images)) == digests[rule]


def test_the_order_and_the_state():
    loader = shuffled(stoker.ImageFolder(GOLDEN, T.CenterCrop(4)), 12, seed=42, pillow=12)
    orders = [info.indices.tolist() for _ in range(2) for _, info in loader.with_info()]
    assert orders == [
        [0, 4, 3, 6, 5, 8, 7, 2, 1, 11, 10, 9],
        [8, 11, 10, 3, 6, 9, 2, 4, 1, 0, 5, 7],
    ]
    assert loader.state_dict() == {
        "version": 2,
        "explicit_seed": True,
        "order_key": None,
        "reseeded_at": None,
        "pillow": 12,
        "sampler": "",
        "seed": 42,
        "stream": 0,
        "epoch": 2,
        "delivered": 0,
        "shuffle": True,
        "dataset_size": 12,
        "dataset_identity": "85e5d605f6b698ad",
    }
