"""What goes wrong between Stoker and a bucket or a web server, and what the user is told."""

import _thread
import contextlib
import datetime
import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from batches import augment, one_pass, shuffled
from buckets import KEY_ID, REGION, SECRET, isolate, unused_port
from PIL import Image
from proxy import Proxy, Reply, make_certificate, s3_error
from tars import COMMAND, numbered, picture, write_tar

import stoker

JPEG = picture(0)


def size_at(url):
    """Reads one image."""
    return stoker.ImageList([url], [0])[0][0].size


@pytest.fixture
def web(monkeypatch, tmp_path):
    """A server with nothing behind it. It is the endpoint too, and gives JPEG for any path."""
    with Proxy() as server:
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        isolate(monkeypatch, tmp_path, {"AWS_ENDPOINT_URL": server.url, **keys})
        server.rule = lambda request: Reply(200, JPEG)
        yield server


@pytest.fixture
def image(bucket):
    return bucket.put("data/a/0.jpg", JPEG)


@pytest.fixture
def no_keys(bucket, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)


# Messages


@pytest.mark.parametrize("make", [stoker.ImageFolder, stoker.Shards, size_at])
@pytest.mark.parametrize(
    ("variable", "value", "kind", "message"),
    [
        ("AWS_ACCESS_KEY_ID", "OTHERKEYID", PermissionError, "does not know the access key from"),
        ("AWS_SECRET_ACCESS_KEY", "other-secret", PermissionError, "the secret key does not fit"),
        ("AWS_SESSION_TOKEN", "other-token", PermissionError, "session token .* is invalid"),
        ("AWS_NO_SIGN_REQUEST", "yes", PermissionError, "denied to a request without credentials"),
        ("AWS_SECRET_ACCESS_KEY", "", stoker.UsageError, "has no secret key beside it"),
        ("AWS_SESSION_TOKEN", "other\nline", stoker.UsageError, "a character that no key has"),
        ("AWS_PROFILE", "x1", stoker.UsageError, 'profile "x1" is in neither .*aws-config'),
        ("AWS_REGION", "eu/west", stoker.UsageError, '"eu/west" is no region'),
        ("AWS_ENDPOINT_URL", "http://me:other@127.0.0.1", stoker.UsageError, "endpoint must look"),
    ],
)
def test_a_wrong_setting_is_named(image, monkeypatch, make, variable, value, kind, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(kind, match=message) as caught:
        make(image.removesuffix("/a/0.jpg"))
    assert not re.search(f"other|{KEY_ID}|{re.escape(SECRET)}", str(caught.value), re.IGNORECASE)


@pytest.mark.parametrize("make", [stoker.ImageFolder, stoker.Shards, size_at])
def test_a_wrong_bucket_and_a_wrong_key_are_told_apart(bucket, image, make):
    with pytest.raises(FileNotFoundError, match=r'127.0.0.1:\d+ has no bucket "nobodys"'):
        make("s3://nobodys/data")
    with pytest.raises(FileNotFoundError, match=f'the bucket "{bucket.name}" has no (such )?key'):
        make(bucket.url("dat"))


def test_mended_keys_work_in_the_same_process(image, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError):
        size_at(image)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert size_at(image) == (24, 20)


def test_the_region_that_the_server_names_is_adopted(bucket, proxy, monkeypatch, tmp_path):
    url = bucket.upload(write_tar(tmp_path / "a.tar", numbered(range(5))), "a.tar")
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    assert len(list(stoker.Shards(url))) == 5
    regions = [request.headers["authorization"].split("/")[2] for request in proxy.requests]
    assert regions[0] == "us-west-2"
    assert set(regions[4:]) == {REGION}


def test_a_region_that_the_endpoint_does_not_serve_is_named(web):
    moved = s3_error(301, "PermanentRedirect")
    moved.headers["x-amz-bucket-region"] = "ap-south-1"
    web.rule = lambda request: moved
    with pytest.raises(OSError, match=r'bucket "far" under the region ap-south-1. Set AWS_REGION'):
        size_at("s3://far/a.jpg")


def test_an_endpoint_that_never_answered_is_given_up_though_retries_would_last(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused_port()}")
    monkeypatch.setenv("STOKER_RETRY_SECONDS", "3600")
    with pytest.raises(OSError, match=r"no connection to .*Check the endpoint \(AWS_ENDPOINT_URL"):
        stoker.ImageFolder("s3://some/train")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            s3_error(503, "SlowDown"),
            r"status 503 \(SlowDown\), \d+ times in a row.*limits requests",
        ),
        (Reply(502), r"status 502, \d+ times in a row"),
        (Reply(200, JPEG, cut_at=10), r"broke off \(.*times in a row"),
    ],
)
def test_a_lasting_error_is_raised_and_no_sample_replaced(web, monkeypatch, reply, message):
    monkeypatch.setenv("STOKER_RETRY_SECONDS", "0")
    web.rule = lambda request: reply if request.path.endswith("/3.jpg") else Reply(200, JPEG)
    dataset = stoker.ImageList([f"s3://some/{n}.jpg" for n in range(8)], [0] * 8, augment())
    with pytest.raises(OSError, match=f"Cannot read s3://some/3.jpg: .*{message}"):
        one_pass(shuffled(dataset, on_error="replace"))


