"""JPEG photographs through RandomResizedCrop(224), a flip and normalization, to float32."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness.data import copy_jpegs, total_size, write_pack
from benchmarks.harness.job import Contender, Job, Prepared, Target

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PACK_SIZE_TARGET = 1.4


def prepare(source: Path, scratch: Path, count: int) -> Prepared:
    folder, pack = scratch / "folder", scratch / "pack"
    originals, files = copy_jpegs(source, folder, count)
    pack_rate = files / write_pack(folder, pack)
    size = total_size(folder)
    ratio = total_size(pack) / size
    verdict = "met" if ratio <= PACK_SIZE_TARGET else "**missed**"
    description = (
        f"{originals:,} JPEGs of about {size / files / 1e3:.0f} kB, copied to {files:,} files. "
        f"`stoker pack` takes {pack_rate:,.0f} a second, and the pack is {ratio:.2f}× their size "
        f"(the target of at most {PACK_SIZE_TARGET}× is {verdict})."
    )
    figures = {"files": files, "bytes": size, "pack_ratio": ratio, "packed_per_second": pack_rate}
    return Prepared({"folder": folder, "pack": pack}, description, figures)


PILLOW = Contender("pillow", "torch DataLoader with Pillow", f"{__name__}.torch_pillow")
TORCHVISION = Contender("torchvision-io", "torchvision.io with v2", f"{__name__}.torchvision_io")
OPENCV = Contender(
    "albumentations",
    "OpenCV with albumentations",
    f"{__name__}.opencv_albumentations",
    needs="albumentations",
    # Otherwise importing it asks the network for a newer version.
    environment={"NO_ALBUMENTATIONS_UPDATE": "1"},
)
DALI = Contender("dali", "DALI on the CPU", f"{__name__}.dali_cpu", needs="nvidia.dali")
FOLDER = Contender("stoker-folder", "Stoker in place", f"{__name__}.stoker_folder", rival=False)
PACK = Contender(
    "stoker-pack", "Stoker from a pack", f"{__name__}.stoker_pack", "pack", rival=False
)
PACK_AVX2 = replace(
    PACK,
    name="stoker-pack-avx2",
    label="Stoker from a pack, STOKER_SIMD set",
    environment={"STOKER_SIMD": "avx2"},
    on="x86_64",
)

JOBS = (
    Job(
        name="imagenet",
        title="ImageNet",
        source="imagenet",
        prepare=partial(prepare, count=4000),
        batch_size=256,
        sample_shape=(3, SIZE, SIZE),
        contenders=(PILLOW, TORCHVISION, OPENCV, DALI, FOLDER, PACK_AVX2, PACK),
        targets=(
            Target(PACK.name, PILLOW.name, 18),
            Target(PACK.name, DALI.name, 11),
            Target(PACK_AVX2.name, PILLOW.name, 12),
            Target(FOLDER.name, PILLOW.name, 2.5),
            Target(FOLDER.name, DALI.name, 1.5),
        ),
    ),
    Job(
        name="large",
        title="Large photographs",
        source="large",
        prepare=partial(prepare, count=1024),
        batch_size=256,
        sample_shape=(3, SIZE, SIZE),
        contenders=(PILLOW, DALI, FOLDER, PACK),
        targets=(Target(PACK.name, PILLOW.name, 10),),
    ),
)
