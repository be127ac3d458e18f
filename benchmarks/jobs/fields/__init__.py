"""The main job on data with more fields: tars with captions, and Hugging Face's Parquet files."""

import json
import random
import tarfile
from functools import partial
from pathlib import Path

from benchmarks.harness.data import add_sample, copy_jpegs, labelled_files, write_pack
from benchmarks.harness.job import Contender, Form, Job, Prepared
from benchmarks.jobs.photos import SIZE

FILES, SHARD_SAMPLES = 4000, 512


def shuffled_shards(folder: Path) -> list[list[tuple[str, int]]]:
    files = labelled_files(folder)
    random.Random(0).shuffle(files)
    return [files[first : first + SHARD_SAMPLES] for first in range(0, len(files), SHARD_SAMPLES)]


def write_tars(folder: Path, tars: Path) -> None:
    """As img2dataset writes them."""
    tars.mkdir()
    for shard, files in enumerate(shuffled_shards(folder)):
        with tarfile.open(tars / f"{shard:05}.tar", "w") as tar:
            for number, (path, label) in enumerate(files):
                key = f"{shard:05}{number:04}"
                caption = (
                    f"Photograph {key} from album {label}, taken on a walk in the early morning"
                )
                notes = json.dumps({"caption": caption, "key": key, "status": "success"}, indent=4)
                fields = {"jpg": Path(path).read_bytes(), "json": notes.encode()}
                add_sample(tar, key, fields | {"txt": caption.encode()})


def write_captioned_pack(folder: Path, pack: Path) -> None:
    tars = pack.with_name("tars")
    if not tars.exists():
        write_tars(folder, tars)
    write_pack(tars, pack)


def write_parquet(folder: Path, tables: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    tables.mkdir()
    names = sorted(path.name for path in folder.iterdir())
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    for shard, files in enumerate(shuffled_shards(folder)):
        images = [{"bytes": Path(path).read_bytes(), "path": None} for path, _ in files]
        columns = {"image": images, "label": [label for _, label in files]}
        table = datasets.Dataset.from_dict(columns, features)
        table.to_parquet(tables / f"train-{shard:05}.parquet")


def prepare(source: Path, scratch: Path, what: str) -> Prepared:
    originals, files = copy_jpegs(source, scratch / "folder", FILES)
    description = f"{originals:,} JPEGs, copied to {files:,} samples {what}."
    return Prepared({"folder": scratch / "folder"}, description, {"files": files})


def ours(name: str, label: str, script: str, data: str) -> Contender:
    return Contender(name, label, f"{__name__}.{script}", data, rival=False)


CAPTIONS = Job(
    name="captions",
    title="Images with captions",
    source="imagenet",
    prepare=partial(prepare, what="with a caption and JSON, in tars as img2dataset writes them"),
    batch_size=256,
    sample_shape=(3, SIZE, SIZE),
    contenders=(
        Contender(
            "webdataset", "webdataset", f"{__name__}.webdataset_tars", "tars", needs="webdataset"
        ),
        ours("records-tars", "Records on the tars", "stoker_records", "tars"),
        ours("records-pack", "Records on a pack", "stoker_records", "pack"),
        ours("shards-tars", "Shards on the tars", "stoker_shards", "tars"),
        ours("shards-pack", "Shards on a pack", "stoker_shards", "pack"),
    ),
    forms={"tars": Form("the tars", write_tars), "pack": Form("the pack", write_captioned_pack)},
)
PARQUET = Job(
    name="parquet",
    title="Parquet",
    source="imagenet",
    prepare=partial(prepare, what="with a class, in Parquet files that `datasets` wrote"),
    batch_size=256,
    sample_shape=(3, SIZE, SIZE),
    contenders=(
        Contender(
            "datasets",
            "datasets with torch's loader",
            f"{__name__}.hub_datasets",
            "parquet",
            needs="datasets",
            environment={"HF_HUB_OFFLINE": "1"},
        ),
        ours("records-parquet", "Records in place", "stoker_records", "parquet"),
        ours("shards-parquet", "Shards in place", "stoker_shards", "parquet"),
    ),
    forms={"parquet": Form("the Parquet files", write_parquet)},
)
JOBS = (CAPTIONS, PARQUET)
