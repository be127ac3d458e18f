"""Datasets in a real MinIO give the batches of their local copies, for few requests."""

import json
import pickle
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from batches import augment, flat, one_pass, rows, shuffled
from buckets import isolate
from proxy import Proxy, Reply, s3_error, unreliable
from tars import COMMAND, content_of, numbered, picture, stoker_pack, tars_of, write_tar

import stoker

FORMS = ("folder", "tars", "pack")


@pytest.fixture(scope="module")
def local(folder, pack, tmp_path_factory):
    tars = tars_of(stoker.ImageFolder(folder), tmp_path_factory.mktemp("tars"), 9)
    return {"folder": folder, "tars": tars, "pack": pack}


@pytest.fixture(scope="module")
def stored(minio, local):
    """The URL of each form, in a public bucket that no test changes."""
    shared = minio.make_bucket()
    shared.make_public()
    return {form: shared.upload(path, f"data/{form}") for form, path in local.items()}


def opened(form, path, **options):
    return (stoker.ImageFolder if form == "folder" else stoker.Shards)(path, augment(), **options)


def on_the_web(proxy, url):
    return url.replace("s3:/", proxy.url)


def kinds(requests):
    """A hedged request counts once."""
    return Counter(
        kind for kind, *_ in {(r.kind, r.path, r.headers.get("range")) for r in requests}
    )


def story(dataset, shuffle):
    """Two epochs on one rank; one on three; and one that goes from one rank to three."""
    alone = shuffled(dataset, 12, shuffle=shuffle)
    told = [one_pass(alone), one_pass(alone)]

    def on_three_ranks(state=None):
        ranks = [shuffled(dataset, 4, shuffle=shuffle, rank=n, world_size=3) for n in range(3)]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        return [flat(step) for step in zip(*map(one_pass, ranks), strict=True)]

    stopped = shuffled(dataset, 12, shuffle=shuffle)
    steps = stopped.with_info()
    begun = [rows(*next(steps)) for _ in range(2)]
    told += [on_three_ranks(), begun + on_three_ranks(json.loads(json.dumps(stopped.state_dict())))]
    assert told[0] == told[2] == told[3] != told[1]
    assert len(flat(told[0])) == 50
    return told


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_batches_are_equal_on_any_ranks_and_resumed(bucket, local, stored, form, shuffle):
    expected = story(opened("folder", local["folder"]), shuffle)
    assert story(opened(form, local[form]), shuffle) == expected
    assert story(opened(form, stored[form]), shuffle) == expected


@pytest.mark.parametrize("form", FORMS)
def test_batches_are_equal_through_delays_cuts_throttling_and_failures(proxy, local, stored, form):
    proxy.rule = unreliable
    assert story(opened(form, stored[form]), True) == story(opened(form, local[form]), True)
    replies = [request.reply for request in proxy.requests]
    assert None in replies
    assert {500, 503} < {reply.status for reply in replies if reply}
    assert any(reply.cut_at for reply in replies if reply)


def test_a_state_from_a_local_copy_resumes_in_the_bucket(bucket, local, stored):
    first = shuffled(opened("pack", local["pack"]))
    steps = first.with_info()
    next(steps)
    second = shuffled(opened("pack", stored["pack"]))
    second.load_state_dict(first.state_dict())
    assert one_pass(second) == [rows(*step) for step in steps]


def mirror(image):
    return np.asarray(image.resize((8, 8)))[:, ::-1].copy()


@pytest.mark.parametrize(("form", "start"), [*((f, "fork") for f in FORMS), ("tars", "spawn")])
def test_workers_read_the_bucket_too(bucket, local, stored, form, start):
    def two_epochs(path):
        dataset = opened(form, path)
        dataset.transform = mirror
        loader = shuffled(dataset, num_workers=1 + (start == "fork"), multiprocessing_context=start)
        batches = [one_pass(loader) for _ in range(1 + (start == "fork"))]
        return batches, loader.stats().requests

    batches, requests = two_epochs(stored[form])
    assert batches == two_epochs(local[form])[0]
    assert requests >= (50 if form == "folder" else 10)


