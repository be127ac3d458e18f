"""The crops' and flips' distributions, arguments, and use outside a loader."""

import pickle

import numpy as np
import pytest
import torch
import torchvision.transforms as V
from PIL import Image

import stoker
from stoker import _core
from stoker import transforms as T

DRAWS = 4000
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))


def same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test on each column, at a level of 1 in 10,000."""
    for a, b in zip(np.sort(ours, axis=0).T, np.sort(theirs, axis=0).T, strict=True):
        points = np.union1d(a, b)
        gap = np.abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max()
        if gap > 2.23 * np.sqrt(2 * len(a)):
            return False
    return True


def resized_crops(size, ours, theirs):
    torch.manual_seed(0)
    image, step = Image.new("L", size), T.RandomResizedCrop(8, *ours).to_core()
    boxes = (
        [step.draw_resized_crop(_core.Size(*size), key) for key in range(DRAWS)],
        [V.RandomResizedCrop.get_params(image, *theirs) for _ in range(DRAWS)],
    )
    return [[(y, x, h, w, w * h, w / h) for y, x, h, w in side] for side in boxes]


@pytest.mark.parametrize(
    ("size", "scale", "ratio"),
    [
        ((500, 375), (0.08, 1.0), (3 / 4, 4 / 3)),
        ((9, 7), (0.2, 0.9), (0.3, 2)),
        ((400, 41), (0.08, 1.0), (3 / 4, 4 / 3)),  # mostly the fallback
        ((41, 400), (0.08, 1.0), (3 / 4, 4 / 3)),
    ],
)
def test_random_resized_crop_draws_as_torchvision(size, scale, ratio):
    assert same_distribution(*resized_crops(size, (scale, ratio), (scale, ratio)))


def test_another_distribution_is_noticed():
    assert not same_distribution(
        *resized_crops((500, 375), ((0.08, 1), (0.8, 1.33)), ((0.08, 1), (0.75, 1.33)))
    )


def test_random_crop_draws_as_torchvision():
    torch.manual_seed(0)
    step = T.RandomCrop((32, 45)).to_core()
    ours = [step.draw_crop(_core.Size(*IMAGE.size), key) for key in range(DRAWS)]
    theirs = [V.RandomCrop.get_params(IMAGE, (32, 45)) for _ in range(DRAWS)]
    assert same_distribution(ours, theirs)
    assert set(map(tuple, ours)) == set(theirs)


def test_flips_are_independent_and_follow_p():
    steps = T.native(T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.2)]))
    corners = np.arange(4, dtype=np.uint8).reshape(2, 2, 1)
    seen = [steps.run_on_pixels(corners, key)[0][0, 0, 0] for key in range(DRAWS)]
    assert np.bincount(seen) / DRAWS == pytest.approx([0.4, 0.4, 0.1, 0.1], abs=0.025)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_steps_are_callable_as_torchvisions_are(mode):
    image = IMAGE.convert(mode)
    recipe = [("Resize", 24), ("CenterCrop", 20), ("ToTensor",), ("Normalize", 0.5, 0.2)]
    ours = [getattr(T, name)(*arguments) for name, *arguments in recipe]
    wanted = V.Compose([getattr(V, name)(*arguments) for name, *arguments in recipe])(image)
    assert torch.equal(T.Compose(ours)(image), wanted)
    assert torch.equal(V.Compose(ours)(image), wanted)
    assert torch.equal(pickle.loads(pickle.dumps(T.Compose([*ours, torch.clone])))(image), wanted)
    assert ours[0](image).mode == mode


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_a_tensor_gets_torchvisions_own_edges(name):
    tensor = V.PILToTensor()(IMAGE)

    def result(library, seed):
        torch.manual_seed(seed)
        return getattr(library, name)(interpolation=V.InterpolationMode.BILINEAR)(tensor)

    for seed in range(30):
        assert torch.equal(result(T, seed), result(V, seed))


def test_a_call_follows_torchs_seed():
    def crop(seed):
        torch.manual_seed(seed)
        return T.RandomResizedCrop(16)(IMAGE).tobytes()

    assert crop(1) == crop(1) != crop(2)


@pytest.mark.parametrize(
    "interpolation",
    [
        T.InterpolationMode.BICUBIC,
        V.InterpolationMode.BICUBIC,
        Image.Resampling.BICUBIC,
        3,
        "bicubic",
    ],
)
def test_each_way_to_name_a_filter(interpolation):
    wanted = IMAGE.resize((20, 10), Image.Resampling.BICUBIC)
    assert T.Resize(np.array([10, 20]), interpolation)(IMAGE).tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: T.Resize(0), "size of 0"),
        (lambda: T.Resize("big"), "size must be"),
        (lambda: T.Resize(22.5), "whole number"),
        (lambda: T.Resize((1, 2, 3)), "size must be"),
        (lambda: T.Resize(2**40), "size must be"),
        (lambda: T.Resize(224, 224), "interpolation must be"),
        (lambda: T.Resize(20, max_size=20), "max_size=20"),
        (lambda: T.Resize((20, 20), max_size=30), "short side"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), "scale="),
        (lambda: T.RandomResizedCrop(224, 224), "scale must be"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), "ratio="),
        (lambda: T.RandomCrop(8, padding=(1, 2, 3)), "padding must be"),
        (lambda: T.RandomCrop(8, padding_mode="wrap"), "padding_mode"),
        (lambda: T.RandomCrop(8, fill=(1, 2)), "fill"),
        (lambda: T.RandomHorizontalFlip(float("nan")), "probability"),
        (lambda: T.Normalize((0, 0), 1), "2 values"),
        (lambda: T.Normalize(0, (1, 0, 1)), "0 in std"),
        (lambda: T.RandomCrop(60)(IMAGE), "pad_if_needed"),
        (lambda: T.RandomCrop(2, padding=-30)(IMAGE), "leaves nothing"),
        (lambda: T.Resize((2**20, 2**20))(IMAGE), "1048576 by 1048576"),
        (lambda: T.Normalize(0, 1)(IMAGE), "ToTensor"),
    ],
)
def test_wrong_arguments_are_named(make, words):
    with pytest.raises(stoker.UsageError, match=words):
        make()
