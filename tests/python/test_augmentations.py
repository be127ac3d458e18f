"""Given the parameters that a step drew, torchvision must give the same bits."""

import math
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
import torchvision.transforms as V
import torchvision.transforms.functional as F
from pictures import draw_folder, draw_image
from PIL import Image
from torchvision.transforms import autoaugment, v2

import stoker
from stoker import _core
from stoker import transforms as T

MODES = [V.InterpolationMode.NEAREST, V.InterpolationMode.BILINEAR, V.InterpolationMode.BICUBIC]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(params=_core.simd_targets())
def draws(request):
    """Runs the test on each SIMD target, each time with other cases."""
    before = _core.simd_target()
    _core.set_simd_target(request.param)
    yield random.Random(request.param)
    _core.set_simd_target(before)


def random_image(draws, least=1, most=80):
    width, height = draws.randint(least, most), draws.randint(least, most)
    if draws.random() < 0.2:
        width = height = draws.choice([32, 64])
    noise = np.random.default_rng(draws.getrandbits(32)).integers(0, 256, (height, width, 3))
    slopes = np.asarray(draw_image(width, height, draws.randrange(100)))
    pixels = draws.choice([noise, slopes, slopes // 3 + 40, slopes // 128 * 255, noise // 255 + 9])
    return Image.fromarray(pixels.astype(np.uint8)).convert(draws.choice(["RGB", "RGB", "L"]))


def random_fill(draws, image):
    each = tuple(draws.randrange(256) for _ in image.getbands())
    return draws.choice([0, 77, 200.9, 300, each, each])


def run(steps, image, key):
    steps = steps if isinstance(steps, list) else [steps]
    return T.native(T.Compose(steps)).run_on_pixels(np.atleast_3d(np.asarray(image)), key)[0]


def assert_same(got, wanted, note=""):
    wanted = np.atleast_3d(np.asarray(wanted))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), note
    assert got.tobytes() == wanted.tobytes(), note


def size_of(image):
    return _core.Size(*image.size)


def key_of(key, place=0):
    return _core.child_key(key, place)


def test_color_jitter(draws, monkeypatch):
    for key in range(150):
        image = random_image(draws)
        amounts = [draws.choice([0, 0.4, 2.5, (0, 0), (0.9, 1.1)]) for _ in range(3)]
        amounts.append(draws.choice([0, 0.002, 0.1, 0.5, (-0.5, -0.5)]))
        ours, theirs = T.ColorJitter(*amounts), V.ColorJitter(*amounts)
        drawn = ours.to_core().draw_jitter(key_of(key))
        assert (drawn[4] is None) == (theirs.hue is None)
        results = [run(step, image, key) for step in (ours, theirs, v2.ColorJitter(*amounts))]
        monkeypatch.setattr(theirs, "get_params", lambda *_, drawn=drawn: drawn)
        for got in results:
            assert_same(got, theirs(image), drawn)


def test_hue_of_every_colour():
    levels = np.arange(256, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels, copy=False), -1).reshape(4096, 4096, 3)
    image = Image.fromarray(cube)
    assert_same(run(T.ColorJitter(hue=(0.25, 0.25)), image, 0), F.adjust_hue(image, 0.25))


def test_grayscale(draws):
    for key in range(30):
        image = random_image(draws)
        for library in (T, V, v2):
            for channels in (1, 3):
                got = run(library.Grayscale(channels), image, key)
                assert_same(got, V.Grayscale(channels)(image))
            for p in (0, 1):
                got = run(library.RandomGrayscale(p), image, key)
                assert_same(got, V.RandomGrayscale(p)(image))
        assert_same(run(v2.RGB(), image, key), v2.RGB()(image))


def test_blur_is_within_one_level_and_nearly_always_equal(draws):
    different = total = 0
    for key in range(60):
        image = random_image(draws, least=12)
        kernel = [draws.randrange(1, 24, 2), draws.randrange(1, 24, 2)]
        step = T.GaussianBlur(kernel, draws.choice([(0.1, 2.0), (0.1, 9), 0.7]))
        sigma = step.to_core().draw_sigma(key_of(key))
        got = run(step, image, key).astype(int)
        for blur in (F.gaussian_blur, v2.functional.gaussian_blur):
            error = np.abs(got - np.atleast_3d(blur(image, kernel, [sigma, sigma])))
            assert error.max() <= 1
            different, total = different + error.sum(), total + error.size
    assert different / total < 1e-3


