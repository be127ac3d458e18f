"""Seeded random programs of Pillow and torchvision calls, which tell all that they see."""

import copy
import hashlib
import io
import pickle
import random
import re
import threading
import warnings

import cv2
import numpy as np
import torch
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from torchvision import transforms as v1
from torchvision.transforms import functional as F
from torchvision.transforms import v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
LARGEST = 400


def digest(data):
    return hashlib.sha256(data).hexdigest()[:12]


def described(value):
    """All that a program could tell about a value."""
    if isinstance(value, Image.Image):
        facts = type(value), value.mode, value.size, value.format, value.readonly
        facts += (digest(value.tobytes()), value.getpalette(), sorted(map(str, value.info)))
        return (
            *facts,
            type(value.im),
            getattr(value, "tile", None),
            getattr(value, "fp", 0) is None,
        )
    if isinstance(value, torch.Tensor):
        return (
            type(value),
            value.dtype,
            value.shape,
            value.stride(),
            digest(value.numpy().tobytes()),
        )
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.writeable, digest(value.tobytes())
    if isinstance(value, (list, tuple)):
        return type(value), [described(part) for part in value]
    return value


def opened(rng, path):
    way = rng.randrange(7)
    if way == 0:
        return Image.open(io.BytesIO(path.read_bytes()))
    if way == 1:
        with open(path, "rb") as file:
            return Image.open(file).convert("RGB")
    if way == 2:
        with Image.open(path) as image:
            image.load()
        return image
    if way == 3:
        return ImageOps.exif_transpose(Image.open(str(path)))
    return Image.open(path).convert("RGB") if way == 4 else Image.open(path)


def box_in(rng, image, margin=0):
    left, top = (rng.randint(-margin, max(side - 1, 0)) for side in image.size)
    right = rng.randint(left + 1, max(image.width + margin, left + 1))
    return left, top, right, rng.randint(top + 1, max(image.height + margin, top + 1))


def a_size(rng):
    return rng.choice([(rng.randint(1, 120), rng.randint(1, 120)), (64, 64), (3, 330), (48, 40)])


def a_colour(rng, image):
    bands = len(image.getbands())
    return rng.choice([None, 0, 200, "red", tuple(rng.randrange(256) for _ in range(bands))])


def a_matrix(rng):
    turn, scale = rng.choice([0, rng.uniform(-0.6, 0.6)]), rng.choice([1, rng.uniform(0.5, 2)])
    shear = rng.choice([0, -turn, rng.uniform(-0.3, 0.3)])
    return scale, turn, rng.choice([0, 3, rng.uniform(-20, 20)]), shear, scale, rng.uniform(-9, 9)


def draw_on(rng, image, other):
    ImageDraw.Draw(image).rectangle(box_in(rng, image), fill=rng.choice([7, "blue"]))


def poke(rng, image, other):
    pixels = image.load()
    before = pixels[0, 0]
    pixels[0, 0] = pixels[image.width - 1, image.height - 1]
    return type(pixels), before


def paste(rng, image, other):
    mask = rng.choice([None, None, None, other.convert("L")])
    patch = rng.choice([other, other, other.convert(image.mode), image])
    image.paste(patch, (rng.randint(-9, 30), rng.randint(-9, 30)), mask)


def on_canvas(rng, image, other):
    canvas = Image.new(image.mode, a_size(rng), a_colour(rng, image))
    canvas.paste(image, (rng.randint(-9, 30), rng.randint(-9, 30)))
    return canvas


def in_thread(rng, image, other):
    results = []
    thread = threading.Thread(target=lambda: results.append(attempt(image.resize, (20, 30))))
    thread.start()
    thread.join()
    return results[0]


def through_jpeg(rng, image, other):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=rng.randint(5, 100), progressive=rng.random() < 0.3)
    return Image.open(file)


class OwnFilter(ImageFilter.Filter):
    def filter(self, core):
        return Image.core.blend(core, core.transpose(0), 0.5)


def a_filter(rng):
    radius = rng.choice([rng.uniform(0, 3), rng.uniform(0, 80), 1, (rng.uniform(0, 4), 0), 0])
    known = [ImageFilter.SMOOTH, ImageFilter.SHARPEN, ImageFilter.MedianFilter(3), OwnFilter()]
    blurs = [ImageFilter.GaussianBlur(radius), ImageFilter.BoxBlur(radius)]
    return rng.choice(known + 3 * blurs)


def a_table(rng, image):
    count = 256 * rng.choice([len(image.getbands())] * 5 + [2])
    return rng.choice([[rng.randint(-9, 270) for _ in range(count)], lambda value: value * 1.3])


