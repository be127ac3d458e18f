"""The demo's images: drawn, or sampled from the user's folder."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

import stoker

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
FORMATS = ("JPEG", "PNG", "WEBP")

# ImageNet's usual sizes. Three in four of its files have quality 96 and full chroma, and they
# average 0.58 bytes a pixel. Decoding time follows these, so the drawings match them.
SIZES = ((500, 375), (500, 375), (500, 333), (375, 500), (500, 400), (333, 500))


def texture(rng: np.random.Generator, size: tuple[int, int], finest: int) -> NDArray[np.float32]:
    """Noise at every scale down to `finest` pixels, stronger at the coarse ones, as in nature."""
    total = np.zeros(size[::-1], np.float32)
    for cell in (finest, 3 * finest, 9 * finest):
        grid = rng.standard_normal((size[1] // cell + 1, size[0] // cell + 1), np.float32)
        total += cell**0.3 * np.asarray(
            Image.fromarray(grid).resize(size, Image.Resampling.BICUBIC)
        )
    return total


def draw_photo(path: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    size = SIZES[rng.integers(len(SIZES))]
    backdrop = Image.fromarray(rng.integers(60, 200, (3, 4, 3), np.uint8))
    scene = backdrop.resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(scene)
    for _ in range(40):
        centre, radii = rng.random(2) * size, rng.exponential(30, 2) + 2
        colour = rng.integers(40, 180) + rng.integers(0, 60, 3)
        pen.ellipse([*(centre - radii), *(centre + radii)], tuple(colour.tolist()))

    pixels = np.asarray(scene.filter(ImageFilter.BoxBlur(0.5)), np.float32).copy()
    pixels += rng.uniform(0.5, 12) * texture(rng, size, 1)[..., None]
    pixels += texture(rng, size, 2)[..., None] * rng.normal(0, 3, 3).astype(np.float32)
    photo = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.75:
        photo.save(path, quality=96, subsampling="4:4:4")
    else:
        photo.save(path, quality=80, subsampling="4:2:0")


def draw_photos(folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    paths = [folder / f"{seed:05}.jpg" for seed in range(count)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(draw_photo, paths, range(count)))
    return paths


def find_images(folder: Path, limit: int, seen: set[Path]) -> list[Path]:
    """Up to `limit` files, spread over the subfolders. Listing stops once there are enough."""
    folder = folder.resolve()
    if folder in seen or not os.access(folder, os.R_OK | os.X_OK):
        return []
    seen.add(folder)

    found, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry):
                subfolders.append(Path(entry))
            elif entry.name.lower().endswith(SUFFIXES) and os.path.isfile(entry):
                found.append(Path(entry))
            if len(found) == limit:
                return found
    for done, subfolder in enumerate(sorted(subfolders)):
        if len(found) == limit:
            break
        share = max(1, (limit - len(found)) // (len(subfolders) - done))
        found += find_images(subfolder, share, seen)
    return found


def decoded_pixels(path: Path) -> int | None:
    """The image's area, or None unless Pillow and Stoker both take it as one of FORMATS."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode == "I;16":  # Pillow clips it to white, and Stoker scales it.
                return None
            image.load()
            stoker.ImageList([path], [0])[0]  # It refuses some damage that Pillow paints over.
            return image.width * image.height
    except Exception:  # Pillow raises a dozen types for bad content.
        return None


def sample_images(folder: Path, limit: int, pixel_limit: int) -> tuple[dict[Path, int], list[Path]]:
    """A bounded sample of the folder's images with their areas, and the files left out."""
    areas, unreadable, total = {}, [], 0
    for path in sorted(find_images(folder, limit, set())):
        area = decoded_pixels(path)
        if area is None:
            unreadable.append(path)
            continue
        areas[path] = area
        total += area
        if total >= pixel_limit:
            break
    return areas, unreadable