def test_pad(draws):
    for key in range(100):
        image = random_image(draws, least=8)
        sides = [draws.randint(-3, 30) for _ in range(draws.choice([1, 2, 4]))]
        mode = draws.choice(["constant", "edge", "reflect", "symmetric"])
        arguments = (sides, random_fill(draws, image), mode)
        for library in (T, V, v2):
            got = run(library.Pad(*arguments), image, key)
            assert_same(got, V.Pad(*arguments)(image), arguments)


def test_rotation(draws):
    for key in range(300):
        image = random_image(draws)
        fixed = draws.choice([0, 30, 45, 90, 180, 270, -90, 360, 450, 30.1])
        degrees = draws.choice([10, 400, (fixed, fixed)])
        center = draws.choice([None, None, (0, 0), (draws.uniform(-9, 60), draws.randrange(50))])
        arguments = (draws.choice(MODES), draws.random() < 0.4, center, random_fill(draws, image))
        angle = T.RandomRotation(degrees).to_core().draw_angle(key_of(key))
        wanted = F.rotate(image, angle, *arguments)
        for library in (T, V, v2):
            got = run(library.RandomRotation(degrees, *arguments), image, key)
            assert_same(got, wanted, (angle, arguments))


def test_affine(draws):
    for key in range(300):
        image = random_image(draws)
        ranges = (
            draws.choice([0, 0, 20, 180, (90, 90)]),
            draws.choice([None, (0.3, 0.1), (1, 1)]),
            draws.choice([None, (0.5, 2), (2, 2), (0.0005, 0.05)]),
            draws.choice([None, None, 30, (-5, 60), (0, 0, -20, 20), (-9, 9, -80, 80), (45, 45)]),
        )
        center = draws.choice([None, None, (0, 0), (draws.uniform(-9, 60), draws.randrange(50))])
        arguments = (draws.choice(MODES), random_fill(draws, image), center)
        drawn = T.RandomAffine(*ranges).to_core().draw_affine(size_of(image), key_of(key))
        wanted = F.affine(image, *drawn, *arguments)
        for library in (T, V, v2):
            got = run(library.RandomAffine(*ranges, *arguments), image, key)
            assert_same(got, wanted, (drawn, arguments))


def test_nearest_rotation_beyond_the_reach_of_fixed_point():
    image = draw_image(40_000, 5, 0)
    assert_same(run(T.RandomRotation((2**-7, 2**-7)), image, 0), F.rotate(image, 2**-7))


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_chosen_operations(name, draws):
    seen = set()
    for key in range(350):
        image = random_image(draws, most=50)
        mode, fill = draws.choice(MODES), draws.choice([None, random_fill(draws, image)])
        arguments = {
            "RandAugment": (draws.randrange(4), draws.randrange(31), 31),
            "TrivialAugmentWide": (draws.choice([2, 10, 31]),),
            "AutoAugment": (draws.choice(list(V.AutoAugmentPolicy)),),
        }[name]
        step = getattr(draws.choice([T, V]), name)(*arguments, mode, fill)
        actions = getattr(T, name)(*arguments).to_core().draw_actions(size_of(image), key_of(key))
        wanted = image
        for operation, magnitude in actions:
            wanted = autoaugment._apply_op(wanted, operation.name, magnitude, mode, fill)
            seen.add(operation)
        assert_same(run(step, image, key), wanted, (actions, mode, fill))
    assert len(seen) >= (12 if name == "AutoAugment" else 14)


def test_operations_of_v2(draws):
    """Its solarize thresholds are not v1's, so its own tables give the magnitudes here."""
    image = Image.fromarray(np.arange(256 * 3, dtype=np.uint8).reshape(16, 16, 3))
    for magnitude in range(31):
        theirs = v2.RandAugment(1, magnitude, interpolation=draws.choice(MODES), fill=(1, 2, 3))
        for key in range(40):
            ours = T.RandAugment(1, magnitude).to_core()
            [(operation, signed)] = ours.draw_actions(size_of(image), key_of(key))
            table = theirs._AUGMENTATION_SPACE[operation.name][0](31, 16, 16)
            amount = 0.0 if table is None else math.copysign(table[magnitude], signed)
            wanted = theirs._apply_image_or_video_transform(
                image, operation.name, amount, theirs.interpolation, theirs._fill
            )
            assert_same(run(theirs, image, key), wanted, (operation, magnitude))


