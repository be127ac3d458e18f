"""A modern ImageNet recipe: a bicubic crop, a flip, RandAugment, normalization and erasing."""

from dataclasses import replace
from pathlib import Path

from benchmarks.harness.job import Contender, Job, Prepared
from benchmarks.jobs import photos


def prepare(source: Path, scratch: Path) -> Prepared:
    description = (
        "The ImageNet files through a bicubic `RandomResizedCrop(224)`, a flip, bicubic "
        "`RandAugment(2, 9)`, normalization and `RandomErasing(0.25)`. All loaders get the same "
        "torchvision objects."
    )
    return replace(photos.prepare(source, scratch, count=4000), description=description)


TORCH = Contender("pillow", "torch DataLoader with Pillow", f"{__name__}.torch_loader")
FOLDER = Contender("stoker-folder", "Stoker in place", f"{__name__}.stoker_loader", rival=False)
PACK = replace(FOLDER, name="stoker-pack", label="Stoker from a pack", data="pack")

JOBS = (
    Job(
        name="recipe",
        title="ImageNet with RandAugment",
        source="imagenet",
        prepare=prepare,
        batch_size=256,
        sample_shape=(3, photos.SIZE, photos.SIZE),
        contenders=(TORCH, FOLDER, PACK),
    ),
)
