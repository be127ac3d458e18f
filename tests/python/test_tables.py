"""Parquet and Arrow files, as Hugging Face's datasets and pyarrow write them."""

import datetime
import decimal
import json
import os
import shutil
import subprocess
import sys

import captioned
import datasets
import pyarrow as pa
import pytest
from captioned import plain
from pyarrow import feather, parquet
from tars import COMMAND, picture, stoker_pack

import stoker

MADE = captioned.samples()


@pytest.fixture(scope="module")
def hub():
    return captioned.hub_dataset(MADE)


@pytest.fixture
def table(hub, tmp_path):
    hub.remove_columns("mask").to_parquet(tmp_path / "train.parquet", 7)
    return tmp_path / "train.parquet"


def rows_of(path, **options):
    samples = stoker.Records(path, **options)
    return plain([{k: v for k, v in sample.items() if k != "__key__"} for sample in samples])


def copied_bytes(cache):
    return sum(path.stat().st_size for path in cache.rglob("*.cells"))


WRITERS = {
    "hub.parquet": (lambda hub, path: hub.to_parquet(path, 7), True),
    "saved": (lambda hub, path: hub.save_to_disk(path), True),
    "dictionary.parquet": (
        lambda hub, path: parquet.write_table(hub.data.table, path, compression=None),
        True,
    ),
    "pages.parquet": (
        lambda hub, path: parquet.write_table(
            hub.data.table,
            path,
            compression=None,
            use_dictionary=False,
            data_page_size=2000,
            write_batch_size=2,
            data_page_version="2.0",
        ),
        True,
    ),
    "file.arrow": (
        lambda hub, path: feather.write_feather(hub.data.table, path, "uncompressed", chunksize=5),
        True,
    ),
    "gzip.parquet": (
        lambda hub, path: parquet.write_table(hub.data.table, path, compression="gzip"),
        False,
    ),
    "lz4.feather": (lambda hub, path: feather.write_feather(hub.data.table, path), False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_rows_are_those_of_datasets_and_images_stay_in_place(hub, tmp_path, name):
    write, is_in_place = WRITERS[name]
    write(hub, tmp_path / name)
    assert rows_of(tmp_path / name, cache=tmp_path / "cache") == plain(list(hub))
    images = sum(len(row["jpg"]) + len(row["mask.png"]) for row in MADE.values())
    assert (copied_bytes(tmp_path / "cache") < images / 10) == is_in_place


def test_shards_takes_the_image_and_the_classes(hub, table, tmp_path):
    stoker_pack(table, tmp_path / "pack")
    for path in (table, tmp_path / "pack"):
        dataset = stoker.Shards(path)
        assert dataset.classes == stoker.Records(path).classes == captioned.CLASSES
        assert plain(list(dataset)) == plain([(row["image"], row["label"]) for row in hub])
        assert stoker.Shards(path, label_field="caption").classes == []
    assert rows_of(tmp_path / "pack") == rows_of(table)

    hub.rename_column("label", "Kind").to_parquet(table)
    with pytest.raises(stoker.DataError, match="several images: its fields are Kind, image, meta"):
        stoker.Shards(table)
    assert stoker.Shards(table, image_field="mask").targets == list(hub["label"])


def test_values_of_every_kind_and_nulls(tmp_path):
    image = {"bytes": picture(1), "path": None}
    columns = {
        "image": [image, None, None],
        "Pages": [[image, image], [], None],
        "when": [datetime.datetime(2020, 1, 2, 3, 4, 5), None, None],
        "day": [datetime.date(2020, 1, 2), None, None],
        "span": [datetime.timedelta(1, 2), None, None],
        "price": [decimal.Decimal("1.10"), None, None],
        "blob": [b"\x00\xff" * 500, b"", None],
        "a.b/c": ["\ufeff007", "long " * 2000, None],
        "nested": [{"box": [0.5, float("inf")], "raw": b"\x01"}, None, None],
        "big": [2**63 - 1, -1, None],
        "flag": [True, False, None],
    }
    hub = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    hub = hub.cast_column("Pages", datasets.List(datasets.Image()))
    hub.to_parquet(tmp_path / "a.parquet")
    stoker_pack(tmp_path / "a.parquet", tmp_path / "pack")
    assert rows_of(tmp_path / "a.parquet") == rows_of(tmp_path / "pack") == plain(list(hub))
    with pytest.raises(stoker.DataError, match=r"Sample 1 in .* has no image"):
        stoker.Shards(tmp_path / "a.parquet", label_field=None)


def test_img2datasets_table_has_its_images_as_bytes(tmp_path):
    kinds = pa.array(["12", "7"]).dictionary_encode()
    table = pa.table({"jpg": [picture(0), picture(1)], "kind": kinds})
    parquet.write_table(table, tmp_path / "0.parquet")
    assert stoker.Records(tmp_path)[1]["jpg"].size == (24, 20)
    assert stoker.Shards(tmp_path, label_field="kind").targets == ["12", "7"]


def test_images_that_a_table_only_names(tmp_path):
    (tmp_path / "a.jpg").write_bytes(picture(1))
    names = [str(tmp_path / "a.jpg"), "a.jpg", "http://127.0.0.1:9/a.jpg"]
    images = pa.array([{"bytes": None, "path": name} for name in names], datasets.Image()())
    feather.write_feather(pa.table({"image": images}), tmp_path / "a.arrow")
    dataset = stoker.Records(tmp_path / "a.arrow", cache=tmp_path.parent / f"{tmp_path.name}-cache")
    assert dataset[0]["image"].size == dataset[1]["image"].size == (24, 20)
    (tmp_path / "a.jpg").write_bytes(picture(1, size=(9, 9)))
    assert dataset[0]["image"].size == (9, 9)
    with pytest.raises(stoker.DataError, match=r'"image" of row 2 in .* only a link'):
        dataset[2]


def test_a_folder_never_mixes_splits_or_takes_the_results_of_map(hub, tmp_path):
    hub.save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"label": 0})
    assert list((tmp_path / "saved").glob("cache-*.arrow"))
    assert len(stoker.Records(tmp_path / "saved")) == len(hub)

    (tmp_path / "repo/data").mkdir(parents=True)
    (tmp_path / "repo/banner.png").write_bytes(picture(1, "PNG"))
    for split in ("train", "test"):
        hub.to_parquet(tmp_path / f"repo/data/{split}-00000-of-00001.parquet")
    for kind in (stoker.Records, stoker.Shards):
        with pytest.raises(stoker.UsageError, match=r"splits test and train.*data/\*train\*\.parq"):
            kind(tmp_path / "repo/data")
        with pytest.raises(stoker.UsageError, match=r"shards in its subfolders.*repo/data"):
            kind(tmp_path / "repo")
    (tmp_path / "repo/banner.png").unlink()
    with pytest.raises(stoker.UsageError, match="shards in its subfolders"):
        stoker.Shards(tmp_path / "repo")
    assert len(stoker.Records(tmp_path / "repo/data/*train*.parquet")) == len(hub)