def test_a_grey_file_takes_each_step_as_its_rgb_form_does(tmp_path):
    draw_image(45, 37, 1).convert("L").save(tmp_path / "grey.jpg")
    image = Image.open(tmp_path / "grey.jpg").convert("RGB")
    steps = [
        T.RandomApply([T.RandomErasing(value=(4, 5, 6))], 0.2),
        T.RandAugment(fill=(1, 2, 3)),
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.GaussianBlur(3),
        T.RandomGrayscale(0.5),
    ]
    for key in range(100):
        got, _ = T.native(T.Compose(steps)).run_on_file((tmp_path / "grey.jpg").read_bytes(), key)
        assert_same(got, run(steps, image, key))


def test_conversions_have_each_versions_arithmetic(draws):
    image = Image.fromarray(np.arange(256 * 3, dtype=np.uint8).reshape(4, 64, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # v2's ToTensor is deprecated.
        recipes = [
            [v2.ToTensor()],
            [V.PILToTensor(), V.ConvertImageDtype(torch.float32)],
            [v2.PILToTensor(), v2.ConvertImageDtype()],
            [v2.ToImage(), v2.ToDtype(torch.float32)],
            [v2.ToImage(), v2.ToDtype(torch.uint8, True), v2.ToDtype(torch.float32, True)],
            [V.ToTensor(), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.ToPureTensor()],
        ]
    for steps in recipes:
        for more in ([], [v2.Normalize(MEAN, STD)]):
            assert_same(run(steps + more, image, 0), V.Compose(steps + more)(image), steps)
    multiplied = run([T.ToImage(), T.ToDtype("float32", scale=True)], image, 0)
    assert_same(multiplied, run(recipes[2], image, 0))
    assert not np.array_equal(multiplied, run(T.ToTensor(), image, 0))
    divided = run([T.PILToTensor(), T.ConvertImageDtype(np.float32)], image, 0)
    assert_same(divided, F.to_tensor(image))


def test_erasing(draws):
    for key in range(100):
        image = random_image(draws)
        library = draws.choice([T, V, v2])
        each = [draws.randrange(256) for _ in image.getbands()]
        before, values = draws.choice(
            [
                ([V.ToTensor(), V.Normalize([0.4], [0.2])], [0, -1.7, [v / 9 for v in each]]),
                ([V.PILToTensor()], [0, 9, each]),
                ([], [9, each]),
            ]
        )
        arguments = (0.8, draws.choice([(0.02, 0.33), (0, 1)]), (0.3, 3.3), draws.choice(values))
        step = T.RandomErasing(*arguments).to_core()
        box = step.draw_erasing(size_of(image), key_of(key, len(before)))
        wanted = V.Compose(before)(image)
        if box is not None:
            value = torch.tensor(arguments[3], dtype=torch.float32).reshape(-1, 1, 1)
            wanted = v2.functional.erase(wanted, *box, value)
        assert_same(run([*before, library.RandomErasing(*arguments)], image, key), wanted)


def test_steps_after_erasing_take_the_erased_values_along(draws):
    for key in range(150):
        image = random_image(draws, least=12)
        first = [T.ToTensor(), T.RandomErasing(1, value=draws.choice(["random", 0.3]))]
        choices = [
            V.RandomHorizontalFlip(1),
            V.RandomVerticalFlip(1),
            V.CenterCrop((draws.randint(9, 70), draws.randint(9, 70))),
            V.Pad([draws.randint(-1, 9) for _ in range(4)], draws.uniform(-2, 2)),
            v2.Pad(2, [0.1, 0.2, 0.3][: len(image.getbands())]),
            V.Normalize(MEAN[: len(image.getbands())], STD[: len(image.getbands())]),
        ]
        later = draws.choices(choices, k=4)
        wanted = V.Compose(later)(torch.from_numpy(run(first, image, key)))
        assert_same(run(first + later, image, key), wanted, later)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_erasing_in_every_dtype_and_layout(dtype, channels_last, tmp_path):
    steps = [
        T.ToTensor(),
        T.RandomErasing(1, value="random"),
        T.RandomErasing(1, value=(1e-6, -0.3, 7e4)),
        T.RandomHorizontalFlip(),
    ]
    dataset = stoker.ImageFolder(draw_folder(tmp_path, 12, size=(64, 40)), T.Compose(steps))
    [(plain, _)] = stoker.DataLoader(dataset, 12, seed=1)
    [(got, _)] = stoker.DataLoader(dataset, 12, seed=1, dtype=dtype, channels_last=channels_last)
    assert (plain == 7e4).any(dim=(1, 2, 3)).all()
    assert torch.equal(got, plain.to(dtype))


def test_random_apply_takes_all_of_its_steps_or_none():
    image = draw_image(20, 10, 0)
    inner = [V.Grayscale(3), V.RandomVerticalFlip(1)]
    outcomes = {np.asarray(image).tobytes(), np.asarray(V.Compose(inner)(image)).tobytes()}
    for step in (
        T.RandomApply(inner),
        V.RandomApply(torch.nn.ModuleList(inner)),
        v2.RandomApply(inner),
    ):
        assert {run(step, image, key).tobytes() for key in range(30)} == outcomes


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Pad", (3, 1)),
        ("Resize", (None, 2, 15)),
        ("RandomRotation", ((20, 20), 2)),
        ("RandomAffine", ((20, 20),)),
        ("ColorJitter", ((0.5, 0.5), None)),
        ("Grayscale", (3,)),
        ("RandomGrayscale", (1,)),
        ("GaussianBlur", (1,)),
        ("RandAugment", (0,)),
        ("RandomErasing", (0,)),
        ("RandomApply", ([V.Grayscale()], 1)),
        ("ToImage", ()),
    ],
)
def test_a_step_can_be_pickled_and_called_on_images_and_tensors(name, arguments):
    ours = pickle.loads(pickle.dumps(getattr(T, name)(*arguments)))
    image = draw_image(30, 20, 0)
    for sample in (image, F.to_tensor(image)):
        np.testing.assert_allclose(ours(sample), getattr(v2, name)(*arguments)(sample), atol=1e-5)


