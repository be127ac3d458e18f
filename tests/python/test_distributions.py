"""The parameters that steps draw, against those that torchvision draws. Everything is seeded."""

from collections import Counter

import numpy as np
import pytest
import torch
import torchvision.transforms as V
from PIL import Image
from scipy import stats
from torchvision.transforms import autoaugment, v2

from stoker import _core
from stoker import transforms as T

COUNT = 3000
WIDTH, HEIGHT = 61, 40
SIZE = _core.Size(WIDTH, HEIGHT)
IMAGE = Image.new("RGB", (WIDTH, HEIGHT))
# A few hundred comparisons are made, and all should pass whatever torch's generator gives.
SIGNIFICANCE = 1e-5


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def same_numbers(ours, theirs):
    """Each column, and the product of each two, which shows how they depend on each other."""
    ours, theirs = (np.array(rows, float).reshape(len(rows), -1) for rows in (ours, theirs))
    spread = np.maximum(theirs.std(0), 1e-9)
    ours, theirs = ((rows - theirs.mean(0)) / spread for rows in (ours, theirs))
    left, right = np.triu_indices(ours.shape[1], 1)
    ours, theirs = (np.hstack([rows, rows[:, left] * rows[:, right]]) for rows in (ours, theirs))
    return stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > SIGNIFICANCE


def same_choices(ours, theirs):
    counts = Counter(ours), Counter(theirs)
    table = [[count[choice] for count in counts] for choice in {*ours, *theirs}]
    return stats.chi2_contingency(table).pvalue > SIGNIFICANCE


def drawn(step, method, *arguments, count=COUNT):
    draw = getattr(step.to_core(), method)
    return [draw(*arguments, key) for key in range(count)]


def made(step):
    """What a step of v2 draws."""
    return [step.make_params([IMAGE]) for _ in range(COUNT)]


def test_color_jitter():
    amounts = (0.4, 1.5, (0.5, 0.7), 0.1)
    first = V.ColorJitter(*amounts)
    ranges = (first.brightness, first.contrast, first.saturation, first.hue)
    ours = drawn(T.ColorJitter(*amounts), "draw_jitter")
    other = drawn(T.ColorJitter(0.4, 1.5, (0.5, 0.7), 0.13), "draw_jitter")
    for theirs in (
        [first.get_params(*ranges) for _ in range(COUNT)],
        [list(row.values()) for row in made(v2.ColorJitter(*amounts))],
    ):
        orders = [tuple(row[0].tolist()) for row in theirs]
        assert same_choices([tuple(row[0]) for row in ours], orders)
        assert not same_choices([order for order in orders if order[0] != 3], orders)
        assert same_numbers([row[1:] for row in ours], [row[1:] for row in theirs])
        assert not same_numbers([row[1:] for row in other], [row[1:] for row in theirs])


def test_rotation():
    first = [V.RandomRotation.get_params(V.RandomRotation(30).degrees) for _ in range(COUNT)]
    for theirs in (first, [row["angle"] for row in made(v2.RandomRotation(30))]):
        assert same_numbers(drawn(T.RandomRotation(30), "draw_angle"), theirs)
        assert not same_numbers(drawn(T.RandomRotation((-30, 22)), "draw_angle"), theirs)


def test_blur():
    first = [V.GaussianBlur.get_params(*V.GaussianBlur(3).sigma) for _ in range(COUNT)]
    for theirs in (first, [row["sigma"][0] for row in made(v2.GaussianBlur(3))]):
        assert same_numbers(drawn(T.GaussianBlur(3), "draw_sigma"), theirs)
        assert not same_numbers(drawn(T.GaussianBlur(3, (0.3, 2)), "draw_sigma"), theirs)


@pytest.mark.parametrize("shear", [10, (-5, 10, 0, 30)])
def test_affine(shear):
    def flat(rows):
        return [(angle, *shift, scale, *shears) for angle, shift, scale, shears in rows]

    arguments = ((-10, 40), (0.05, 0.3), (0.5, 2), shear)
    step = V.RandomAffine(*arguments)
    ranges = (step.degrees, step.translate, step.scale, step.shear, [WIDTH, HEIGHT])
    ours = flat(drawn(T.RandomAffine(*arguments), "draw_affine", SIZE))
    turned = flat(drawn(T.RandomAffine(*arguments), "draw_affine", _core.Size(HEIGHT, WIDTH)))
    for theirs in (
        flat(step.get_params(*ranges) for _ in range(COUNT)),
        flat(row.values() for row in made(v2.RandomAffine(*arguments))),
    ):
        assert same_numbers(ours, theirs)
        assert not same_numbers(turned, theirs)


