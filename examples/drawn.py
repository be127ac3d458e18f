"""Small datasets that a model can learn, so that the examples run with nothing downloaded."""

import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

# Of the classes of stripes(classes=6).
COLOURS = ("red", "magenta", "blue", "cyan", "green", "yellow")


def stripes(count: int, size: int, seed: int, classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Noisy stripes, N×H×W×3, whose colour tells the class; and their labels."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    hues = labels[:, None] / classes + np.array([0, 1 / 3, 2 / 3])
    colours = 128 + 80 * np.cos(2 * np.pi * hues)
    waves = 30 * np.sin(np.arange(size) * random.uniform(0.1, 1, (count, 1)))
    noise = random.normal(0, 10, (count, size, size, 3))
    images = colours[:, None, None, :] + waves[:, :, None, None] + noise
    return images.clip(0, 255).astype(np.uint8), labels


def image_folders(root: Path, size: int = 96, classes: int = 4) -> Path:
    """Writes `train` and `val` in ImageNet's layout."""
    for seed, (split, count) in enumerate([("train", 256), ("val", 51)]):
        images, labels = stripes(count, size, seed, classes)
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            path = root / split / f"class{label}" / f"{number:04}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return root


def sums(count: int = 3000) -> bytes:
    """Lines such as "17 plus 4 is 21"."""
    pairs = np.random.default_rng(0).integers(0, 50, (count, 2))
    return "".join(f"{a} plus {b} is {a + b}\n" for a, b in pairs).encode()


def captioned_tars(root: Path, shards: int = 4, count: int = 128, size: int = 96) -> Path:
    """Writes tars as img2dataset does. Each caption names the colour of its image."""
    root.mkdir(parents=True)
    for shard in range(shards):
        with tarfile.open(root / f"{shard:05}.tar", "w") as tar:
            images, labels = stripes(count, size, shard, len(COLOURS))
            for number, (image, label) in enumerate(zip(images, labels, strict=True)):
                jpeg = io.BytesIO()
                Image.fromarray(image).save(jpeg, "JPEG")
                caption = f"a picture of {COLOURS[label]} stripes"
                for field, content in (("jpg", jpeg.getvalue()), ("txt", caption.encode())):
                    member = tarfile.TarInfo(f"{shard:05}{number:04}.{field}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return root
