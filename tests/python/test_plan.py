"""What runs natively, what is left to Python and why, and that the result is torchvision's."""

import functools
import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
import torchvision.transforms as V
from pictures import draw_image
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker import transforms as T
from stoker._base.images import wrap_sample
from stoker._data.plan import plan

# Or importing it asks the internet for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A

IMAGE = draw_image(50, 40, 0)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def carry_out(planned, key=0):
    sample = wrap_sample(*planned.native.run_on_pixels(np.asarray(IMAGE), key))
    for step in planned.python:
        sample = step(sample)
    return sample


def assert_same(got, wanted):
    assert isinstance(got, Image.Image) == isinstance(wanted, Image.Image)
    np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted), strict=True)


def changed(step, **attributes):
    for name, value in attributes.items():
        setattr(step, name, value)
    return step


def hooked(step):
    step.register_forward_hook(lambda module, arguments, result: result.rotate(90))
    return step


class Mirror(V.RandomHorizontalFlip):
    def forward(self, image):
        return image.rotate(180)


class OurMirror(T.RandomHorizontalFlip):
    def __call__(self, image):
        return image.rotate(180)


def test_no_transform_and_a_plain_function():
    assert (plan(None).python, plan(None).steps) == ([], [])
    assert_same(carry_out(plan(None)), IMAGE)
    assert plan(np.array).python == [np.array]
    assert plan(np.array).steps == [(repr(np.array), False, "Stoker has no native form of it.")]


@pytest.mark.parametrize("library", [T, V, v2], ids=["stoker", "v1", "v2"])
def test_the_usual_recipes_are_native_and_equal_in_each_library(library):
    def recipes(x):
        floats = [x.PILToTensor(), v2.ToDtype(torch.float32, scale=True), x.Normalize(MEAN, STD)]
        crop = [x.RandomResizedCrop(24, interpolation=Image.BICUBIC), x.RandomHorizontalFlip()]
        jitter = x.RandomApply([x.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
        return [
            [x.Resize(32), x.CenterCrop(24), *floats],
            [x.RandomCrop(32, (1, 2, 3, 4), padding_mode="reflect"), x.AutoAugment(), *floats],
            [*crop, x.RandAugment(), *floats, x.RandomErasing(value="random")],
            [*crop, x.TrivialAugmentWide(5), x.RandomAffine(9), x.RandomRotation(9), *floats],
            [*crop, jitter, x.RandomGrayscale(), x.GaussianBlur(5), *floats],
            [v2.ToImage(), x.RandomCrop(32, 4), x.RandomVerticalFlip(), *floats[1:]],
        ]

    for steps, ours in zip(recipes(library), recipes(T), strict=True):
        planned = plan(library.Compose(steps))
        assert planned.python == []
        assert planned.steps == [(repr(step), True, None) for step in steps]
        for key in range(3):
            assert_same(carry_out(planned, key), carry_out(plan(T.Compose(ours)), key))


NATIVE = [
    [v2.Resize(None, max_size=33)],
    [v2.Identity(), v2.Grayscale(), v2.ToImage(), v2.RGB(), v2.ToPureTensor()],
    [v2.Pad(2, fill={tv_tensors.Mask: 255, "others": (1, 2, 3)})],
    [v2.RandomCrop((46, 54), padding=(1, 2, 3, 4), fill=9)],
    [changed(V.ColorJitter(), hue=(0, 0))],
    [changed(V.AutoAugment(), policies=[(("Invert", 1.0, None), ("Posterize", 1.0, 9))])],
    [changed(v2.AutoAugment(), _policies=[(("Solarize", 1.0, 3),)])],
    [V.ToTensor(), V.Normalize(MEAN, STD), V.Pad(3, 0.25), V.CenterCrop(60)],
    [V.ToTensor(), V.Normalize(torch.tensor(MEAN).view(3, 1, 1), 2)],
    *(
        [V.ToTensor(), V.Pad((3, 4), padding_mode=mode)]
        for mode in ("edge", "reflect", "symmetric")
    ),
    [v2.ToImage(), v2.Pad((-2, 3), fill=(7, 8, 9))],
]


@pytest.mark.parametrize("steps", NATIVE)
def test_less_usual_steps_that_are_native(steps):
    planned = plan(V.Compose(steps))
    assert planned.python == []
    assert_same(carry_out(planned), V.Compose(steps)(IMAGE))


# In each, the last step is the first that is not native.
LEFT_TO_PYTHON = [
    ([V.Resize(30), V.Lambda(np.array)], "no native form"),
    ([V.Resize(30), V.RandomInvert(1)], "no native form"),
    ([Mirror()], "subclass of RandomHorizontalFlip"),
    ([OurMirror()], "subclass of RandomHorizontalFlip"),
    ([hooked(V.Resize(30))], "a hook"),
    ([hooked(v2.Compose([v2.Resize(30)]))], "a hook"),
    ([changed(V.Resize(30), forward=np.array)], "its own forward"),
    ([changed(V.RandomCrop(9), get_params=lambda *_: (1, 2, 3, 4))], "its own get_params"),
    ([changed(v2.RandAugment(0), _AUGMENTATION_SPACE={})], "its own _AUGMENTATION_SPACE"),
    ([V.Resize(30, V.InterpolationMode.HAMMING)], "interpolation must be"),
    ([V.RandomApply([V.Resize(30), V.RandomInvert(1)], 1)], "holds RandomInvert"),
    ([V.RandomApply([V.ToTensor()], 1)], "some samples"),
    ([V.ToTensor(), V.RandomApply([V.Resize(30)], 1)], "Resize needs an image"),
    ([V.ToTensor(), V.Resize(30)], "put it before ToTensor"),
    ([V.ToTensor(), T.Resize(30)], "put it before ToTensor"),
    ([v2.ToImage(), v2.Resize(30)], "other values on tensors"),
    ([v2.ToImage(), v2.Grayscale()], "other values on tensors"),
    ([v2.ToDtype(torch.float32)], "needs a tensor"),
    ([v2.ToImage(), v2.ToDtype(torch.float16, scale=True)], "float32 or uint8"),
    ([v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32})], "float32 or uint8"),
    ([V.ToTensor(), v2.ToDtype(torch.uint8, scale=True)], "back into bytes"),
    ([V.ToTensor(), v2.PILToTensor()], "got a tensor"),
    ([V.ToTensor(), V.Normalize(torch.ones(3, 40, 1), 1)], "flat"),
    ([v2.ToImage(), v2.Pad(1, fill={tv_tensors.Image: 5, "others": 0})], "depends on the type"),
    ([v2.ToImage(), v2.Pad(1, fill=0.5)], "whole numbers"),
    ([V.ToTensor(), V.Pad(1, 0.5), V.Pad(2, padding_mode="edge")], "erased or padded"),
    ([V.ToTensor(), V.Pad((-2, 0, 3, 0), padding_mode="reflect")], "needs an image"),
    ([v2.RandomCrop(60, 2, True, padding_mode="reflect")], "pad_if_needed"),
    ([changed(v2.RandomResizedCrop(9), ratio=(1, 1))], "ratio was changed"),
    ([v2.ToImage(), v2.RandomErasing(1, value="random")], "noise needs floats"),
]