@pytest.mark.parametrize("form", FORMS)
def test_a_pickled_dataset_gives_single_samples(bucket, local, stored, form):
    near, far = opened(form, local[form]), opened(form, stored[form])
    near.transform = far.transform = None
    image, label = pickle.loads(pickle.dumps(far))[49]
    assert (image.tobytes(), label) == (near[49][0].tobytes(), near[49][1])


def test_lists_may_mix_buckets_web_servers_and_disks(proxy, local, stored):
    near, far = stoker.ImageFolder(local["folder"]), stoker.ImageFolder(stored["folder"])
    paths, urls = ([path for path, _ in dataset.samples] for dataset in (near, far))
    assert urls[0] == f"{stored['folder']}/class0/0000.jpg"
    pages = [on_the_web(proxy, url) for url in urls]
    mixed = [places[n % 3] for n, places in enumerate(zip(paths, urls, pages, strict=True))]
    expected = one_pass(shuffled(stoker.ImageList(paths, near.targets, augment())))
    for listed in (urls, pages, mixed):
        dataset = pickle.loads(pickle.dumps(stoker.ImageList(listed, near.targets, augment())))
        proxy.take()
        assert one_pass(shuffled(dataset)) == expected
        assert set(kinds(proxy.take())) == {"GET"}


@pytest.mark.parametrize("pattern", ["{000..005}.tar", "*.tar", "00[0-5].ta?", "../t*/*.tar"])
def test_patterns_name_tars(bucket, local, stored, pattern):
    url = f"{stored['tars']}/{pattern}".replace("tars/../", "")
    assert one_pass(shuffled(opened("tars", url))) == one_pass(
        shuffled(opened("tars", local["tars"]))
    )


@pytest.mark.parametrize(
    ("form", "rest"), [("tars", "/{000..005}.tar"), ("pack", ""), ("pack", "/")]
)
def test_a_web_server_gives_tars_and_packs(proxy, local, stored, form, rest):
    dataset = opened(form, on_the_web(proxy, stored[form]) + rest)
    assert one_pass(shuffled(dataset)) == one_pass(shuffled(opened(form, local[form])))
    assert [request for request in proxy.requests if "authorization" in request.headers] == []


def test_a_pack_on_a_web_server_that_lacks_a_shard_is_refused_at_once(proxy, stored):
    proxy.rule = lambda r: Reply(404) if r.path.endswith("shard-000000.tar") else r.forward()
    with pytest.raises(stoker.DataError, match=r"pack/shard-000000.tar is missing"):
        stoker.Shards(on_the_web(proxy, stored["pack"]))


def test_what_needs_a_listing_is_refused_on_a_web_server(proxy, stored):
    with pytest.raises(stoker.UsageError, match=r"a web server has no listing.*ImageList"):
        stoker.ImageFolder(on_the_web(proxy, stored["folder"]))
    with pytest.raises(stoker.UsageError, match="a web server has no listing"):
        stoker.Shards(on_the_web(proxy, stored["tars"]) + "/*.tar")


def test_shards_need_no_right_to_list(bucket, local, monkeypatch):
    for number, tar in enumerate(sorted(local["tars"].iterdir())):
        bucket.upload(tar, f"shard-{number:06}.tar")
    bucket.upload(local["pack"], "pack")
    bucket.make_public(listable=False)
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
    expected = one_pass(shuffled(opened("tars", local["tars"])))
    for key in ("shard-{000000..000005}.tar", "pack"):
        assert one_pass(shuffled(opened("tars", bucket.url(key)))) == expected


def test_odd_keys_are_listed_and_read(bucket, tmp_path):
    names = [
        "a b",
        "a+b",
        "100%",
        "%41",
        "k=v&x",
        "q?#",
        "<'\">",
        "한글 é",
        "tab\t",
        "~*[x]",
        "{a,b}",
    ]
    for number, name in enumerate(names):
        (tmp_path / "odd" / name).mkdir(parents=True)
        (tmp_path / "odd" / name / f"{name}.jpg").write_bytes(picture(number))
    near = opened("folder", tmp_path / "odd")
    url = bucket.upload(tmp_path / "odd", "my data=1+2")
    for marker in ("my data=1+2/", "my data=1+2/a b/"):
        bucket.put(marker, b"")
    far = opened("folder", url + "/")
    assert far.classes == near.classes == sorted(names)
    assert one_pass(shuffled(far)) == one_pass(shuffled(near))


