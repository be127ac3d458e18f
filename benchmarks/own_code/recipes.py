"""Each function takes a folder that `jobs.prepare` has filled, and makes a dataset."""

import io
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import datasets
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2

from benchmarks.harness.data import labelled_files
from benchmarks.jobs.photos import MEAN, SIZE, STD

MASK_SIZE = 480
BICUBIC = T.InterpolationMode.BICUBIC


class Files(torch.utils.data.Dataset):
    def __init__(self, folder: Path, load: Callable[[str], Any]) -> None:
        self.samples, self.load = labelled_files(folder), load

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self.load(path), label


def _ending() -> list[Any]:
    return [T.ToTensor(), T.Normalize(MEAN, STD)]


def _usual() -> T.Compose:
    return T.Compose([T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), *_ending()])


def image_folder(folder: Path) -> Any:
    return datasets.ImageFolder(folder, _usual())


def own_class(folder: Path) -> Files:
    transform = _usual()
    return Files(folder, lambda path: transform(Image.open(path).convert("RGB")))


def upright_v2(folder: Path) -> Files:
    geometry = [v2.Resize(256), v2.RandomCrop(SIZE), v2.RandomHorizontalFlip()]
    values = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    transform = v2.Compose([*geometry, *values])

    def load(path: str) -> Any:
        with open(path, "rb") as file:
            image = Image.open(io.BytesIO(file.read()))
        return transform(ImageOps.exif_transpose(image).convert("RGB"))

    return Files(folder, load)


def timm_rand_augment(folder: Path) -> Any:
    import timm.data

    transform = timm.data.create_transform(
        SIZE,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    return timm.data.ImageDataset(str(folder), transform=transform)


def _blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def _view(size: int, scale: tuple[float, float], blurs: float, solarizes: float = 0) -> T.Compose:
    steps = [
        T.RandomResizedCrop(size, scale, interpolation=BICUBIC),
        T.RandomHorizontalFlip(),
        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        T.RandomGrayscale(0.2),
        T.RandomApply([_blur], blurs),
    ]
    if solarizes:
        steps.append(T.RandomApply([ImageOps.solarize], solarizes))
    return T.Compose([*steps, *_ending()])


def _views(folder: Path, views: list[T.Compose]) -> Files:
    def load(path: str) -> list[Any]:
        image = Image.open(path).convert("RGB")
        return [view(image) for view in views]

    return Files(folder, load)


def two_views(folder: Path) -> Files:
    return _views(folder, [_view(SIZE, (0.08, 1), 1), _view(SIZE, (0.08, 1), 0.1, 0.2)])


def ten_views(folder: Path) -> Files:
    large = [_view(SIZE, (0.4, 1), 1), _view(SIZE, (0.4, 1), 0.1, 0.2)]
    return _views(folder, large + 8 * [_view(96, (0.05, 0.4), 0.5)])


def image_and_mask(folder: Path) -> Files:
    def padded(image: Image.Image, fill: int) -> Any:
        more = [max(MASK_SIZE - side, 0) for side in image.size]
        return F.pad(image, [0, 0, *more], fill) if any(more) else image

    def load(path: str) -> list[Any]:
        image, mask = Image.open(path).convert("RGB"), Image.open(mask_of(path))
        size = random.randint(260, 1040)
        image, mask = F.resize(image, size), F.resize(mask, size, T.InterpolationMode.NEAREST)
        if random.random() < 0.5:
            image, mask = F.hflip(image), F.hflip(mask)
        image, mask = padded(image, 0), padded(mask, 255)
        box = T.RandomCrop.get_params(image, (MASK_SIZE, MASK_SIZE))
        image, mask = F.crop(image, *box), F.crop(mask, *box)
        target = torch.as_tensor(np.array(mask), dtype=torch.int64)
        return [F.normalize(F.to_tensor(image), MEAN, STD), target]

    return Files(folder, load)


def mask_of(path: str) -> str:
    return path.removesuffix(".jpg") + ".png"


def hugging_face(folder: Path) -> Any:
    import datasets as hub

    transform = _usual()

    def transform_batch(batch: dict[str, Any]) -> dict[str, Any]:
        images = [transform(image.convert("RGB")) for image in batch["image"]]
        return {"pixel_values": images, "label": batch["label"]}

    return hub.load_from_disk(str(folder)).with_transform(transform_batch)


def _albumentations() -> Any:
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2

    # The workers fill the cores already.
    cv2.setNumThreads(0)
    geometry = [A.RandomResizedCrop((SIZE, SIZE)), A.HorizontalFlip()]
    return A.Compose(
        [*geometry, A.RandomBrightnessContrast(), A.Normalize(MEAN, STD), ToTensorV2()]
    )


def opencv(folder: Path) -> Files:
    import cv2

    pipeline = _albumentations()

    def load(path: str) -> Any:
        return pipeline(image=cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB))["image"]

    return Files(folder, load)


def folder_and_lambda(folder: Path) -> Any:
    pipeline = _albumentations()
    return datasets.ImageFolder(folder, lambda image: pipeline(image=np.array(image))["image"])
