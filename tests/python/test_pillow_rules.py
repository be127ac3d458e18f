"""Each release's arithmetic whichever Pillow is installed, and finding the installed one's."""

import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL
import pytest
import torch
import torchvision.transforms as V
import torchvision.transforms.functional as F
from pictures import draw_image
from PIL import Image, ImageEnhance
from test_pixels import MEAN, MODES, STD, check, encoded, picture, pillow
from torchvision.transforms import v2

import stoker
from stoker import _core
from stoker import transforms as T
from stoker._base import pillow as _pillow
from stoker._data.plan import plan

REAL_RESIZE = Image.Image.resize

# Whether a release filters vertically first, from (width, height) to (width, height).
VERTICAL_FIRST = {
    11: lambda size, to: False,
    12: lambda size, to: size[1] > 100 * size[0] and to[1] < size[1],
    13: lambda size, to: size[1] - to[1] > max(0, 2 * (size[0] - to[0])),
}


def resize_in_order(is_vertical_first):
    """An Image.resize made of two resizes along one axis, which all releases compute alike."""

    def resize(image, to, resample=Image.BICUBIC):
        first = is_vertical_first(image.size, to)
        between = (image.width, to[1]) if first else (to[0], image.height)
        return REAL_RESIZE(REAL_RESIZE(image, between, resample), to, resample)

    return resize


@pytest.fixture
def patch_pillow(monkeypatch):
    """Like monkeypatch.setattr, and makes Stoker look at Pillow again."""

    def patch(*arguments):
        monkeypatch.setattr(*arguments)
        _pillow.installed_rule.cache_clear()

    yield patch
    _pillow.installed_rule.cache_clear()


@pytest.fixture
def unknown_pillow(patch_pillow):
    patch_pillow(Image.Image, "resize", resize_in_order(lambda size, to: True))
    with pytest.warns(UserWarning, match=rf"Pillow {PIL.__version__} in .* pass pillow=13"):
        assert _pillow.installed_rule() == _pillow.UNKNOWN


