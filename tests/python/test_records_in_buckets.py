"""Samples of many fields give the same batches from a real MinIO as from a disk, in every form."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import captioned
import drawn
import pyarrow as pa
import pytest
import torch
from batches import augment
from captioned import augmented, plain
from proxy import unreliable
from pyarrow import parquet
from tars import COMMAND, stoker_pack

import stoker

MADE = captioned.samples()
FORMS = ("folder", "tars", "pack", "parquet", "arrow", "snappy")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return captioned.write_forms(tmp_path_factory.mktemp("forms"), MADE)


@pytest.fixture(scope="module")
def stored(minio, local):
    shared = minio.make_bucket()
    shared.make_public()
    return {form: shared.upload(path, f"data/{form}") for form, path in local.items()}


def records(path, **options):
    return stoker.Records(path, augmented, **options)


def captions(path, **options):
    image, caption = (captioned.field(path, name) for name in ("jpg", "txt"))
    return stoker.Shards(path, augment(), image_field=image, label_field=caption, **options)


def joined(batches):
    parts = zip(*batches, strict=True)
    return [torch.cat(p) if torch.is_tensor(p[0]) else list(itertools.chain(*p)) for p in parts]


def story(dataset, **options):
    """An epoch on one rank, which three ranks repeat, also when they take over after a step."""

    def loaders(ranks):
        given = {"shuffle": True, "seed": 3, "world_size": ranks} | options
        return [stoker.DataLoader(dataset, 6 // ranks, rank=n, **given) for n in range(ranks)]

    def steps(ranks):
        return plain([joined(step) for step in zip(*ranks, strict=True)])

    whole = steps(loaders(1))
    assert len(whole) == 4
    assert steps(loaders(3)) == whole
    (stopped,), resumed = loaders(1), loaders(3)
    next(iter(stopped))
    for loader in resumed:
        loader.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert steps(resumed) == whole[1:]
    return whole


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dataset", [records, captions])
def test_every_form_gives_the_local_folders_batches(bucket, local, stored, form, dataset):
    for shuffle in (True, "blocks"):
        expected = story(dataset(local["folder"]), shuffle=shuffle)
        assert story(dataset(local[form]), shuffle=shuffle) == expected
        assert story(dataset(stored[form]), shuffle=shuffle) == expected


@pytest.mark.parametrize("form", ["folder", "tars", "pack", "parquet"])
def test_also_through_delays_cuts_throttling_and_failures(proxy, local, stored, form):
    proxy.rule = unreliable
    assert story(records(stored[form])) == story(records(local["folder"]))
    assert {500, 503} < {request.reply.status for request in proxy.requests if request.reply}


def epoch(dataset, **options):
    return plain(list(stoker.DataLoader(dataset, 6, shuffle=True, seed=3, **options)))


@pytest.mark.parametrize("form", ["tars", "pack", "parquet"])
def test_workers_get_the_same(bucket, local, stored, form):
    assert epoch(records(stored[form]), num_workers=2) == epoch(records(local["folder"]))


def test_a_table_on_a_web_server(proxy, local, stored):
    pattern = (
        stored["parquet"].replace("s3:/", proxy.url) + "/train-{00000..00001}-of-00002.parquet"
    )
    assert epoch(records(pattern)) == epoch(records(local["folder"]))


def fetched(proxy):
    """Where reads began. Hedging and the next epoch's first batch repeat some."""
    reads = [request for request in proxy.take() if request.kind == "GET"]
    return {(read.path, read.headers.get("range", "").partition("-")[0]) for read in reads}


@pytest.mark.parametrize("form", ["tars", "pack"])
def test_all_fields_of_a_sample_cost_one_request(proxy, stored, form):
    dataset = records(stored[form])
    proxy.take()
    epoch(dataset)
    assert 0 < len(fetched(proxy)) <= len(MADE)


@pytest.mark.parametrize("form", ["folder", "tars", "pack", "parquet"])
@pytest.mark.parametrize("dataset", [records, captions])
def test_a_warm_cache_fetches_no_samples(proxy, stored, tmp_path, form, dataset):
    cold = epoch(dataset(stored[form], cache=tmp_path))
    assert fetched(proxy)
    again = dataset(stored[form], cache=tmp_path)
    proxy.take()
    assert epoch(again) == cold
    assert fetched(proxy) == set()


@pytest.mark.parametrize("form", ["folder", "tars", "parquet"])
def test_the_commands_read_fields_from_a_bucket(bucket, local, stored, tmp_path, form):
    for name, path in (("near", local[form]), ("far", stored[form])):
        stoker_pack(path, tmp_path / name)
    near, far = ((tmp_path / name / "manifest.json").read_text() for name in ("near", "far"))
    assert near == far
    report = json.loads(subprocess.check_output([COMMAND, "verify", stored[form], "--json"]))
    assert (report["ok"], report["sound"]) == (True, len(MADE))


def test_the_example_learns_from_a_bucket_and_then_from_its_cache(bucket, tmp_path):
    url = bucket.upload(drawn.captioned_tars(tmp_path / "tars", 2, 96), "tars")
    script = Path(drawn.__file__).with_name("captions_from_a_bucket.py")
    command = [sys.executable, script, url, "--cache", tmp_path / "cache", "--epochs", "5"]
    output = subprocess.check_output(command, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    first, *_, last = re.findall(r"([\d.]+) of the images find their caption, (\d+) req", output)
    assert float(first[0]) < 0.9 < float(last[0])
    assert int(first[1]) > 10 > int(last[1])


def test_a_cache_notices_new_captions_in_a_folder(bucket, local, tmp_path):
    url = bucket.upload(local["folder"], "flat")
    loader = stoker.DataLoader(captions(url, cache=tmp_path), 24)
    assert len({caption for _ in range(2) for _, batch in loader for caption in batch}) == 8
    for key in MADE:
        bucket.put(f"flat/{key}.txt", b"new")
    *_, (_, last) = (batch for _ in range(2) for batch in loader)
    assert set(last) == {"new"}


def test_a_table_in_a_bucket_names_images_beside_it_and_no_local_file(bucket, local, tmp_path):
    image = local["folder"] / "000000.jpg"
    bucket.upload(image, "hub/images/a.jpg")
    cells = [{"bytes": None, "path": path} for path in ("images/a.jpg", str(image))]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    parquet.write_table(pa.table({"image": pa.array(cells, kind)}), tmp_path / "a.parquet")
    dataset = stoker.Records(bucket.upload(tmp_path / "a.parquet", "hub/a.parquet"))
    assert plain(dataset[0]["image"]) == plain(stoker.Records(local["folder"])[0]["jpg"])
    with pytest.raises(stoker.DataError, match="only a link"):
        dataset[1]