@pytest.mark.parametrize(("scale", "ratio"), [((0.02, 0.33), (0.3, 3.3)), ((0.5, 1), (0.4, 4))])
def test_erased_boxes(scale, ratio):
    """The second case often fails to fit a box."""

    def boxes(*arguments):
        rows = drawn(T.RandomErasing(1, *arguments), "draw_erasing", SIZE)
        return [box or (0, 0, HEIGHT, WIDTH) for box in rows]

    tensor = torch.zeros(1, HEIGHT, WIDTH)
    for theirs in (
        [V.RandomErasing.get_params(tensor, scale, ratio, [0.0])[:4] for _ in range(COUNT)],
        [list(row.values())[:4] for row in made(v2.RandomErasing(1, scale, ratio))],
    ):
        assert same_numbers(boxes(scale, ratio), theirs)
        assert not same_numbers(boxes(scale, (ratio[0] * 1.4, ratio[1])), theirs)


def test_erasing_noise():
    def noise(tensor):
        return np.asarray(tensor)[np.asarray(tensor) != 0]

    arguments = (1, (0.9, 0.9), (1, 1), "random")
    steps = T.native(T.Compose([T.ToTensor(), T.RandomErasing(*arguments)]))
    ours = noise(steps.run_on_pixels(np.zeros((500, 500, 3), np.uint8), 0)[0])
    theirs = noise(V.RandomErasing(*arguments)(torch.zeros(3, 500, 500)))
    assert same_numbers(ours, theirs)
    assert not same_numbers(ours * 1.03, theirs)
    assert same_choices(
        *(np.minimum(np.abs(x) * 2, 8).astype(int).tolist() for x in (ours, theirs))
    )
    assert same_numbers(ours[:90_000].reshape(-1, 3), theirs[:90_000].reshape(-1, 3))
    assert not same_numbers(ours[:45_000].repeat(2).reshape(-1, 3), theirs[:90_000].reshape(-1, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda library, p: library.RandomGrayscale(p),
        lambda library, p: library.RandomApply([library.RandomHorizontalFlip(0.7)], p),
        lambda library, p: library.Compose([library.PILToTensor(), library.RandomErasing(p)]),
    ],
    ids=["RandomGrayscale", "RandomApply", "RandomErasing"],
)
def test_how_often_a_step_acts(make):
    pixels = np.arange(1, 193, dtype=np.uint8).reshape(8, 8, 3)
    image = Image.fromarray(pixels)
    unchanged = np.asarray(make(V, 0)(image))

    def ours(p):
        steps = T.native(make(T, p))
        return [(steps.run_on_pixels(pixels, key)[0] == unchanged).all() for key in range(COUNT)]

    for library in (V, v2):
        step = make(library, 0.3)
        theirs = [(np.asarray(step(image)) == unchanged).all() for _ in range(COUNT)]
        assert same_choices(ours(0.3), theirs)
        assert not same_choices(ours(0.42), theirs)


def our_actions(step, count=COUNT):
    rows = drawn(step, "draw_actions", SIZE, count=count)
    return [tuple((operation.name, amount) for operation, amount in row) for row in rows]


def their_actions(step, monkeypatch):
    rows = []

    def note(image, name, amount, *_, **__):
        scale = 255 if name == "Solarize" and isinstance(step, v2.Transform) else 1
        rows[-1] += ((name, amount * scale),)
        return image

    monkeypatch.setattr(autoaugment, "_apply_op", note)
    monkeypatch.setattr(step, "_apply_image_or_video_transform", note, raising=False)
    for _ in range(COUNT):
        rows.append(())
        step(IMAGE)
    return rows


def rounded(rows):
    """v2's solarize thresholds differ from v1's in the last place."""
    return [tuple((name, round(amount, 2)) for name, amount in row) for row in rows]


@pytest.mark.parametrize("library", [V, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(
    ("name", "arguments", "other"),
    [
        ("RandAugment", (), (2, 10)),
        ("TrivialAugmentWide", (), (30,)),
        *(
            ("AutoAugment", (V.AutoAugmentPolicy(policy),), (other,))
            for policy, other in [("imagenet", "svhn"), ("cifar10", "svhn"), ("svhn", "cifar10")]
        ),
    ],
)
def test_chosen_operations(library, name, arguments, other, monkeypatch):
    theirs = their_actions(getattr(library, name)(*arguments), monkeypatch)
    ours = our_actions(getattr(T, name)(*arguments), 10 * COUNT)
    assert same_choices(rounded(ours[:COUNT]), rounded(theirs))
    assert not same_choices(rounded(our_actions(getattr(T, name)(*other))), rounded(theirs))
    if library is V:  # To the last bit.
        assert {*(a for row in theirs for a in row)} <= {*(a for row in ours for a in row)}


@pytest.mark.parametrize("policy", V.AutoAugmentPolicy)
def test_the_policies_are_torchvisions(policy):
    rows = getattr(_core, f"{policy.value}_policy")()
    ours = [[(step.operation.name, step.probability, step.bin) for step in row] for row in rows]
    theirs = V.AutoAugment(policy).policies
    assert ours == [[(name, p, magnitude or 0) for name, p, magnitude in row] for row in theirs]