# Retries and hedging


def test_retry_after_is_honoured(web):
    times = []

    def rule(request):
        times.append(time.monotonic())
        return Reply(429, headers={"retry-after": "1"}) if len(times) == 1 else Reply(200, JPEG)

    web.rule = rule
    assert size_at(f"{web.url}/a.jpg") == (24, 20)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("form", ["files", "tar"])
def test_a_request_that_gets_no_answer_is_hedged(bucket, proxy, tmp_path, form):
    """The request stays open to the end, so only a second one can bring its sample."""
    tar = write_tar(tmp_path / "a.tar", numbered(range(24)))
    near = stoker.Shards(tar, augment())
    if form == "tar":
        far = stoker.Shards(bucket.upload(tar, "a.tar"), augment())
    else:
        urls = [bucket.put(f"{n}.jpg", picture(n)) for n in range(24)]
        far = stoker.ImageList(urls, range(24), augment())

    def rule(request):
        if request.number == 12:
            proxy.ending.wait()
        return request.forward()

    proxy.take()
    proxy.rule = rule
    loader = shuffled(far, 1)
    assert one_pass(loader) == one_pass(shuffled(near, 1))
    assert loader.stats().hedged_requests >= 1
    assert loader.stats().failed_requests == 0


def test_stuck_requests_are_hedged_beyond_the_ration(web):
    firsts = {}

    def hold_the_first_for_each_path(request):
        if firsts.setdefault(request.path, request) is request and request.number > 0:
            web.ending.wait()
        return Reply(200, JPEG)

    web.rule = hold_the_first_for_each_path
    dataset = stoker.ImageList([f"{web.url}/{n}.jpg" for n in range(13)], [0] * 13, augment())
    loader = stoker.DataLoader(dataset, 13, sampler=iter(range(13)), output="numpy")
    assert len(list(loader)) == 1
    assert loader.stats().hedged_requests >= 12
    assert loader.stats().failed_requests == 0


def test_a_loader_that_was_left_stops_repeating_its_requests(web):
    web.rule = lambda request: Reply(500)
    dataset = stoker.ImageList([f"{web.url}/{n}.jpg" for n in range(8)], [0] * 8, augment())
    loader = shuffled(dataset, timeout=0.5)
    with pytest.raises(TimeoutError):
        one_pass(loader)
    del loader
    await_end_of("stoker-read")


@pytest.mark.parametrize(
    ("make", "url", "thread"),
    [
        (stoker.ImageFolder, "s3://some/train", "stoker-open"),
        (stoker.Records, "s3://some/train", "stoker-progress"),
        (stoker.Shards, ["s3://some/0.tar", "s3://some/1.tar"], "stoker-job"),
    ],
)
def test_an_opening_that_was_interrupted_stops_repeating_its_requests(web, make, url, thread):
    def rule(request):
        if request.number == 2:
            _thread.interrupt_main()
        return Reply(500)

    web.rule = rule
    with pytest.raises(KeyboardInterrupt):
        make(url)
    await_end_of(thread)


def await_end_of(thread):
    """Retries would keep it for twice as long."""
    deadline = time.monotonic() + 60
    while f"{thread}\n" in thread_names():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def thread_names():
    if not os.path.isdir("/proc/self/task"):
        pytest.skip("threads cannot be listed here")
    names = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as name:
            names.append(name.read())
    return names


# Objects that change