def test_an_empty_object_is_a_bad_image_as_an_empty_file_is(bucket):
    bucket.put("data/a/0.jpg", b"")
    with pytest.raises(stoker.DataError, match=r"data/a/0.jpg is empty"):
        stoker.ImageFolder(bucket.url("data"))[0]
    with pytest.raises(stoker.DataError, match=r"empty.tar is empty"):
        stoker.Shards(bucket.put("empty.tar", b""))


def test_pages_are_followed_and_kept_indexes_cost_no_request_for_each_tar(
    bucket, proxy, monkeypatch, tmp_path
):
    def in_small_pages(request):
        request.path = request.path.replace("max-keys=1000", "max-keys=50")
        return request.forward()

    content = write_tar(tmp_path / "one.tar", numbered([1])).read_bytes()
    (tmp_path / "many").mkdir()
    for number in range(110):
        (tmp_path / "many" / f"{number:04}.tar").write_bytes(content[:4096])
    url = bucket.upload(tmp_path / "many", "many")
    # A signature would not survive the rule.
    bucket.make_public()
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
    proxy.rule = in_small_pages
    assert len(stoker.Shards(url)) == 110
    assert sum("continuation-token" in path for path in {r.path for r in proxy.requests}) == 2
    for path in (url, url + "/{0000..0109}.tar", [f"{url}/{n:04}.tar" for n in range(110)]):
        proxy.take()
        assert len(stoker.Shards(path)) == 110
        sent = kinds(proxy.take())
        assert sent["GET"] == 0
        assert sent["LIST"] <= 4
        assert sent["HEAD"] <= 16


@pytest.mark.parametrize("form", FORMS)
def test_an_epoch_takes_a_request_for_each_sample_and_stats_counts_them(proxy, stored, form):
    dataset = opened(form, stored[form])
    proxy.take()
    # Nothing is read ahead for the next epoch of such a sampler.
    loader = stoker.DataLoader(dataset, 1, sampler=iter(range(50)), output="numpy", seed=0)
    assert len(list(loader)) == 50
    stats, requests = loader.stats(), proxy.take()
    assert stats.requests - stats.hedged_requests <= len(requests) <= stats.requests
    sent = kinds(requests)
    assert sent["GET"] == 50
    assert sent["HEAD"] + sent["LIST"] <= (0 if form == "folder" else 4)
    assert stats.throttled_requests == stats.failed_requests == 0


def test_blocks_save_requests_and_connections_are_reused(proxy, stored):
    dataset = opened("pack", stored["pack"])
    loader = shuffled(dataset, 2, shuffle="blocks", block_size=16)
    one_pass(loader)
    assert 0 < loader.stats().requests < 25
    proxy.take()
    for index in range(30):
        dataset[index]
    assert len({request.client_port for request in proxy.requests}) < 15


@pytest.mark.parametrize("form", FORMS)
def test_a_warm_cache_fetches_no_sample(proxy, local, stored, form, tmp_path):
    near = shuffled(opened(form, local[form]))
    expected = [one_pass(near), one_pass(near)]
    assert one_pass(shuffled(opened(form, stored[form], cache=tmp_path / "cache"))) == expected[0]
    again = shuffled(opened(form, stored[form], cache=tmp_path / "cache"))
    proxy.take()
    assert one_pass(again) == expected[0]
    first = kinds(proxy.take())
    assert one_pass(again) == expected[1]
    assert first["GET"] == kinds(proxy.take())["GET"] == 0
    assert first["HEAD"] < 15
    assert again.dataset.cache_info().misses == 0