def test_tables_with_other_classes_are_not_joined(hub, table, tmp_path):
    other = hub.cast_column("label", datasets.ClassLabel(names=["a", "b", "c"]))
    other.to_parquet(tmp_path / "other.parquet")
    with pytest.raises(stoker.DataError, match=r'other.parquet has other classes in .* "label"'):
        stoker.Records([table, tmp_path / "other.parquet"])


def test_a_damaged_table_is_named_and_leaves_nothing(table, tmp_path):
    for content in (table.read_bytes()[:-100], b"version https://git-lfs.github.com/spec/v1", b""):
        table.write_bytes(content)
        with pytest.raises(stoker.DataError, match=f"^{table} is no sound Parquet or Arrow file"):
            stoker.Records(table, cache=tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("*.cells*"))


def test_a_changed_table_is_noticed_and_indexed_anew(hub, table, tmp_path):
    cache = tmp_path / "cache"
    stoker.Shards(table, cache=cache)
    dataset = stoker.Shards(table)
    os.chmod(table, 0o600)
    assert dataset[1][1] == 1
    hub.remove_columns("mask").select([2, 0]).to_parquet(table)
    with pytest.raises(OSError, match="has changed since it was opened"):
        dataset[1]
    assert stoker.Shards(table, cache=cache).targets == [2, 0]
    for path in cache.rglob("*.cells"):
        path.unlink()
    assert stoker.Records(table, cache=cache)[1]["caption"] == "a dog on a sofa"