@pytest.mark.parametrize("cached", [False, True])
def test_a_tar_that_is_replaced_is_noticed_by_its_etag(bucket, tmp_path, cached):
    """The new tar has the same size, and its samples lie at the same offsets."""
    old = write_tar(tmp_path / "old.tar", numbered(range(1, 5)))
    new = write_tar(tmp_path / "new.tar", numbered(range(1, 5)) | {"1.cls": b"7"})
    url = bucket.upload(old, "a.tar")
    loader = shuffled(stoker.Shards(url, augment(), cache=cached and tmp_path / "cache"))
    one_pass(loader)
    bucket.upload(old, "a.tar")
    one_pass(loader)
    bucket.upload(new, "a.tar")
    with pytest.raises(OSError, match=f"{url} has changed since it was opened"):
        one_pass(loader)
    assert stoker.Shards(url).targets == [7, 2, 3, 4]


def test_a_change_between_two_reads_is_noticed_without_a_pass(bucket, tmp_path):
    dataset = stoker.Shards(bucket.upload(write_tar(tmp_path / "a.tar", numbered([1, 2])), "a.tar"))
    assert dataset[0][1] == 1
    bucket.upload(write_tar(tmp_path / "b.tar", numbered([2, 1])), "a.tar")
    with pytest.raises(OSError, match="has changed since it was opened"):
        dataset[1]


def test_a_new_etag_for_the_same_tar_does_no_harm(bucket, proxy, tmp_path):
    dataset = stoker.Shards(bucket.upload(write_tar(tmp_path / "a.tar", numbered([1, 2])), "a.tar"))
    before = dataset[1][0].tobytes()

    def uploaded_in_parts(request):
        reply = request.forward()
        reply.headers["etag"] = '"0123-2"'
        return reply

    proxy.rule = uploaded_in_parts
    assert dataset[1][0].tobytes() == before


def test_a_pack_that_is_made_anew_is_noticed(bucket, pack, make_pack, folder):
    loader = shuffled(stoker.Shards(bucket.upload(pack, "pack"), augment()))
    one_pass(loader)
    bucket.upload(make_pack(folder, "--keep-original"), "pack")
    with pytest.raises(OSError, match=r"shard-000000.tar has changed since it was opened"):
        one_pass(loader)


# Odd servers


@pytest.mark.parametrize("oddity", ["ignores ranges", "caps ranges", "refuses HEAD", "has no ETag"])
def test_odd_web_servers_give_the_right_bytes(bucket, proxy, tmp_path, oddity):
    tar = write_tar(tmp_path / "a.tar", numbered(range(6)))
    bucket.upload(tar, "a.tar")
    bucket.make_public()

    def rule(request):
        if oddity == "ignores ranges":
            request.headers.pop("range", None)
        if oddity == "caps ranges" and "range" in request.headers:
            first, last = map(int, re.findall(r"\d+", request.headers["range"]))
            request.headers["range"] = f"bytes={first}-{min(last, first + 699)}"
        if oddity == "refuses HEAD" and request.method == "HEAD":
            return Reply(405)
        reply = request.forward()
        if oddity == "has no ETag":
            del reply.headers["etag"]
        return reply

    proxy.rule = rule
    far = stoker.Shards(f"{proxy.url}/{bucket.name}/a.tar", augment())
    assert one_pass(shuffled(far)) == one_pass(shuffled(stoker.Shards(tar, augment())))


def listing(body, truncated="false"):
    text = f"<ListBucketResult><IsTruncated>{truncated}</IsTruncated>{body}</ListBucketResult>"
    return Reply(200, text.encode())


@pytest.mark.parametrize(
    ("make", "path", "reply", "message"),
    [
        (
            stoker.Shards,
            "/a.tar",
            Reply(200, headers={"content-length": str(2**25)}, body=b"x"),
            "ignores ranges",
        ),
        (
            size_at,
            "/a.jpg",
            Reply(200, b"x", {"content-length": str(2**31)}),
            "larger than the limit",
        ),
        (
            size_at,
            "/a.jpg",
            Reply(200, JPEG, {f"x-{n}": "y" * 9000 for n in range(40)}),
            "header .* too large",
        ),
        (size_at, "/a.jpg", Reply(404, b"x" * 2**20), "status 404"),
        (
            stoker.Shards,
            "/a.tar",
            Reply(206, b"x", {"content-range": "bytes 5-5/9"}),
            "other bytes",
        ),
        (
            stoker.Shards,
            "/a.tar",
            Reply(206, b"xy", {"content-range": "bytes 0-1/9"}),
            "other bytes",
        ),
        (stoker.ImageFolder, "", Reply(200, b"<html>Log in</html>"), "other than a listing"),
        (stoker.ImageFolder, "", listing("", "true"), "other than a listing"),
        (
            stoker.ImageFolder,
            "",
            Reply(200, b"x", {"content-length": str(2**25)}),
            "more than 16 MiB",
        ),
        (
            stoker.ImageFolder,
            "",
            listing("<NextContinuationToken>1</NextContinuationToken>", "true"),
            "pages have no end",
        ),
    ],
)
def test_replies_past_a_limit_or_out_of_order_are_refused(web, make, path, reply, message):
    web.rule = lambda request: reply
    with pytest.raises(OSError, match=message):
        make(web.url + path if path else "s3://some/train")