def torchvision_step(rng):
    library = rng.choice([v1, v2])
    how = rng.choice([v1.InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic")])
    mode = rng.choice(["constant", "constant", "edge", "reflect"])
    return rng.choice(
        [
            lambda: library.RandomResizedCrop(rng.randint(8, 70), interpolation=how),
            lambda: library.Resize(rng.randint(8, 70), interpolation=how),
            lambda: library.CenterCrop(rng.randint(8, 70)),
            lambda: library.RandomCrop(32, 4, True, padding_mode=mode),
            lambda: library.RandomHorizontalFlip(),
            lambda: library.ColorJitter(0.4, 0.4, 0.4, 0.2),
            lambda: library.RandomGrayscale(0.8),
            lambda: library.RandomSolarize(128),
            lambda: library.RandAugment(interpolation=how),
            lambda: library.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10, how, fill=90),
            lambda: library.RandomPerspective(),
            lambda: library.GaussianBlur(3),
            lambda: library.FiveCrop(8),
        ]
    )()


def tensor_steps(rng, image):
    count = rng.choice([len(image.getbands())] * 4 + [1, 3])
    mean, std = (MEAN * 2)[:count], rng.choice([STD * 2] * 6 + [[0] * 6])[:count]
    if rng.random() < 0.3:
        mean, std = torch.tensor(mean), np.array(std)
    inplace = rng.random() < 0.5
    steps = rng.choice(
        [
            lambda: [v1.ToTensor(), v1.Normalize(mean, std, inplace)],
            lambda: [v1.PILToTensor(), v1.ConvertImageDtype(torch.float), v1.Normalize(mean, std)],
            lambda: [v2.ToImage(), v2.ToDtype(torch.float, True), v2.Normalize(mean, std, inplace)],
            lambda: [v2.PILToTensor(), v2.ToDtype(torch.float, rng.random() < 0.5)],
            lambda: [F.to_tensor, lambda values: values[:, ::2], v2.Normalize(mean, std)],
            lambda: [F.to_tensor, torch.Tensor.double, v1.Normalize(mean, std)],
        ]
    )()
    return v1.Compose(steps[: rng.choice([1, 3, 3, 3])])


MODES = ["RGB"] * 5 + ["L"] * 3 + ["HSV", "HSV", "P", "P", "RGBA", "1", "F", "CMYK", "I;16"]
ENHANCERS = [ImageEnhance.Color, ImageEnhance.Contrast]
ENHANCERS += [ImageEnhance.Brightness, ImageEnhance.Sharpness]

# Each takes the generator and two images. They are listed by how often they are drawn.
CALLS = {
    6: [
        lambda r, a, b: a.crop(box_in(r, a, r.choice([0, 0, 0, 9]))),
        lambda r, a, b: a.resize(a_size(r), r.choice([0, 1, 2, 2, 3, 3, 4, 5, None])),
        lambda r, a, b: torchvision_step(r)(a),
    ],
    4: [
        lambda r, a, b: a.transpose(r.randrange(7)),
        lambda r, a, b: a.convert(r.choice(MODES)),
        lambda r, a, b: tensor_steps(r, a)(a),
        lambda r, a, b: r.choice(ENHANCERS)(a).enhance(r.choice([0, 1, r.uniform(-1, 3)])),
        lambda r, a, b: a.filter(a_filter(r)),
    ],
    2: [
        lambda r, a, b: a.rotate(
            r.choice([90, r.uniform(-50, 50)]),
            r.choice([0, 2, 3]),
            r.random() < 0.3,
            fillcolor=a_colour(r, a),
        ),
        lambda r, a, b: a.transform(
            r.choice([a.size, a_size(r)]),
            0,
            a_matrix(r),
            r.choice([0, 2, 3]),
            fillcolor=a_colour(r, a),
        ),
        lambda r, a, b: a.point(a_table(r, a)),
        lambda r, a, b: r.choice([ImageOps.autocontrast, ImageOps.equalize, ImageOps.invert])(a),
        lambda r, a, b: ImageOps.expand(a, r.randint(0, 9), a_colour(r, a) or 0),
        lambda r, a, b: r.choice([np.array, np.asarray])(a),
        draw_on,
        paste,
    ],
    1: [
        lambda r, a, b: a.crop((0.4, 1.6, a.width * 0.7, a.height * r.choice([0.8, 0, -1]))),
        lambda r, a, b: a.resize(a_size(r), 2, box_in(r, a), r.choice([None, 1.5])),
        lambda r, a, b: a.resize(r.choice([(0, 4), (4.5, 4), (-1, 3), [7, 9], np.array([7, 9])])),
        lambda r, a, b: a.thumbnail(a_size(r)),
        lambda r, a, b: a.draft("RGB", (a.width // 3 + 1, a.height // 3 + 1)),
        lambda r, a, b: r.choice([copy.copy, copy.deepcopy, Image.Image.copy])(a),
        lambda r, a, b: pickle.loads(pickle.dumps(a)),
        lambda r, a, b: Image.merge(a.mode, a.split()[::-1]),
        lambda r, a, b: (
            Image.merge("HSV", [a.convert("L"), b.convert("L").resize(a.size)] * 2)
            if r.random() < 0.2
            else Image.merge(
                "RGB", [a.convert("L"), b.convert("L").resize(a.size), a.getchannel(0)]
            )
        ),
        lambda r, a, b: a.getchannel(r.choice([0, 1, 2, 5, -1, "R"])),
        lambda r, a, b: Image.blend(a, r.choice([b, b.convert(a.mode).resize(a.size)]), r.random()),
        lambda r, a, b: Image.composite(a, a.transpose(0), b.convert("L").resize(a.size)),
        lambda r, a, b: ImageChops.difference(a, a.transpose(1)),
        lambda r, a, b: Image.fromarray(np.array(a)),
        lambda r, a, b: ImageOps.exif_transpose(a, in_place=r.random() < 0.5),
        lambda r, a, b: ImageOps.pad(a, a_size(r)),
        lambda r, a, b: ImageOps.posterize(ImageOps.solarize(a, r.randrange(256)), 4),
        lambda r, a, b: (a.histogram(r.choice([None, a.convert("L")])), a.getextrema()),
        lambda r, a, b: (ImageStat.Stat(a).mean, a.getbbox(), a.getpixel((0, 0))),
        lambda r, a, b: (a == b, a == a.copy(), dict(a.getexif()).keys() & {274}),
        lambda r, a, b: a.putpalette([r.randrange(256) for _ in range(r.choice([30, 768]))]),
        lambda r, a, b: a.putalpha(r.choice([100, a.convert("L")])),
        lambda r, a, b: a.paste(a_colour(r, a) or 0, box_in(r, a)),
        lambda r, a, b: a.seek(r.choice([0, 1])),
        lambda r, a, b: r.choice([a.verify, a.close, a.tell, a.tell])(),
        poke,
        on_canvas,
        in_thread,
        through_jpeg,
    ],
}
WEIGHTED = [call for weight, calls in CALLS.items() for call in calls * weight]


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {re.sub('0x[0-9a-fA-F]+', '', str(error))}"


def with_opencv(rng, path):
    flags = rng.choice([1, 1, 1, 0, -1, 129, 256, 17, 2])
    if rng.random() < 0.5:
        return cv2.imread(rng.choice([str(path), path]), flags)
    return cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), flags=flags)


class Programs:
    """Sample n is what program n has seen, and the images that it is left with."""

    def __init__(self, paths, count, first=0):
        self.paths, self.count, self.first = paths, count, first

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            seen, images = self.run(random.Random(self.first + index), self.first + index)
        kinds = [one.category for one in caught if one.category is not ResourceWarning]
        return [*seen, kinds], images

    def run(self, rng, number):
        torch.manual_seed(number)
        paths = [self.paths[number % len(self.paths)], rng.choice(self.paths)]
        seen = [attempt(opened, rng, path) for path in paths[: rng.choice([1, 1, 2])]]
        images = [one for one in seen if isinstance(one, Image.Image)]
        seen = [one if isinstance(one, str) else (one.mode, one.size) for one in seen]
        if rng.random() < 0.3:
            seen.append(described(attempt(with_opencv, rng, paths[0])))
        for _ in range(rng.randint(1, 9) if images else 0):
            image = rng.choice([images[-1], images[-1], rng.choice(images)])
            if max(image.size) > LARGEST:
                result = attempt(image.crop, (17, 9, 17 + LARGEST // 2, 9 + LARGEST // 3))
            else:
                result = attempt(rng.choice(WEIGHTED), rng, image, rng.choice(images))
            if isinstance(result, Image.Image):
                images.append(result)
                seen.append((type(result), result.mode, result.size, sorted(map(str, result.info))))
            else:
                seen.append(attempt(described, result))
        # Any order, since what is computed first decides what is shared.
        rng.shuffle(images)
        seen += [attempt(described, image) for image in images[1:]]
        return seen, images[:1]