def test_only_the_first_opening_needs_pyarrow_and_never_imports_it(table, tmp_path):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/pyarrow.py").write_text("raise ImportError('No module named pyarrow')")
    stoker.Records(table)
    new = shutil.copy(table, tmp_path / "new.parquet")
    script = "import stoker, sys; print(len(stoker.Records(sys.argv[1])[0]))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "hidden")}
    old, first = (
        subprocess.run(
            [sys.executable, "-c", script, path], env=environment, capture_output=True, text=True
        )
        for path in (table, new)
    )
    assert old.stdout == "5\n"
    assert f"Reading {new} needs pyarrow" in first.stderr
    assert "pip install pyarrow" in first.stderr


def test_verify_and_bench_take_tables(hub, table):
    def run(*arguments):
        return subprocess.run([COMMAND, *arguments], capture_output=True, text=True)

    report = json.loads(run("verify", table.parent, "--json").stdout)
    assert (report["kind"], report["sound"], report["classes"]) == ("tables", 24, 3)
    assert run("bench", table, "--seconds", "0.2").returncode == 0
    captioned.hub_dataset(MADE | {"000004": MADE["000004"] | {"mask.png": b"<html>"}}).to_parquet(
        table
    )
    result = run("verify", table)
    assert result.returncode == 1
    assert f'"mask" of row 4 in {table} is not an image' in result.stdout


def test_what_an_earlier_save_or_another_split_left_is_not_mixed_in(hub, tmp_path):
    hub.save_to_disk(tmp_path, num_shards=3)
    hub.select(range(4)).save_to_disk(tmp_path, num_shards=1)
    with pytest.raises(stoker.UsageError, match="several sets of files") as error:
        stoker.Records(tmp_path)
    patterns = str(error.value).split('"')[1::2]
    assert [len(stoker.Records(pattern)) for pattern in patterns] == [4, 24]


def test_an_images_mode_and_json_are_as_datasets_gives_them(tmp_path):
    features = {"image": datasets.Image(mode="L"), "notes": datasets.Json()}
    features["parts"] = {"all": datasets.List(datasets.Json())}
    row = {"image": {"bytes": picture(1), "path": None}, "notes": {"a": 1}, "parts": {"all": [[2]]}}
    made = datasets.Dataset.from_list([row], datasets.Features(features))
    made.to_parquet(tmp_path / "a.parquet")
    stoker_pack(tmp_path / "a.parquet", tmp_path / "pack")
    assert rows_of(tmp_path / "a.parquet") == rows_of(tmp_path / "pack") == plain(list(made))


def test_the_cache_may_be_deleted_under_a_dataset(table, tmp_path):
    expected = plain(list(stoker.Records(table)))
    dataset = stoker.Records(table, cache=tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    assert plain(list(stoker.DataLoader(dataset, None))) == expected


def test_a_null_label_is_called_one(tmp_path):
    parquet.write_table(
        pa.table({"jpg": [picture(1)] * 2, "t": ["a", None]}), tmp_path / "a.parquet"
    )
    with pytest.raises(stoker.DataError, match='has a null in "t"'):
        stoker.Shards(tmp_path / "a.parquet", label_field="t")