def test_keys_with_two_slashes_are_not_lost_in_silence(web):
    def rule(request):
        if "prefix=a%2F" in request.path:
            return listing("<Contents><Key>a/0.jpg</Key><Size>9</Size></Contents>")
        return listing(
            "".join(f"<CommonPrefixes><Prefix>{p}</Prefix></CommonPrefixes>" for p in ("/", "a/"))
        )

    web.rule = rule
    with pytest.warns(UserWarning, match="left out|skipped"):
        assert len(stoker.ImageFolder("s3://some")) == 1
    web.rule = lambda request: Reply(200, JPEG)
    size_at("s3://some/a//../0.jpg")
    assert web.requests[-1].path == "/some/a//../0.jpg"


def test_a_long_read_is_made_in_parts(bucket, proxy, tmp_path):
    pixels = np.random.default_rng(0).bytes(2000 * 1500 * 3)
    Image.frombytes("RGB", (2000, 1500), pixels).save(tmp_path / "0.bmp")
    large = (tmp_path / "0.bmp").read_bytes()
    dataset = stoker.Shards(
        bucket.upload(write_tar(tmp_path / "a.tar", {"0.bmp": large, "0.cls": b"0"}), "a.tar")
    )
    proxy.take()
    assert dataset[0][0].tobytes() == pixels
    assert len({request.headers["range"] for request in proxy.requests}) == 2


# Redirects and TLS


def test_no_credential_follows_a_redirect(web, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "some-token")
    with Proxy() as other:
        other.rule = lambda request: Reply(200, JPEG)
        web.rule = lambda request: Reply(307, headers={"location": f"{other.url}/b?sig=hush"})
        assert size_at("s3://some/a.jpg") == (24, 20)
        assert web.requests[0].headers["x-amz-security-token"] == "some-token"
        assert other.requests[0].path == "/b?sig=hush"
        assert set(other.requests[0].headers) == {"host", "user-agent", "accept", "accept-encoding"}

        other.rule = lambda request: s3_error(403, "AccessDenied")
        with pytest.raises(PermissionError, match="to which it is redirected") as caught:
            size_at("s3://some/a.jpg")
        assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("location", "message"),
    [("/again", "in a circle"), ("file:///a.jpg", "other than a web server")],
)
def test_some_redirects_are_refused(web, location, message):
    web.rule = lambda request: Reply(302, headers={"location": location})
    with pytest.raises(OSError, match=message):
        size_at(f"{web.url}/a.jpg")


def test_tls_is_verified(minio, image, monkeypatch, tmp_path):
    own, strangers = (
        make_certificate(tmp_path / "a"),
        make_certificate(tmp_path / "b", "DNS:x.test"),
    )
    with Proxy(minio.port, own) as server, Proxy(minio.port, strangers) as stranger:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        # The system's certificates are found, and lack this one.
        with pytest.raises(OSError, match=r"cannot be verified .*self.signed.*AWS_CA_BUNDLE"):
            size_at(image)
        assert server.requests == []
        for name in ("AWS_CA_BUNDLE", "SSL_CERT_FILE"):
            with monkeypatch.context() as patch:
                patch.setenv(name, str(own[0]))
                assert size_at(image) == (24, 20)
                subprocess.run([COMMAND, "verify", image.removesuffix("/a/0.jpg")], check=True)

        monkeypatch.setenv("AWS_ENDPOINT_URL", stranger.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(strangers[0]))
        with pytest.raises(OSError, match=r"cannot be verified .*name"):
            size_at(image)

        monkeypatch.setenv("SSL_CERT_FILE", str(own[0]))
        server.rule = lambda request: Reply(302, headers={"location": minio.url})
        with pytest.raises(OSError, match="from https to http"):
            size_at(f"{server.url}/a.jpg")