@pytest.mark.parametrize(("steps", "reason"), LEFT_TO_PYTHON)
def test_a_step_that_is_not_reproduced_runs_as_python(steps, reason):
    last = v2.Identity()
    planned = plan(V.Compose([*steps, last]))
    assert [step.native for step in planned.steps] == [True] * (len(steps) - 1) + [False] * 2
    assert reason in planned.steps[-2].reason
    assert planned.steps[-1].reason == "It follows a Python step."
    assert planned.python[-2:] == [steps[-1], last]
    torch.manual_seed(0)
    got = carry_out(planned)
    torch.manual_seed(0)
    wanted = V.Compose(steps)(IMAGE)
    assert type(got) is type(wanted)
    assert_same(got, wanted)
    with pytest.raises((TypeError, stoker.UsageError), match=reason):
        T.native(V.Compose(steps))


def test_normalizing_bytes_fails_as_in_torchvision():
    planned = plan(V.Compose([V.PILToTensor(), V.Normalize(MEAN, STD)]))
    assert "needs floats" in planned.steps[1].reason
    with pytest.raises(TypeError, match="float tensor"):
        carry_out(planned)


def test_a_patched_class_is_noticed(monkeypatch):
    monkeypatch.setattr(V.Resize, "forward", functools.wraps(V.Resize.forward)(lambda _, x: x))
    assert "patched forward" in plan(V.Resize(30)).steps[0].reason


def test_an_object_that_cannot_be_read_is_left_alone():
    step = v2.AutoAugment()
    del step._policies
    assert "cannot read" in plan(step).steps[0].reason


def test_groups_of_any_kind_are_flattened():
    a, b, c = V.RandomResizedCrop(20), T.RandomRotation(30), v2.ColorJitter(0.5)
    nested = plan(T.Compose([torch.nn.Sequential(a), V.Compose([v2.Compose([b, c]), np.array])]))
    assert [step.text for step in nested.steps] == list(map(repr, [a, b, c, np.array]))
    assert_same(carry_out(nested, 5), carry_out(plan(T.Compose([a, b, c, np.array])), 5))


def test_planning_imports_only_pillow_and_only_to_find_its_rule():
    script = """
        import sys
        from stoker import transforms as T
        from stoker._base.pillow import following
        from stoker._data.plan import plan
        steps = [T.RandAugment(), T.ToImage(), T.ToDtype("float32"), T.Resize(3), print]
        with following(13):
            assert len(plan(T.Compose(steps)).python) == 2
        assert not {"torch", "torchvision", "albumentations", "PIL"} & set(sys.modules)
        assert len(plan(T.Compose(steps)).python) == 2
        assert not {"torch", "torchvision", "albumentations"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=60)


def test_an_albumentations_pipeline_is_a_step():
    pipeline = A.Compose([A.InvertImg(p=1), A.ToTensorV2()])
    transform = T.Compose([T.CenterCrop(20), pipeline])
    planned = plan(transform)
    [adapter] = planned.python
    assert adapter.pipeline is pipeline
    wanted = 255 - V.PILToTensor()(V.CenterCrop(20)(IMAGE))
    assert_same(carry_out(planned), wanted)
    assert_same(transform(IMAGE), wanted)
    assert_same(pickle.loads(pickle.dumps(adapter))(V.CenterCrop(20)(IMAGE)), wanted)