@pytest.mark.parametrize("rule", _pillow.RULES)
def test_training_crops_under_each_rule(rule):
    draws, resize, vertical = random.Random(1), resize_in_order(VERTICAL_FIRST[rule]), 0
    for key in range(200):
        image = picture(draws, draws.randint(1, 260), draws.randint(1, 260))
        file = encoded(image.convert("RGB" if key % 7 else "L"), subsampling=key % 3)
        mode = draws.choice(MODES)
        height, width = draws.randint(1, 120), draws.randint(1, 120)
        crop = T.RandomResizedCrop((height, width), ratio=(0.4, 1.5), interpolation=mode)
        image = pillow(file)
        box = crop.to_core().draw_resized_crop(_core.Size(*image.size), _core.child_key(key, 0))
        image = F.crop(image, *box)
        vertical += VERTICAL_FIRST[13](image.size, (width, height))
        image = resize(image, (width, height), F.pil_modes_mapping[mode])
        rest = [V.RandomHorizontalFlip(key % 2), V.RandomVerticalFlip(key // 2 % 2), V.ToTensor()]
        rest.append(V.Normalize(MEAN, STD))
        with _pillow.following(rule):
            check(file, [crop, *rest], V.Compose(rest)(image).contiguous(), key)
    assert vertical > 30


@pytest.mark.parametrize("rule", _pillow.RULES)
def test_both_sides_of_each_rules_condition(rule):
    draws, resize = random.Random(2), resize_in_order(VERTICAL_FIRST[rule])
    cases = [((4, height), (7, 90)) for height in (400, 401)] + [((9, 1000), (2, 999))]
    cases += [((50, height), (40, 40)) for height in (60, 61)]
    cases += [((20, height), (40, 40)) for height in (39, 41)]
    for size, to in cases:
        for mode in MODES:
            image = picture(draws, *size)
            wanted = resize(image, to, F.pil_modes_mapping[mode])
            with _pillow.following(rule):
                check(encoded(image, "PNG"), [T.Resize(to[::-1], mode)], wanted, note=size)


def test_the_rule_of_a_released_pillow():
    version = tuple(map(int, PIL.__version__.split(".")[:2]))
    assert _pillow.installed_rule() == (11 if version < (12, 2) else 12 if version < (13,) else 13)


@pytest.mark.parametrize("rule", _pillow.RULES)
def test_pixels_decide_the_rule_and_not_the_version(rule, patch_pillow):
    patch_pillow(Image.Image, "resize", resize_in_order(VERTICAL_FIRST[rule]))
    assert _pillow.installed_rule() == rule
    image = draw_image(30, 80, 0)
    assert T.Resize((20, 40))(image) == V.Resize((20, 40))(image)


def one_level_darker(function):
    return lambda *arguments: function(*arguments).point(lambda value: max(value - 1, 0))


@pytest.mark.parametrize(
    ("owner", "name"),
    [(Image.Image, "resize"), (Image.Image, "rotate"), (ImageEnhance.Contrast, "enhance")],
)
def test_other_arithmetic_draws_one_warning(owner, name, patch_pillow):
    patch_pillow(owner, name, one_level_darker(getattr(owner, name)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plans = [plan(V.Resize(8)) for _ in range(3)]
    assert len(caught) == 1 and "run as Python" in str(caught[0].message)
    assert not any(planned.steps[0].native for planned in plans)


def test_a_pillow_that_refuses_the_probe_is_unknown(patch_pillow):
    patch_pillow(Image.Image, "rotate", None)
    with pytest.warns(UserWarning, match="run as Python"):
        assert _pillow.installed_rule() == _pillow.UNKNOWN


def test_without_pillow_the_rule_is_12(monkeypatch, patch_pillow):
    patch_pillow(Image.Image, "resize", resize_in_order(VERTICAL_FIRST[13]))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert _pillow.installed_rule() == 12


@pytest.mark.parametrize("library", [T, V, v2])
def test_an_unknown_pillow_keeps_its_pixels(library, folder, unknown_pillow):
    def transform(steps):
        return steps.Compose([steps.CenterCrop(36), steps.Resize((20, 24)), steps.PILToTensor()])

    dataset = stoker.ImageFolder(folder, transform(library))
    wanted = [transform(V)(Image.open(path).convert("RGB")) for path, _ in dataset.samples]
    loader = stoker.DataLoader(dataset, len(dataset))
    [(images, _)] = loader
    assert torch.equal(images, torch.stack(wanted))
    assert torch.equal(dataset[0][0], wanted[0])
    assert "native  CenterCrop" in loader.explain()
    assert "The installed Pillow computes other pixels" in loader.explain()


def test_a_pin_keeps_the_steps_native_beside_an_unknown_pillow(unknown_pillow):
    image = draw_image(50, 40, 0)
    with _pillow.following(12):
        assert plan(V.Resize(8)).python == []
        got = T.Resize((20, 24))(image)
    assert got == resize_in_order(VERTICAL_FIRST[12])(image, (24, 20), Image.BILINEAR)


def test_a_pin_holds_for_its_block_and_thread_and_for_the_plans_made_there():
    image, step = draw_image(30, 80, 0), T.Resize((20, 40))
    installed = _pillow.installed_rule()
    other = 12 if installed == 13 else 13
    with _pillow.following(other), ThreadPoolExecutor(1) as pool:
        with _pillow.following(None):
            pinned, planned = step(image), plan(step)
        with _pillow.following(11):
            assert _pillow.current_rule() == 11
        assert _pillow.current_rule() == other
        assert pool.submit(_pillow.current_rule).result() == installed
    assert step(image) != pinned
    assert np.array_equal(planned.native.run_on_pixels(np.asarray(image), 0)[0], pinned)


def test_the_argument_is_checked():
    values = [None, 11, 12, np.int64(13)]
    assert [_pillow.checked_rule(value) for value in values] == values
    for wrong in (0, 14, True, "13", 12.0):
        with pytest.raises(stoker.UsageError, match="pillow must be"):
            _pillow.checked_rule(wrong)


def test_a_lossy_pack_does_not_depend_on_the_rule(tmp_path):
    tall = np.stack([draw_image(30, 90, 0)])
    for rule in (12, 13):
        with _pillow.following(rule):
            stoker.pack(stoker.ImageArray(tall, [0]), tmp_path / str(rule), short_side=10)
        wanted = resize_in_order(VERTICAL_FIRST[11])(Image.fromarray(tall[0]), (10, 30))
        assert np.array_equal(stoker.Shards(tmp_path / str(rule))[0][0], wanted)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_keeps_the_rule_that_it_was_given_or_has_loaded(workers):
    images = np.random.default_rng(0).integers(0, 256, (2, 300, 40, 3), np.uint8)
    steps = [T.Resize((20, 30)), T.PILToTensor(), *([lambda image: image] if workers else [])]
    dataset = stoker.ImageArray(images, [0, 1], T.Compose(steps))

    def pixels(state=None, **options):
        loader = stoker.DataLoader(dataset, 2, num_workers=workers, **options)
        if state is not None:
            loader.load_state_dict(state)
        return next(iter(loader))[0].tolist()

    states = {rule: stoker.DataLoader(dataset, 2, pillow=rule).state_dict() for rule in (12, 13)}
    assert pixels(pillow=12) == pixels(states[12]) == pixels(states[13], pillow=12)
    assert pixels(pillow=13) == pixels(states[13]) != pixels(pillow=12)
    with pytest.raises(stoker.UsageError, match="pillow must be"):
        pixels(pillow=9)