def test_the_proxy_variables_are_followed(web, monkeypatch):
    with Proxy() as gateway:
        gateway.rule = web.rule
        monkeypatch.setenv("http_proxy", gateway.url)
        size_at(f"{web.url}/a.jpg")
        assert ([r.path for r in gateway.take()], web.requests) == ([f"{web.url}/a.jpg"], [])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        size_at(f"{web.url}/a.jpg")
        assert (gateway.requests, web.requests[0].path) == ([], "/a.jpg")


# Credentials


def test_a_profile_gives_keys_region_and_endpoint(no_keys, minio, image, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    config = f"[default]\nendpoint_url = {minio.url}/wrong\n[profile lab]\nregion = {REGION}\n"
    (tmp_path / "aws-config").write_text(f"{config}endpoint_url = {minio.url}\n")
    keys = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
    (tmp_path / "aws-credentials").write_text(f"[lab]\n{keys}")
    assert size_at(image) == (24, 20)


def test_a_public_bucket_needs_no_keys(no_keys, bucket, image):
    with pytest.raises(PermissionError, match=r"without credentials. Set AWS_ACCESS_KEY_ID"):
        size_at(image)
    bucket.make_public()
    assert len(list(stoker.ImageFolder(bucket.url("data")))) == 1


def temporary_keys(minio):
    role = {"RoleArn": "arn:aws:iam::123456789012:role/x", "RoleSessionName": "test"}
    return minio.client("sts").assume_role(**role)["Credentials"]


def test_a_role_comes_from_botocore(no_keys, minio, image, tmp_path):
    (tmp_path / "aws-config").write_text(
        f"[default]\nregion = {REGION}\nsource_profile = base\n"
        "role_arn = arn:aws:iam::123456789012:role/reader\n"
        f"[profile base]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
    )
    command = [sys.executable, "-m", "stoker", "verify", image.removesuffix("/a/0.jpg")]
    subprocess.run(command, check=True, timeout=240)


def test_expiring_keys_are_renewed(no_keys, minio, proxy, image, tmp_path):
    def give(seconds):
        keys = temporary_keys(minio)
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)
        (tmp_path / "keys").write_text(
            json.dumps(keys | {"Version": 1, "Expiration": end.isoformat()})
        )
        return keys["SessionToken"]

    def token_in_use():
        assert dataset[0][0].size == (24, 20)
        return proxy.requests[-1].headers["x-amz-security-token"]

    process = f"credential_process = cat {tmp_path / 'keys'}"
    (tmp_path / "aws-config").write_text(f"[default]\nregion = {REGION}\n{process}\n")
    dataset = stoker.ImageList([image], [0])
    first = give(10)
    assert token_in_use() == first
    second = give(3600)
    # They are renewed halfway through so short a life, with no complaint from the server.
    time.sleep(5)
    assert token_in_use() == second
    third = give(3600)
    assert token_in_use() == second

    expired = s3_error(400, "ExpiredToken")
    proxy.rule = lambda r: expired if r.headers["x-amz-security-token"] == second else r.forward()
    assert token_in_use() == third


def test_keys_that_a_tool_rewrites_in_the_file_are_read_again(web, monkeypatch, tmp_path):
    def log_in(token):
        keys = f"aws_access_key_id=a\naws_secret_access_key=b\naws_session_token={token}\n"
        (tmp_path / "aws-credentials").write_text(f"[default]\n{keys}")
        expired = s3_error(400, "ExpiredToken")
        web.rule = lambda r: (
            Reply(200, JPEG) if r.headers["x-amz-security-token"] == token else expired
        )

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    dataset = stoker.ImageList(["s3://some/a.jpg"], [0])
    for token in ("first", "second"):
        log_in(token)
        assert dataset[0][0].size == (24, 20)


def test_what_botocore_cannot_do_is_told_without_its_output(web, monkeypatch, tmp_path):
    pytest.importorskip("botocore")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    (tmp_path / "aws-config").write_text("[default]\ncredential_process = cat /no/hush\n")
    with pytest.raises(
        PermissionError, match=r"from credential_process.*\(CredentialRetrievalError"
    ) as caught:
        size_at("s3://some/a.jpg")
    assert "hush" not in str(caught.value)

    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    (tmp_path / "bare").chmod(0o755)
    monkeypatch.setenv("STOKER_BOTOCORE_PYTHON", str(tmp_path / "bare"))
    with pytest.raises(PermissionError, match=r"credential_process .* Run `pip install botocore`"):
        size_at("s3://some/a.jpg")
    assert web.requests == []


