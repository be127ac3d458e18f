"""loader.stats(), its warning, trace= and `stoker bench`, on runs that have one plain limit."""

import dataclasses
import io
import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pictures import draw_image

import stoker
from stoker import _core
from stoker import transforms as T

SLOWFS = Path(__file__).resolve().parents[3] / "shared" / "tools" / "slowfs.sh"
SMALL = T.Compose([T.Resize((8, 8)), T.PILToTensor()])


def compute(image):
    end = time.thread_time() + 0.005
    while time.thread_time() < end:
        pass
    return np.zeros(1)


def as_array(image):
    return np.asarray(image)


@dataclasses.dataclass
class Sleepy:
    size: int
    seconds: float
    sleep: object = time.sleep

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.sleep(self.seconds)
        return index


class SleepyStream:
    def __iter__(self):
        return (Sleepy(12, 0.1)[index] for index in range(12))


def loader_of(dataset, batch_size=4, **options):
    return stoker.DataLoader(dataset, batch_size, output="numpy", **options)


def train(loader, step=0.0):
    for _ in loader:
        _core.feign_sleep(step)
    return loader.stats()


@pytest.fixture
def on_own_thread():
    """Calls a function on a new thread, since feigned sleep sets a thread's clock on for good."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def photographs(root, count, size, name="{:04}.jpg"):
    """Copies of one, in one class."""
    file = io.BytesIO()
    draw_image(*size, 1).save(file, "JPEG", quality=95)
    (root / "a").mkdir(parents=True)
    for number in range(count):
        (root / "a" / name.format(number)).write_bytes(file.getvalue())
    return root


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return photographs(tmp_path_factory.mktemp("large"), 48, (1200, 900))


def test_before_any_batch_nothing_is_claimed(folder, tmp_path):
    loader = loader_of(stoker.ImageFolder(folder, SMALL))
    loader.preview(tmp_path / "sheet.png")
    stats = loader.stats()
    assert (stats.limit, stats.batches) == ("unknown", 0)
    assert "too few batches" in str(stats)


def test_decoding_is_named_with_the_command_to_type(large):
    stats = train(loader_of(stoker.ImageFolder(large, SMALL), 2))
    assert stats.limit == "decoding"
    assert stats.waited > 0.5
    assert f"`stoker pack {large} PACK`" in stats.advice
    assert (stats.batches, stats.samples) == (24, 48)
    assert stats.bytes_per_sample == (large / "a" / "0000.jpg").stat().st_size
    assert str(stats) == repr(stats) == stats.message
    assert stats.message.endswith(f"{stats.cause}: {stats.advice}.")
    assert "\n" not in stats.message and ". " not in stats.message
    assert json.loads(json.dumps(dataclasses.asdict(stats)))["cache_hit_share"] is None


@pytest.mark.parametrize("workers", [0, 2])
def test_a_python_step_is_named(folder, workers):
    dataset = stoker.ImageFolder(folder, T.Compose([T.Resize((8, 8)), compute]))
    stats = train(loader_of(dataset, num_workers=workers))
    assert stats.limit == "python"
    assert "compute takes" in stats.cause
    assert stats.python_seconds_per_sample >= 0.005
    assert ("in 2 workers" in stats.cause) == (workers == 2)


def test_decoding_is_named_behind_a_cheap_python_step(large):
    dataset = stoker.ImageFolder(large, T.Compose([T.Resize((8, 8)), as_array]))
    assert train(loader_of(dataset, 8, num_workers=1, threads=1)).limit == "decoding"


@pytest.mark.parametrize("dataset", [Sleepy(12, 0.1), SleepyStream()], ids=["map", "stream"])
def test_a_dataset_that_sleeps_is_not_taken_for_storage(dataset):
    stats = train(loader_of(dataset, 2, num_workers=1))
    assert stats.limit == "python"
    assert f"{type(dataset).__name__} sleeps or waits" in stats.cause
    assert stats.advice.startswith("raise num_workers from 1 to")


def test_a_slow_sampler_is_named(on_own_thread):
    class Ponderous:
        def __iter__(self):
            return ([Sleepy(1, 100, _core.feign_sleep)[0]] for _ in range(64))

    with pytest.warns(UserWarning, match="sampler Ponderous"):
        stats = on_own_thread(train, loader_of(Sleepy(1, 0), 1, batch_sampler=Ponderous()), 10)
    assert stats.limit == "python"
    assert "sampler Ponderous" in stats.advice


def test_the_model_is_named_despite_a_slow_start(on_own_thread):
    class SlowToStart(Sleepy):
        def __getitem__(self, index):
            _core.feign_sleep(0 if index else 10_000)
            return index

    stats = on_own_thread(train, loader_of(SlowToStart(8, 0), 1), 100)
    assert stats.limit == "model"
    assert stats.startup_seconds >= 10_000


def test_validation_between_passes_is_not_the_model(on_own_thread):
    loader = loader_of(Sleepy(4, 100, _core.feign_sleep), 1)
    for _ in range(2):
        on_own_thread(train, loader)
        on_own_thread(_core.feign_sleep, 10_000)
    assert loader.stats().waited > 0.99


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_the_cache_is_seen_to_fill(folder, tmp_path, context):
    transform = T.Compose([T.Resize((8, 8)), np.asarray]) if context else SMALL
    dataset = stoker.ImageFolder(folder, transform, cache=tmp_path)
    options = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    loader = loader_of(dataset, 2, **options)
    assert train(loader).cache_hit_share == 0
    assert train(loader).cache_hit_share == 1


def test_only_a_starved_model_is_warned_and_only_once(on_own_thread):
    steps = {"starved": 30, "fed": 10_000, "no model": 0}
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for name, step in steps.items():
            dataset = type(name, (Sleepy,), {})(100, 100, _core.feign_sleep)
            on_own_thread(train, loader_of(dataset, 1), step)
    assert len(heard) == 1, [str(warning.message) for warning in heard]
    [warning] = heard
    assert "the dataset starved sleeps" in str(warning.message)
    assert warning.filename == __file__


# Traces


def spans_of(path):
    """Each span, with the names of its process and its track."""
    events = json.loads(path.read_text())
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    spans = [event for event in events if event["ph"] == "X"]
    return [{**s, "process": names[s["pid"], 0], "track": names[s["pid"], s["tid"]]} for s in spans]


def test_a_trace_has_the_trainer_and_each_worker_and_changes_no_batch(folder, tmp_path):
    path = tmp_path / "trace.json"
    dataset = stoker.ImageFolder(folder, T.Compose([T.RandomResizedCrop(8), as_array]))
    traced = loader_of(dataset, 5, shuffle=True, seed=1, num_workers=2, trace=path)
    for ours, plain in zip(traced, loader_of(dataset, 5, shuffle=True, seed=1), strict=True):
        assert np.array_equal(ours[0], plain[0])

    spans = spans_of(path)
    trainer = [span for span in spans if span["process"] == "rank 0"]
    assert [span["name"] for span in trainer] == ["start the pass"] + ["step", "wait for data"] * 9
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in itertools.pairwise(trainer))
    for worker in ("worker 0", "worker 1"):
        own = [span for span in spans if span["process"] == worker]
        assert sum(span["args"]["samples"] for span in own if span["name"] == "Python") == 25
        assert any(span["track"].startswith("decoder") for span in own)


def test_ranks_have_their_own_traces_and_loaders_share_one(folder, tmp_path):
    dataset, path = stoker.ImageFolder(folder, SMALL), tmp_path / "t.json"
    path.write_text("of an earlier run")
    for rank in (0, 1, 0):
        loader = loader_of(dataset, 5, rank=rank, world_size=2, trace=path)
        train(pickle.loads(pickle.dumps(loader)))
    for name, images in (("t.json", 50), ("t.rank1.json", 25)):
        decodes = [span for span in spans_of(tmp_path / name) if span["name"] == "decode"]
        assert 0 < sum(span["args"]["images"] for span in decodes) <= images
    assert sum(span["name"] == "start the pass" for span in spans_of(path)) == 2


def test_a_trace_opens_after_kill_9(folder, tmp_path):
    script = """if True:
        import os, sys, time, stoker
        dataset = stoker.ImageFolder(sys.argv[1], stoker.transforms.Resize((8, 8)))
        for step, _ in enumerate(stoker.DataLoader(dataset, output="numpy", trace=sys.argv[2])):
            time.sleep(0.2)
            if step == 6:
                os.kill(os.getpid(), 9)
    """
    done = subprocess.run([sys.executable, "-c", script, folder, tmp_path / "t"], timeout=300)
    assert done.returncode == -signal.SIGKILL
    assert sum(span["name"] == "step" for span in spans_of(tmp_path / "t")) >= 3


def test_a_bad_trace_path_is_refused(folder, tmp_path):
    dataset = stoker.ImageFolder(folder, SMALL)
    with pytest.raises(stoker.UsageError, match="trace must be a path"):
        loader_of(dataset, trace=True)
    with pytest.raises(FileNotFoundError, match=r"Cannot write the trace .*missing"):
        next(iter(loader_of(dataset, trace=tmp_path / "missing" / "t.json")))


# The command

BENCH = [sys.executable, "-m", "stoker", "bench", "--seconds", "0.5"]


def bench(*arguments):
    return subprocess.run([*BENCH, *arguments], capture_output=True, text=True, timeout=300)


def tars_of(folder, place):
    files = sorted(folder.glob("*/*"))
    place.mkdir()
    for number in range(2):
        with tarfile.open(place / f"{number}.tar", "w") as tar:
            for file in files[number::2]:
                tar.add(file, file.name)
    return place


@pytest.mark.parametrize("kind", ["folder", "pack", "tars"])
def test_bench_measures_each_kind(folder, pack, tmp_path, kind):
    path = {"folder": folder, "pack": pack}.get(kind) or tars_of(folder, tmp_path / "t") / "*.tar"
    report = json.loads(bench(path, "--json").stdout)
    assert report["kind"] == kind
    assert report["samples"] == 50 or report["samples_estimated"]
    assert report["file_system"]
    assert all(
        report[part]["samples_per_second"] > 0 for part in ("storage", "decoding", "together")
    )
    assert report["message"].endswith(report["advice"] + ".")


def test_bench_passes_over_what_macos_leaves_beside_tars(folder, tmp_path):
    tars = tars_of(folder, tmp_path / "tars")
    (tars / "._0.tar").write_bytes(b"\x00\x05\x16\x07".ljust(4096, b"x"))
    assert json.loads(bench(tars, "--json").stdout)["kind"] == "tars"


def test_bench_takes_a_mixed_folder_as_the_loader_does(folder, tmp_path):
    mixed = tars_of(folder, tmp_path / "mixed")
    draw_image(20, 20, 1).save(mixed / "preview.png")
    (mixed / "logs").mkdir()
    report = json.loads(bench(mixed, "--json").stdout)
    assert report["kind"] == "tars"
    assert report["samples"] == len(stoker.Shards(mixed, label_field=None))
    photographs(mixed, 3, (20, 20))
    report = json.loads(bench(mixed, "--json").stdout)
    assert (report["kind"], report["samples"]) == ("folder", 3)


def test_bench_goes_on_past_a_bad_file_and_keeps_its_name_as_text(tmp_path):
    root = photographs(tmp_path / "new\nline", 1, (64, 64))
    (root / "a" / "\x1b[2J.jpg").write_text("<html>")
    done = bench(root)
    assert done.returncode == 0
    assert "new\\x0aline: a folder of" in done.stdout
    assert "\\x1b[2J.jpg is not an image" in done.stdout
    assert "\x1b" not in done.stdout


def test_bench_refuses_what_it_cannot_measure(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "1.jpg").write_text("<html>")
    for name, cause in (("none", "No such file"), ("empty", "no image"), ("bad", "not an image")):
        done = bench(tmp_path / name)
        assert (done.returncode, done.stdout) == (2, "")
        assert name in done.stderr and cause in done.stderr


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a file system in memory")
def test_bench_notices_files_in_memory(folder):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as place:
        report = json.loads(bench(shutil.copytree(folder, f"{place}/x"), "--json").stdout)
    assert (report["file_system"], report["limit"]) == ("tmpfs", "decoding")
    assert report["storage"]["from_memory"]


# Real slow storage

ON_SLOW_STORAGE = """if True:
    import glob, json, subprocess, sys, time, numpy, stoker
    root, *bench = sys.argv[1:]

    class Files:
        paths = sorted(glob.glob(root + "/a/*"))[:6]
        __len__ = lambda self: len(self.paths)
        __getitem__ = lambda self, index: len(open(self.paths[index], "rb").read())

    def limit(dataset, batch_size, **options):
        loader = stoker.DataLoader(dataset, batch_size, output="numpy", **options)
        list(loader)
        time.sleep(1.5)  # for its head start on the next epoch to leave the link
        return loader.stats().limit, loader.stats().message

    crop = stoker.transforms.CenterCrop(8)
    with_python = stoker.transforms.Compose([crop, numpy.asarray])
    print(json.dumps({
        "native": limit(stoker.ImageFolder(root, crop), 2, shuffle=True),
        "workers": limit(stoker.ImageFolder(root, with_python), 8, shuffle=True, num_workers=1),
        "python": limit(Files(), 1),
        "bench": json.loads(subprocess.check_output([*bench, root, "--json", "--size", "8"])),
    }))