def test_the_other_steps_hand_tensors_to_torchvision():
    tensor = F.pil_to_tensor(draw_image(30, 20, 0))
    for name, ours, theirs in [
        ("AutoAugment", ["svhn"], V.AutoAugment(V.AutoAugmentPolicy.SVHN)),
        ("TrivialAugmentWide", [], V.TrivialAugmentWide()),
        ("ToDtype", ["float32", True], v2.ToDtype(torch.float32, True)),
        ("ConvertImageDtype", [torch.float32], V.ConvertImageDtype(torch.float32)),
    ]:
        torch.manual_seed(3)
        got = getattr(T, name)(*ours)(tensor)
        torch.manual_seed(3)
        assert torch.equal(got, theirs(tensor))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.ColorJitter(hue=0.6), r"hue=\(-0.6, 0.6\)"),
        (lambda: T.ColorJitter(-1), "brightness"),
        (lambda: T.Grayscale(2), "1 or 3"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(3, 0), "sigma"),
        (lambda: T.GaussianBlur(23)(draw_image(11, 40, 0)), "smaller kernel_size"),
        (lambda: T.RandomRotation(float("nan")), "degrees"),
        (lambda: T.RandomRotation(5, "lanczos"), "not LANCZOS"),
        (lambda: T.RandomRotation(5, fill=(1, 2, 3))(Image.new("L", (4, 4))), "3 values"),
        (lambda: T.RandomAffine(5, translate=(2, 0)), "translate=2"),
        (lambda: T.RandomAffine(5, shear=(1, 2, 3)), "shear"),
        (lambda: T.RandomErasing(value="noise"), "value"),
        (lambda: T.RandomErasing(scale=(0, 2)), "scale"),
        (lambda: T.RandomApply([], 2), "probability"),
        (lambda: T.RandAugment(magnitude=31), "from 0 to 30"),
        (lambda: T.RandAugment(1.5), "whole number"),
        (lambda: T.AutoAugment("mnist"), "SVHN"),
        (lambda: T.ToDtype(torch.float16), "dtype="),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises(stoker.UsageError, match=message):
        make()
