"""The data and the contenders."""

from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.harness.data import copy_jpegs, labelled_files
from benchmarks.harness.job import Contender, Job, Prepared
from benchmarks.harness.trial import in_new_process
from benchmarks.jobs.photos import SIZE
from benchmarks.own_code.loaders import LOADER, RECIPE
from benchmarks.own_code.recipes import MASK_SIZE, mask_of

LOADERS = {
    "torch": "torch",
    "fed": "`--feed`",
    "stoker": "`stoker.DataLoader`",
    "cached": "with a warm cache",
}


def write_masks(folder: Path) -> None:
    """A few regions for each image, in a PNG with a palette."""
    masks: dict[str, bytes] = {}
    for path, _ in labelled_files(folder):
        name, mask = Path(path).name, Path(mask_of(path))
        if name not in masks:
            with Image.open(path) as image:
                regions = image.convert("RGB").resize((6, 6)).resize(image.size)
            regions.quantize(21).save(mask, bits=8)
            masks[name] = mask.read_bytes()
        mask.write_bytes(masks[name])


def write_arrow(folder: Path, arrow: Path) -> None:
    import datasets

    paths, labels = zip(*labelled_files(folder), strict=True)
    images = [{"bytes": Path(path).read_bytes(), "path": None} for path in paths]
    table = datasets.Dataset.from_dict({"image": images, "label": labels})
    table.cast_column("image", datasets.Image()).save_to_disk(str(arrow))


def prepare(source: Path, scratch: Path, recipe: str, count: int) -> Prepared:
    folder = scratch / "folder"
    originals, files = copy_jpegs(source, folder, count)
    # The cache would keep equal files only once. Decoders ignore what follows a JPEG's end.
    for path, label in labelled_files(folder):
        with open(path, "ab") as file:
            file.write(f"copy {label}".encode())
    if recipe == "image_and_mask":
        write_masks(folder)
    if recipe == "hugging_face":
        in_new_process(write_arrow, folder, scratch / "arrow")
        folder = scratch / "arrow"
    description = f"{originals:,} JPEGs copied to {files:,} files."
    return Prepared({"folder": folder}, description, {"files": files})


def contender(recipe: str, loader: str, needs: str = "torch") -> Contender:
    # Without the last variable, importing albumentations asks the network for a newer version.
    variables = {RECIPE: recipe, LOADER: loader, "NO_ALBUMENTATIONS_UPDATE": "1"}
    script = f"{__package__}.loaders"
    return Contender(loader, LOADERS[loader], script, needs=needs, environment=variables)


def job(
    recipe: str, title: str, needs: str = "torch", source: str = "imagenet", side: int = SIZE
) -> Job:
    return Job(
        name=recipe,
        title=title,
        source=source,
        prepare=partial(prepare, recipe=recipe, count=4000 if source == "imagenet" else 1024),
        batch_size=64 if side == SIZE else 16,
        sample_shape=(3, side, side),
        contenders=tuple(contender(recipe, loader, needs) for loader in LOADERS),
        # Erasing fills with noise.
        largest_value=7 if needs == "timm" else 3,
    )


JOBS = [
    job("image_folder", "torchvision's `ImageFolder`: crop, flip, normalize"),
    job("own_class", "The same in an own `Dataset`"),
    job("upright_v2", "`BytesIO`, `exif_transpose`, v2's resize and crop"),
    job("timm_rand_augment", "timm with RandAugment and erasing", "timm"),
    job("two_views", "Two views with jitter and blur"),
    job("ten_views", "DINO's ten views"),
    job("image_and_mask", "Image and mask", side=MASK_SIZE),
    job("hugging_face", "Hugging Face `with_transform`", "datasets"),
    job("opencv", "`cv2.imread` and albumentations", "albumentations"),
    job(
        "folder_and_lambda",
        "albumentations in a lambda, large photographs",
        "albumentations",
        "large",
    ),
]