"""


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    if not (SLOWFS.exists() and os.geteuid() == 0 and os.path.exists("/dev/fuse")):
        pytest.skip("this needs ../shared/tools/slowfs.sh, root and FUSE")
    if not shutil.which("pkg-config") or subprocess.call(["pkg-config", "--exists", "fuse3"]):
        pytest.skip("this needs libfuse3")
    return tmp_path_factory.mktemp("slow")


@pytest.mark.parametrize(
    ("limit", "storage", "advice"),
    [
        ("storage_latency", {"SLOWFS_LATENCY_MS": "60"}, 'shuffle="blocks"'),
        ("storage_bandwidth", {"SLOWFS_LATENCY_MS": "0", "SLOWFS_MBPS": "0.5"}, "--keep-original"),
    ],
)
def test_slow_storage_is_named(scratch, tmp_path, limit, storage, advice):
    side = 200 if limit == "storage_bandwidth" else 8
    source = photographs(scratch / limit, 64, (side, side))
    command = [SLOWFS, source, tmp_path, sys.executable, "-c", ON_SLOW_STORAGE, tmp_path, *BENCH]
    # The tool builds its program in TMPDIR.
    environment = os.environ | storage | {"TMPDIR": str(scratch)}
    output = subprocess.check_output(command, env=environment, timeout=300)
    found = json.loads(output.splitlines()[0])
    for run in ("native", "workers"):
        assert found[run][0] == limit, found[run][1]
        assert advice in found[run][1] and "on fuse" in found[run][1]
    assert found["python"][0].startswith("storage"), found["python"][1]
    assert (found["bench"]["limit"], found["bench"]["file_system"][:4]) == (limit, "fuse")
    assert advice in found["bench"]["advice"]
