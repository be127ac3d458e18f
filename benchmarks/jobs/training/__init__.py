"""Whole training steps, so that the loader and the model compete for the same cores."""

from pathlib import Path

from benchmarks.harness.data import copy_jpegs, write_pack
from benchmarks.harness.job import Contender, Job, Prepared

SIZE = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def prepare(source: Path, scratch: Path) -> Prepared:
    folder, pack = scratch / "folder", scratch / "pack"
    originals, files = copy_jpegs(source, folder, 4000)
    write_pack(folder, pack)
    description = (
        f"ShuffleNetV2 0.5× trains with SGD on the CPU, on crops of {SIZE}×{SIZE} from "
        f"{originals:,} JPEGs copied to {files:,} files. The figures include the model's work."
    )
    return Prepared({"folder": folder, "pack": pack}, description, {"files": files})


JOBS = (
    Job(
        name="training",
        title="Training end to end",
        source="imagenet",
        prepare=prepare,
        batch_size=64,
        sample_shape=(3, SIZE, SIZE),
        contenders=(
            Contender("pillow", "torch DataLoader with Pillow", f"{__name__}.torch_pillow"),
            Contender("stoker-folder", "Stoker in place", f"{__name__}.stoker_folder", rival=False),
            Contender(
                "stoker-pack", "Stoker from a pack", f"{__name__}.stoker_pack", "pack", rival=False
            ),
        ),
    ),
)
