"""The photographs' recipe in a user's own dataset class, of which nothing can run natively."""

from pathlib import Path

from benchmarks.harness.data import copy_jpegs
from benchmarks.harness.job import Contender, Job, Prepared
from benchmarks.jobs.photos import SIZE


def prepare(source: Path, scratch: Path) -> Prepared:
    originals, files = copy_jpegs(source, scratch / "folder", 4000)
    description = (
        f"{originals:,} JPEGs copied to {files:,} files. Both loaders run one Python dataset, "
        "with Pillow and torchvision's transforms, and move batches of 154 MB."
    )
    return Prepared({"folder": scratch / "folder"}, description, {"files": files})


JOBS = (
    Job(
        name="python-images",
        title="Images from a Python dataset",
        source="imagenet",
        prepare=prepare,
        batch_size=256,
        sample_shape=(3, SIZE, SIZE),
        contenders=(
            Contender("torch", "torch DataLoader", f"{__name__}.both"),
            Contender("stoker", "Stoker", f"{__name__}.both", rival=False),
        ),
    ),
)
