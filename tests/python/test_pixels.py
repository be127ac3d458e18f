"""Equal bits to Pillow and torchvision, given the same parameters, on every SIMD target."""

import csv
import hashlib
import io
import random
import warnings
import zlib

import numpy as np
import pytest
import torch
import torchvision.transforms as V
import torchvision.transforms.functional as F
from PIL import Image

import stoker
from stoker import _core
from stoker import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODES = [
    getattr(V.InterpolationMode, name) for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")
]


def on_every_target():
    before = _core.simd_target()
    try:
        for target in _core.simd_targets():
            _core.set_simd_target(target)
            yield target
    finally:
        _core.set_simd_target(before)


def check(file, steps, wanted, key=0, note=None):
    """The file, and its tiles if it has any, give `wanted`."""
    wanted = np.asarray(wanted)
    transform = T.native(T.Compose(steps))
    forms = {"in place": file, "tiles": _core.encode_tiles(file)}
    for target in on_every_target():
        for form, content in forms.items():
            if content is not None:
                got, _ = transform.run_on_file(content, key)
                equal = got.shape == wanted.shape and got.tobytes() == wanted.tobytes()
                assert equal, (note, steps, target, form)


def pillow(file):
    return Image.open(io.BytesIO(file)).convert("RGB")


def picture(draws, width, height):
    """Smooth shapes under noise, clipped so that filters overshoot."""
    rng = np.random.default_rng(draws.getrandbits(32))
    coarse = rng.integers(0, 256, (1 + height // 9, 1 + width // 9, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((width, height)), np.float32)
    noisy = 1.5 * smooth - 64 + rng.normal(0, draws.choice([0, 3, 40]), smooth.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def random_jpeg(draws, most):
    image = picture(draws, draws.randint(1, most), draws.randint(1, most))
    return encoded(
        image.convert(draws.choice(["RGB"] * 6 + ["L", "CMYK"])),
        quality=draws.choice([5, 50, 85, 96, 100]),
        subsampling=draws.randrange(3),
        progressive=draws.random() < 0.3,
    )


def check_training_crop(file, key, size, mode, note=None):
    image, crop = pillow(file), T.RandomResizedCrop(size, interpolation=mode)
    box = crop.to_core().draw_resized_crop(_core.Size(*image.size), _core.child_key(key, 0))
    wanted = F.resized_crop(image, *box, size, mode)
    flip = key % 2
    wanted = F.normalize(F.to_tensor(F.hflip(wanted) if flip else wanted), MEAN, STD)
    steps = [crop, T.RandomHorizontalFlip(flip), T.ToTensor(), T.Normalize(MEAN, STD)]
    check(file, steps, wanted.contiguous(), key, note)


@pytest.mark.parametrize("name", ["imagenet", "large"])
def test_real_photographs(shared_data, name):
    paths = sorted((shared_data / name).iterdir())
    assert len(paths) > 10
    for key, path in enumerate(paths):
        file = path.read_bytes()
        assert _core.encode_tiles(file) is not None, path
        check(file, [], pillow(file), note=path)
        check_training_crop(file, key, (224, 224), MODES[1 + key // 2 % 2], path)
        wanted = F.center_crop(F.resize(pillow(file), 256), 224)
        check(file, [T.Resize(256), T.CenterCrop(224)], wanted, note=path)


def test_public_format_samples(shared_data):
    with open(shared_data / "formats" / "expected.tsv", encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    checked = 0
    for key, row in enumerate(rows):
        file = (shared_data / "formats" / row["file"]).read_bytes()
        if not (file.startswith((b"\xff\xd8", b"\x89PNG")) or file[8:12] == b"WEBP"):
            continue
        checked += 1
        if row["sha256_rgb"].startswith("ERROR"):
            with pytest.raises(stoker.DataError, match="JPEG"):
                T.native(None).run_on_file(file, 0)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, about transparent palettes
            image = Image.open(io.BytesIO(file))
            if image.mode == "I;16":  # the listed exception
                check(file, [], np.dstack([np.asarray(image) >> 8] * 3).astype(np.uint8), note=row)
                continue
            assert hashlib.sha256(pillow(file).tobytes()).hexdigest() == row["sha256_rgb"]
            check(file, [], pillow(file), note=row["file"])
            check_training_crop(file, key, (31, 40), MODES[key % 4], row["file"])
    assert checked > 200


def test_random_jpegs_and_crops():
    draws = random.Random(1)
    for key in range(400):
        size = (draws.randint(1, 120), draws.randint(1, 120))
        check_training_crop(
            random_jpeg(draws, draws.choice([12, 260])), key, size, draws.choice(MODES)
        )


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [("WEBP", mode, {"lossless": exact}) for mode in ("RGB", "RGBA") for exact in (False, True)],
)
def test_png_and_webp(kind, mode, options):
    draws = random.Random(2)
    image = picture(draws, 77, 50).convert(mode)
    if mode.endswith("A"):
        image.putalpha(picture(draws, 77, 50).convert("L"))
    file = encoded(image, kind, **options)
    check(file, [], pillow(file))
    check_training_crop(file, 1, (32, 32), MODES[1])


def test_a_png_that_understates_its_window():
    rows = np.random.default_rng(0).integers(0, 256, (3, 300, 3), np.uint8)
    pixels = np.tile(rows, (10, 1, 1))
    file = bytearray(encoded(Image.fromarray(pixels), "PNG"))
    start = file.index(b"IDAT")
    end = start + 4 + int.from_bytes(file[start - 4 : start], "big")
    file[start + 4 : start + 6] = b"\x08\x1d"  # zlib's header for a window of 256 bytes
    file[end : end + 4] = zlib.crc32(file[start:end]).to_bytes(4, "big")
    assert np.array_equal(pillow(bytes(file)), pixels)
    check(bytes(file), [], pixels)


def test_16_bit_grey_is_scaled():
    values = np.arange(0, 65536, 257, dtype=np.uint16).reshape(16, 16)
    wanted = np.dstack([np.arange(256, dtype=np.uint8).reshape(16, 16)] * 3)
    check(encoded(Image.fromarray(values), "PNG"), [], wanted)


def test_resizes_of_any_proportion():
    draws = random.Random(3)
    cases = [((3, 400), (5, 90)), ((4, 400), (5, 90)), ((2, 300), (9, 500)), ((3000, 2), (2, 3))]
    for _ in range(300):
        sides = [int(2 ** draws.uniform(0, 8.5)) for _ in range(4)]
        cases.append((sides[:2], sides[2:]))
    for number, (size, (width, height)) in enumerate(cases):
        image, mode = picture(draws, *size), MODES[(number + 1) % 4]
        wanted = F.resize(image, [height, width], mode)
        check(encoded(image, "PNG", compress_level=0), [T.Resize((height, width), mode)], wanted)


def test_steps_without_randomness_in_any_order():
    draws = random.Random(4)

    def step():
        side, other = draws.randint(2, 70), draws.randint(2, 70)
        return draws.choice(
            [
                ("Resize", side, draws.choice(MODES)),
                ("Resize", [side], draws.choice(MODES), side + other),
                ("Resize", (side, other), draws.choice(MODES)),
                ("CenterCrop", side),
                ("CenterCrop", (side, other)),
                ("RandomHorizontalFlip", 1),
                ("RandomVerticalFlip", 1),
            ]
        )

    endings = [
        [],
        [("PILToTensor",)],
        [("ToTensor",), ("CenterCrop", 30), ("RandomVerticalFlip", 1)],
    ]
    endings.append([("ToTensor",), ("Normalize", 0.5, [0.3]), ("Normalize", MEAN, STD)])
    for _ in range(250):
        file = encoded(picture(draws, draws.randint(30, 90), draws.randint(30, 90)))
        recipe = [step() for _ in range(draws.randint(1, 4))] + draws.choice(endings)
        theirs = [getattr(V, name)(*arguments) for name, *arguments in recipe]
        ours = [getattr(T, name)(*arguments) for name, *arguments in recipe]
        try:
            wanted = V.Compose(theirs)(pillow(file))
        except ValueError:  # max_size left no pixels
            with pytest.raises(stoker.UsageError):
                T.native(T.Compose(ours)).run_on_file(file, 0)
            continue
        check(file, ours, wanted)
        check(file, theirs, wanted)


def test_random_crop_with_every_padding(monkeypatch):
    draws = random.Random(5)
    for key in range(400):
        file = random_jpeg(draws, 40)
        sides = [draws.randint(0, 50) for _ in range(draws.choice([1, 2, 4]))]
        if min(pillow(file).size) > 6 and draws.random() < 0.3:
            sides[0] = -3
        arguments = {
            "size": (draws.randint(1, 60), draws.randint(1, 60)),
            "padding": draws.choice([None, sides[0], sides, tuple(sides)]),
            "pad_if_needed": True,
            "fill": draws.choice([0, 7.9, 300, (1, 2, 3), [5]]),
            "padding_mode": draws.choice(["constant", "edge", "reflect", "symmetric"]),
        }
        ours = T.RandomCrop(**arguments)

        def our_parameters(image, _, step=ours.to_core(), key=key):  # noqa: B008
            return step.draw_crop(_core.Size(*image.size), _core.child_key(key, 0))

        monkeypatch.setattr(V.RandomCrop, "get_params", staticmethod(our_parameters))
        wanted = V.RandomCrop(**arguments)(pillow(file))
        monkeypatch.undo()
        check(file, [ours], wanted, key)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("std", [STD, (3e-6, 7e4, -1)])
def test_every_byte_in_every_dtype(tmp_path, dtype, channels_last, std):
    ramp = np.arange(5 * 83 * 3).reshape(5, 83, 3).astype(np.uint8)
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    transform = T.Compose([T.ToTensor(), T.Normalize(MEAN, std)])
    dataset = stoker.ImageList([tmp_path / "ramp.png"], [0], transform)
    wanted = F.normalize(F.to_tensor(ramp), MEAN, std).to(dtype)
    for _ in on_every_target():
        [(images, _)] = stoker.DataLoader(dataset, dtype=dtype, channels_last=channels_last)
        assert images.dtype == dtype
        assert torch.equal(images[0], wanted)
