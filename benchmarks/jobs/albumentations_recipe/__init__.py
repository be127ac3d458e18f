"""An albumentations pipeline as users write it, and as `explain()` advises them to."""

from functools import partial
from pathlib import Path

from benchmarks.harness.data import copy_jpegs, write_pack
from benchmarks.harness.job import Contender, Job, Prepared
from benchmarks.jobs.photos import SIZE


def prepare(source: Path, scratch: Path) -> Prepared:
    folder, pack = scratch / "folder", scratch / "pack"
    originals, files = copy_jpegs(source, folder, 4000)
    write_pack(folder, pack)
    description = (
        f"{originals:,} JPEGs copied to {files:,} files, through torchvision's `ImageFolder` and "
        "albumentations' RandomResizedCrop, HorizontalFlip, RandomBrightnessContrast, Normalize "
        "and ToTensorV2. The advised rows run the code that `explain()` prints, which crops and "
        "flips natively, with Pillow's antialiasing."
    )
    return Prepared({"folder": folder, "pack": pack}, description, {"files": files})


# Without the variable, importing albumentations asks the network for a newer version.
contender = partial(
    Contender, needs="albumentations", environment={"NO_ALBUMENTATIONS_UPDATE": "1"}
)
WRITTEN, ADVISED = f"{__name__}.as_written", f"{__name__}.advised"

JOBS = (
    Job(
        name="albumentations",
        title="albumentations",
        source="imagenet",
        prepare=prepare,
        batch_size=256,
        sample_shape=(3, SIZE, SIZE),
        contenders=(
            contender("torch", "torch DataLoader", WRITTEN),
            contender("stoker", "Stoker, as written", WRITTEN, rival=False),
            contender("stoker-advised", "Stoker, as advised", ADVISED, rival=False),
            contender(
                "stoker-advised-pack",
                "Stoker, as advised, from a pack",
                ADVISED,
                "pack",
                rival=False,
            ),
        ),
    ),
)
