"""Draws images and image folders by integer arithmetic, so that they are the same everywhere."""

from pathlib import Path

import numpy as np
from PIL import Image

# A file name's ending, Pillow's mode and its options for saving.
KINDS = [
    ("jpg", "RGB", {"subsampling": "4:2:0", "quality": 85}),
    ("jpg", "RGB", {"subsampling": "4:4:4", "quality": 90}),
    ("jpg", "RGB", {"subsampling": "4:2:2", "progressive": True}),
    ("jpg", "L", {}),
    ("png", "RGB", {}),
    ("webp", "RGB", {}),
]


def draw_image(width, height, seed):
    """An RGB image with slopes, edges and some noise."""
    y, x, channel = np.indices((height, width, 3), dtype=np.int64)
    slopes = x * (1 + (seed + channel) % 3) + y * (1 + (seed // 3 + 2 * channel) % 4) + 37 * seed
    squares = (x // 11 + y // 7 + seed) % 2 * 60
    noise = (x * 7919 + y * 104729 + channel * 131 + seed) ** 2 // 64 % 13
    return Image.fromarray(((slopes + squares + noise) % 256).astype(np.uint8))


def draw_folder(root, count, classes=3, size=None):
    """A folder for each class, with `count` images of all KINDS; of varied sizes unless given."""
    for number in range(count):
        ending, mode, options = KINDS[number % len(KINDS)]
        width, height = size or (40 + number * 13 % 51, 36 + number * 29 % 43)
        path = Path(root, f"class{number * classes // count}", f"{number:04}.{ending}")
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_image(width, height, number).convert(mode).save(path, **options)
    return Path(root)
