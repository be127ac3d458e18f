"""JPEG photographs through RandomResizedCrop(224), a flip and normalization, to float32.

Each script also has `fixed_crops(data)` for benchmarks.pixels: every image's `fixed_box`, decoded
and resized as in its stream, as a uint8 array of SIZE×SIZE×3.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness.data import copy_jpegs, total_size, write_pack
from benchmarks.harness.job import Contender, Form, Job, Prepared
from benchmarks.harness.machine import usable_cores

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# FFCV's ImageNet recipe shrinks the long side to this, which leaves a 4:3 photograph the other.
LONG_SIDE, SHORT_SIDE = 500, 375


def fixed_box(height: int, width: int, scale: Any = None, ratio: Any = None) -> tuple[int, ...]:
    """Top, left, height and width of a square in the centre. FFCV passes the last two arguments."""
    side = 3 * min(height, width) // 4
    return round((height - side) / 2), round((width - side) / 2), side, side


def write_beton(folder: Path, path: Path, mode: str) -> None:
    from benchmarks.jobs.photos import ffcv_beton

    ffcv_beton.write(folder, path, mode)


def write_short_pack(folder: Path, pack: Path) -> None:
    write_pack(folder, pack, "--short-side", str(SHORT_SIDE))


def prepare(source: Path, scratch: Path, count: int) -> Prepared:
    folder, pack = scratch / "folder", scratch / "pack"
    originals, files = copy_jpegs(source, folder, count)
    pack_rate = files / write_pack(folder, pack)
    size = total_size(folder)
    ratio = total_size(pack) / size
    description = (
        f"{originals:,} JPEGs of about {size / files / 1e3:.0f} kB, copied to {files:,} files. "
        f"`stoker pack` packs {pack_rate:,.0f} a second, into {ratio:.2f}× their size."
    )
    figures = {"files": files, "bytes": size, "pack_ratio": ratio, "packed_per_second": pack_rate}
    return Prepared({"folder": folder, "pack": pack}, description, figures)


PILLOW = Contender("pillow", "torch DataLoader with Pillow", f"{__name__}.torch_pillow")
TORCHVISION = Contender(
    "torchvision-io", "torchvision.io with v2", f"{__name__}.torchvision_io", other_pixels=True
)
OPENCV = Contender(
    "albumentations",
    "OpenCV with albumentations",
    f"{__name__}.opencv_albumentations",
    needs="albumentations",
    other_pixels=True,
    # Otherwise importing it asks the network for a newer version.
    environment={"NO_ALBUMENTATIONS_UPDATE": "1"},
)
GRAIN = replace(
    OPENCV,
    name="grain",
    label="Grain with OpenCV",
    script=f"{__name__}.grain_opencv",
    needs="grain",
    # A trial ends abruptly, so the resource tracker always has something to remove.
    environment=OPENCV.environment | {"PYTHONWARNINGS": "ignore:resource_tracker"},
)
DALI = Contender(
    "dali", "DALI on the CPU", f"{__name__}.dali_cpu", needs="nvidia.dali", other_pixels=True
)
SPDL = Contender(
    "spdl", "SPDL with FFmpeg", f"{__name__}.spdl_ffmpeg", needs="spdl.io", other_pixels=True
)
FFCV_JPEG = Contender(
    "ffcv-jpeg",
    "FFCV from JPEGs",
    f"{__name__}.ffcv_beton",
    "jpeg-beton",
    # Numba allows no more threads than cores.
    workers=usable_cores(),
    needs="ffcv",
    other_pixels=True,
)
FFCV_RAW = replace(FFCV_JPEG, name="ffcv-raw", label="FFCV from raw pixels", data="raw-beton")
FOLDER = Contender("stoker-folder", "Stoker in place", f"{__name__}.stoker_folder", rival=False)
PACK = Contender(
    "stoker-pack", "Stoker from a pack", f"{__name__}.stoker_pack", "pack", rival=False
)
PACK_AVX2 = replace(
    PACK,
    name="stoker-pack-avx2",
    label="Stoker from a pack, STOKER_SIMD set",
    environment={"STOKER_SIMD": "avx2"},
    needs_flag="avx512bw",
)
SHORT = replace(
    PACK, name="stoker-short", label="Stoker from a shrunk pack", data="short", other_pixels=True
)

FORMS = {
    "jpeg-beton": Form("FFCV's file of JPEGs", partial(write_beton, mode="jpg")),
    "raw-beton": Form("FFCV's raw file", partial(write_beton, mode="raw")),
    "short": Form("the shrunk pack", write_short_pack),
}
RIVALS = (PILLOW, TORCHVISION, OPENCV, GRAIN, SPDL, DALI, FFCV_JPEG, FFCV_RAW)

IMAGENET = Job(
    name="imagenet",
    title="ImageNet",
    source="imagenet",
    prepare=partial(prepare, count=4000),
    batch_size=256,
    sample_shape=(3, SIZE, SIZE),
    contenders=(*RIVALS, FOLDER, PACK_AVX2, PACK),
    forms=FORMS,
)
LARGE = replace(
    IMAGENET,
    name="large",
    title="Large photographs",
    source="large",
    prepare=partial(prepare, count=1024),
    contenders=(PILLOW, DALI, FFCV_RAW, FOLDER, PACK, SHORT),
)
JOBS = (IMAGENET, LARGE)