def test_a_cache_notices_an_object_that_was_replaced_by_one_of_its_size(bucket, tmp_path):
    urls = [bucket.put(f"data/a/{n}.bmp", picture(n, "BMP")) for n in range(6)]
    makers = (
        lambda: stoker.ImageFolder(bucket.url("data"), cache=tmp_path / "cache"),
        lambda: stoker.ImageList(urls, [0] * 6, cache=tmp_path / "cache"),
    )
    for seed, make in enumerate(makers, 10):
        before = [image.tobytes() for image, _ in make()]
        assert [image.tobytes() for image, _ in make()] == before
        bucket.put("data/a/5.bmp", picture(seed, "BMP"))
        after = [image.tobytes() for image, _ in make()]
        assert [a == b for a, b in zip(before, after, strict=True)] == [True] * 5 + [False]


def command(*arguments, status=0):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("form", FORMS)
def test_the_commands_read_the_bucket(bucket, local, stored, form, tmp_path):
    stoker_pack(stored[form], tmp_path / "far")
    stoker_pack(local[form], tmp_path / "near")
    assert content_of(tmp_path / "far") == content_of(tmp_path / "near")
    assert "50 images" in command("verify", stored[form])
    report = json.loads(command("bench", stored[form], "--json", "--seconds", 0.2, "--size", 16))
    assert (report["kind"], report["file_system"]) == (form, "s3")
    assert report["storage"]["samples_per_second"] > 0
    assert "page cache. That has room" not in str(report["notes"])


def test_the_commands_read_a_pack_on_a_web_server(proxy, stored):
    url = on_the_web(proxy, stored["pack"])
    assert "50 images" in command("verify", url)
    assert '"kind": "pack"' in command("bench", url, "--json", "--seconds", 0.2, "--size", 16)


def test_verify_names_a_bad_object(bucket):
    bucket.put("data/a/good.jpg", picture(0))
    bad = bucket.put("data/a/bad.jpg", b"<!DOCTYPE html>")
    assert f"{bad} is not an image" in command("verify", bucket.url("data"), status=1)


def test_nothing_is_written_to_a_url(proxy, bucket, folder):
    assert "only reads from URLs" in command("pack", folder, bucket.url("pack"), status=2)
    with pytest.raises(stoker.UsageError, match="must be a folder on a local disk"):
        stoker.ImageFolder(folder, cache=bucket.url("cache"))
    assert proxy.requests == []


def test_other_schemes_and_pathlib_get_a_hint(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path, {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"})
    with pytest.raises(stoker.UsageError, match=r"not gs://.*AWS_ENDPOINT_URL"):
        stoker.Shards("gs://bucket/tars")
    with pytest.raises(stoker.UsageError, match="Pass a URL as a string"):
        stoker.ImageFolder(Path("s3://bucket/train"))


class TestTheLimit:
    """A web server without MinIO behind it, so that only the rule takes time."""

    @pytest.fixture
    def limit_under(self, monkeypatch, tmp_path):
        isolate(monkeypatch, tmp_path, {})
        reply = Reply(200, picture(0) + bytes(20_000))

        def limit_under(wait, samples):
            with Proxy() as server:
                server.rule = lambda request: wait(request) or reply
                urls = [f"{server.url}/{number}.jpg" for number in range(samples)]
                dataset = stoker.ImageList(urls, [0] * samples, augment(8))
                loader = stoker.DataLoader(dataset, 4, sampler=iter(range(samples)), output="numpy")
                for _ in loader:
                    pass
                return loader.stats()

        return limit_under

    def test_latency(self, limit_under):
        stats = limit_under(lambda request: time.sleep(0.3), 160)
        assert stats.limit == "storage_latency", stats
        assert " on http" in stats.cause

    def test_bandwidth(self, limit_under):
        link = threading.Lock()

        def queue(request):
            with link:
                time.sleep(0.02)

        stats = limit_under(queue, 120)
        assert stats.limit == "storage_bandwidth", stats

    def test_throttling(self, limit_under):
        seen = set()

        def refuse_at_first(request):
            if request.path not in seen:
                seen.add(request.path)
                return s3_error(503, "SlowDown")

        stats = limit_under(refuse_at_first, 120)
        assert stats.limit == "storage_throttling", stats
        assert stats.throttled_requests + stats.hedged_requests >= 120 >= stats.throttled_requests
        assert stats.requests >= 240
        assert "slow down" in stats.cause
        assert 'shuffle="blocks"' in stats.advice