@pytest.mark.parametrize("make", [stoker.ImageFolder, stoker.Shards, size_at])
@pytest.mark.parametrize(
    "url",
    [
        "http://me:hush@HOST/a",
        "http://me:hush/x@HOST/a",
        "s3://id:hush@some/a",
        "http://HOST/a?hush",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_shown(web, make, url):
    with pytest.raises(stoker.UsageError) as caught:
        make(url.replace("HOST", web.url.removeprefix("http://")))
    assert "hush" not in str(caught.value)
    assert web.requests == []


JOB = """
import json, pickle, sys, stoker, torch
T = stoker.transforms
dataset = stoker.Shards(sys.argv[1], T.Compose([T.Resize((4, 4)), T.ToTensor()]), cache="out/cache")
loader = stoker.DataLoader(dataset, 2, shuffle=True, seed=0, trace="out/trace.json")
model = torch.nn.Linear(48, 9)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for images, labels in loader:
    torch.nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
    optimizer.step()
pickle.dump((loader.state_dict(), dataset, loader.stats(), loader.explain()), open("out/all", "wb"))
stoker.ImageList([sys.argv[1] + ".jpg"], [0])[0]
"""


def test_no_credential_reaches_a_message_trace_state_cache_or_ledger(
    minio, bucket, proxy, monkeypatch, tmp_path
):
    url = bucket.upload(write_tar(tmp_path / "a.tar", numbered(range(6))), "a.tar")
    keys = temporary_keys(minio)
    secrets = [keys[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
    for name, value in zip(
        ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"), secrets, strict=True
    ):
        monkeypatch.setenv(f"AWS_{name}", value)
    # As S3 does, the error quotes the request.
    proxy.rule = lambda r: (
        s3_error(403, "SignatureDoesNotMatch", f"<Message>{r.headers}</Message>")
        if r.path.endswith(".jpg")
        else r.forward()
    )
    (tmp_path / "out").mkdir()
    command = [COMMAND, "run", "--record", "out/ledger", "--", sys.executable, "-c", JOB, url]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=240)
    assert b"the secret key does not fit" in done.stderr

    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert {"all", "trace.json", "rank-0.ledger"} < {path.name for path in files}
    for content in (done.stdout, done.stderr, *(path.read_bytes() for path in files)):
        assert [secret for secret in secrets if secret.encode() in content] == []


# Fork, Ctrl-C and exit

FORKS = """
import os, sys, threading, stoker
dataset = stoker.ImageList(["s3://some/a.jpg"], [0])
def read_for_ever():
    while True:
        dataset[0]
dataset[0]
for _ in range(4):
    threading.Thread(target=read_for_ever, daemon=True).start()
for _ in range(12):
    if (child := os.fork()) == 0:
        sys.exit(dataset[0][0].size != (24, 20))
    assert os.waitpid(child, 0)[1] == 0
    dataset[0]
"""


def test_forks_and_the_exit_may_come_amid_signed_requests_over_tls(web, monkeypatch, tmp_path):
    certificate = make_certificate(tmp_path)
    with Proxy(tls=certificate) as server:
        # Each request then needs a handshake, which takes the most locks.
        server.rule = lambda request: Reply(200, JPEG, {"connection": "close"})
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate[0]))
        subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS], check=True, timeout=240)


@pytest.mark.alone
@pytest.mark.parametrize(
    "statement",
    [
        "stoker.ImageFolder('s3://some/train')",
        "stoker.Shards('s3://some/{0..9}.tar')",
        "stoker.Records('s3://some/train')",
        "stoker.ImageList(['s3://some/a'], [0])[0]",
        "list(stoker.DataLoader(stoker.ImageList(['s3://some/a'] * 9, [0] * 9), output='numpy'))",
    ],
)
def test_ctrl_c_ends_a_wait_for_a_silent_server_within_a_second(web, statement):
    web.rule = lambda request: web.ending.wait() and None
    command = [sys.executable, "-c", f"import stoker; {statement}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not web.requests:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            assert process.wait(1) == -signal.SIGINT
            assert "KeyboardInterrupt" in process.stderr.read()
        finally:
            process.kill()
