"""One set of images with captions, masks and boxes, in each form in which teams keep such data."""

import io
import json

import numpy as np
from PIL import Image
from tars import picture, stoker_pack, write_tar

CAPTIONS = [
    "a dog on a sofa",
    "猫が窓辺で寝ている",
    "كلب يركض في الحديقة",
    "собака,\r\n«кошка» ",
    "1984",
    "",
    "👩‍🔬 in a lab\n",
    "कुत्ता\x00",
]
COLUMNS = {"jpg": "image", "txt": "caption", "mask.png": "mask", "json": "meta", "cls": "label"}
CLASSES = ["cat", "dog", "émeu"]


def mask(number, size):
    """A palette image whose indices are not the brightness of its colours."""
    indices = np.random.default_rng(number).integers(0, 21, size[::-1], np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(bytes((37 * n) % 256 for n in range(768)))
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def samples(count=24):
    """Each sample's members by their fields, under its key."""
    made = {}
    for n in range(count):
        size = (40 + n % 5, 33 + n % 3)
        options = {"progressive": n % 6 == 1, "subsampling": n % 3}
        meta = {"caption": CAPTIONS[n % 8], "score": n / 4, "boxes": [[1, 2, 3, n]] * (n % 3)}
        made[f"{n:06}"] = {
            "cls": b"%d" % (n % 3),
            "jpg": picture(n, size=size, **options),
            "json": json.dumps(meta, indent=4).encode(),
            "mask.png": mask(n, size),
            "txt": CAPTIONS[n % 8].encode(),
        }
    return made


def members_of(chosen):
    return {f"{key}.{name}": data for key, fields in chosen for name, data in fields.items()}


def write_folder(root, made):
    root.mkdir(parents=True)
    for name, data in members_of(made.items()).items():
        (root / name).write_bytes(data)
    return root


def write_tars(root, made, samples_in_each=10):
    items = list(made.items())
    for first in range(0, len(items), samples_in_each):
        write_tar(root / f"{first:05}.tar", members_of(items[first : first + samples_in_each]))
    return root


def hub_dataset(made):
    import datasets

    rows = list(made.values())
    columns = {
        "label": [int(row["cls"]) for row in rows],
        "image": [{"bytes": row["jpg"], "path": None} for row in rows],
        "meta": [json.loads(row["json"]) for row in rows],
        "mask": [{"bytes": row["mask.png"], "path": "m.png"} for row in rows],
        "caption": [row["txt"].decode() for row in rows],
    }
    dataset = datasets.Dataset.from_dict(columns)
    dataset = dataset.cast_column("image", datasets.Image()).cast_column("mask", datasets.Image())
    return dataset.cast_column("label", datasets.ClassLabel(names=CLASSES))


def write_forms(root, made):
    """The paths by their form. In the last three, fields have the names in COLUMNS."""
    from pyarrow import parquet

    hub = hub_dataset(made)
    (root / "parquet").mkdir(parents=True)
    for part in range(2):
        hub.shard(2, part).to_parquet(root / f"parquet/train-{part:05}-of-00002.parquet", 5)
    hub.save_to_disk(root / "arrow", num_shards=2)
    (root / "snappy").mkdir()
    parquet.write_table(hub.data.table, root / "snappy/data.parquet", row_group_size=7)
    stoker_pack(write_tars(root / "tars", made), root / "pack", "--shard-samples", 7)
    write_folder(root / "folder", made)
    return {form: root / form for form in ("folder", "tars", "pack", "parquet", "arrow", "snappy")}


def field(path, name):
    """What the data at `path` calls the field."""
    return COLUMNS[name] if str(path).endswith(("parquet", "arrow", "snappy")) else name


def augmented(sample):
    """Crops and flips an image with its mask, as a script for segmentation does."""
    import torch
    from torchvision.transforms import RandomResizedCrop, functional

    image, mask, caption, label = (
        sample.get(name, sample.get(COLUMNS[name])) for name in ("jpg", "mask.png", "txt", "cls")
    )
    box = RandomResizedCrop.get_params(image, (0.3, 1), (0.75, 1.33))
    image = functional.resized_crop(image.convert("RGB"), *box, (16, 16))
    mask = functional.resized_crop(mask, *box, (16, 16), functional.InterpolationMode.NEAREST)
    if torch.rand(()) < 0.5:
        image, mask = functional.hflip(image), functional.hflip(mask)
    return functional.to_tensor(image), functional.pil_to_tensor(mask), caption, label


def plain(value):
    """A sample or a batch as values that compare with ==."""
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes(), value.getpalette()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        return str(value.dtype).removeprefix("torch."), value.shape, np.asarray(value).tobytes()
    return value
