"""Whatever state the cache is in, the batches are those of the source."""

import multiprocessing
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from batches import augment, digest, flat, one_pass, shuffled
from messy import damaged_near_its_end, encoded, half
from pictures import draw_folder
from PIL import Image

import stoker
from stoker import transforms as T

COUNT = 50  # in `folder`
FORK = multiprocessing.get_context("fork")


def epochs(dataset, count=2, **arguments):
    loader = shuffled(dataset, **arguments)
    return [one_pass(loader) for _ in range(count)]


def served(dataset):
    return dataset.cache_info()[:2]


def misses_of_one_reading(dataset):
    """Exact, unlike a loader's, which reads on into the next epoch."""
    for index in range(len(dataset)):
        dataset[index]
    return dataset.cache_info().misses


def sample_files(cache):
    return [path for path in cache.glob("*/samples-*") if path.suffix != ".lock"]


@pytest.fixture(scope="module")
def expected(folder):
    return epochs(stoker.ImageFolder(folder, augment()))


@pytest.fixture
def own_folder(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "own")


def write_tars(folder, place):
    place.mkdir()
    samples = stoker.ImageFolder(folder).samples
    for shard in range(2):
        with tarfile.open(place / f"{shard}.tar", "w") as tar:
            for number, (path, label) in list(enumerate(samples))[shard * 25 : shard * 25 + 25]:
                (place / "label").write_text(str(label))
                tar.add(path, f"{number:04}{os.path.splitext(path)[1]}")
                tar.add(place / "label", f"{number:04}.cls")
    (place / "label").unlink()
    return place


@pytest.fixture(scope="module", params=["folder", "list", "pack", "originals", "tars"])
def make(request, folder, pack, make_pack, tmp_path_factory):
    """A function from the cache's arguments to a dataset with the images of `folder`."""
    if request.param == "folder":
        return lambda **cache: stoker.ImageFolder(folder, augment(), **cache)
    if request.param == "list":
        paths, labels = zip(*stoker.ImageFolder(folder).samples, strict=True)
        return lambda **cache: stoker.ImageList(paths, labels, augment(), **cache)
    if request.param == "originals":
        pack = make_pack(folder, "--keep-original")
    elif request.param == "tars":
        pack = write_tars(folder, tmp_path_factory.mktemp("tars") / "tars")
    return lambda **cache: stoker.Shards(pack, augment(), **cache)


def test_cold_and_warm(make, expected, tmp_path):
    cold = make(cache=tmp_path)
    assert epochs(cold) == expected
    warm = make(cache=tmp_path)
    assert epochs(warm) == expected
    assert warm.cache_info().misses == 0
    assert warm.cache_info().hits >= 2 * COUNT
    assert warm.cache_info().bytes == sum(path.stat().st_size for path in sample_files(tmp_path))


def test_a_sample_is_kept_at_its_first_use(make, tmp_path):
    dataset = make(cache=tmp_path)
    for index in [*range(COUNT)] * 3:
        dataset[index]
    assert served(dataset) == (2 * COUNT, COUNT)


def test_half_full(make, expected, tmp_path):
    dataset = make(cache=tmp_path, cache_size="100 kB")
    assert epochs(dataset) == expected
    info = dataset.cache_info()
    assert (info.full, info.budget) == (True, 100_000)
    assert 80_000 < sum(path.stat().st_size for path in sample_files(tmp_path)) <= 100_000

    content = [path.read_bytes() for path in sample_files(tmp_path)]
    later = make(cache=tmp_path, cache_size=100_000)
    assert epochs(later) == expected
    assert min(served(later)) > 20
    assert [path.read_bytes() for path in sample_files(tmp_path)] == content


@pytest.mark.parametrize("seed", range(3))
def test_damaged(make, expected, tmp_path, seed):
    rng = random.Random(seed)
    running = make(cache=tmp_path)
    epochs(running, 1)
    for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
        content = bytearray(path.read_bytes())
        for at in rng.sample(range(len(content)), min(len(content), 20)):
            content[at] ^= 1 << rng.randrange(8)
        path.write_bytes(content[: rng.randint(0, len(content))] if seed else content)
    misses = running.cache_info().misses
    assert epochs(running) == expected
    assert running.cache_info().misses > misses
    assert epochs(make(cache=tmp_path)) == expected
    healed = make(cache=tmp_path)
    assert epochs(healed) == expected
    assert healed.cache_info().misses == 0


def test_blocks(make, tmp_path):
    arguments = {"shuffle": "blocks", "block_size": 4}
    expected = epochs(make(), **arguments)
    for size in (100_000, None, None):
        dataset = make(cache=tmp_path, cache_size=size)
        assert epochs(dataset, **arguments) == expected
    assert dataset.cache_info().misses == 0


def test_the_folder_may_be_deleted_during_a_run(folder, expected, tmp_path):
    loader = shuffled(stoker.ImageFolder(folder, augment(), cache=tmp_path / "cache"))
    stoker.ImageFolder(folder, cache=tmp_path / "cache")[0]
    shutil.rmtree(tmp_path / "cache")
    assert [one_pass(loader), one_pass(loader)] == expected


def test_a_change_that_keeps_size_and_time_is_seen(tmp_path):
    def write(level):
        Image.new("L", (8, 8), level).save(path, quality=100)
        os.truncate(path, 1000)
        os.utime(path, (1, 1))

    path = tmp_path / "root/a/1.jpg"
    path.parent.mkdir(parents=True)
    for level in range(0, 250, 50):
        write(level)
        dataset = stoker.ImageFolder(tmp_path / "root", cache=tmp_path / "cache")
        assert (np.asarray(dataset[0][0]) == level).all()
        assert (np.asarray(dataset[0][0]) == level).all()
        assert served(dataset) == (1, 1)


def test_new_and_removed_files_leave_the_rest_cached(own_folder, tmp_path):
    epochs(stoker.ImageFolder(own_folder, augment(), cache=tmp_path / "cache"), 1)
    (own_folder / "class0/0001.jpg").rename(own_folder / "class2/new.jpg")
    dataset = stoker.ImageFolder(own_folder, augment(), cache=tmp_path / "cache")
    assert misses_of_one_reading(dataset) == 1
    assert epochs(dataset) == epochs(stoker.ImageFolder(own_folder, augment()))


@pytest.mark.parametrize("kind", ["pack", "tars"])
def test_shards_that_are_made_anew_are_seen(own_folder, make_pack, tmp_path, kind):
    place = tmp_path / "shards"
    for _ in range(2):
        shutil.rmtree(place, ignore_errors=True)
        if kind == "pack":
            make_pack(own_folder).rename(place)
        else:
            write_tars(own_folder, place)
        dataset = stoker.Shards(place, augment(), cache=tmp_path / "cache")
        assert epochs(dataset) == epochs(stoker.ImageFolder(own_folder, augment()))
        shutil.copy(own_folder / "class0/0001.jpg", own_folder / "class0/0000.jpg")


def test_a_bad_file_fails_alike_and_can_be_mended(own_folder, tmp_path):
    def first_image(**cache):
        try:
            return digest(stoker.ImageFolder(own_folder, **cache)[0][0])
        except stoker.DataError as error:
            return str(error)

    for content in (b"", b"<html>", half(encoded()), encoded()):
        (own_folder / "class0/0000.jpg").write_bytes(content)
        assert [first_image(cache=tmp_path / "cache") for _ in range(2)] == [first_image()] * 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_orientation_is_kept(tmp_path, kind):
    exif = Image.Exif()
    exif[0x112] = 6
    (tmp_path / "1.jpg").write_bytes(encoded(kind, size=(45, 38), exif=exif))
    for turns, size in ((False, (45, 38)), (True, (38, 45))):
        plain, cached = (
            stoker.ImageList([tmp_path / "1.jpg"], [0], cache=cache, exif_transpose=turns)
            for cache in (None, tmp_path / "cache")
        )
        assert cached[0][0].size == size
        assert digest(cached[0][0]) == digest(plain[0][0])
    assert served(cached) == (2, 0)


def fill_until_killed(folder, cache, batches):
    for number, _ in enumerate(shuffled(stoker.ImageFolder(folder, cache=cache), 1, threads=4)):
        if number == batches:
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("seed", range(3))
def test_kill_while_filling(tmp_path, seed):
    folder, rng = draw_folder(tmp_path / "root", 150, size=(48, 48)), random.Random(seed)
    cache = tmp_path / "cache"
    for batches in sorted(rng.sample(range(100), 6)):
        child = FORK.Process(target=fill_until_killed, args=(folder, cache, batches))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    dataset = stoker.ImageFolder(folder, augment(), cache=cache)
    assert misses_of_one_reading(dataset) < 150 - batches
    assert epochs(dataset) == epochs(stoker.ImageFolder(folder, augment()))

    whole = stoker.ImageFolder(folder, augment(), cache=tmp_path / "whole")
    epochs(whole, 1)
    # A kill may lose the place of the one entry that was being begun.
    assert dataset.cache_info().bytes <= whole.cache_info().bytes + 6 * 8192


def run_rank(folder, cache, rank, barrier, results):
    """With a dataset for each epoch, to count apart. Both are open before the first."""
    datasets, rows = [stoker.ImageFolder(folder, augment(), cache=cache) for _ in range(2)], []
    for epoch, dataset in enumerate(datasets):
        loader = shuffled(dataset, 5, rank=rank, world_size=2)
        loader.set_epoch(epoch)
        barrier.wait(120)
        rows.append(flat(one_pass(loader)))
    results.put((rows, dataset.cache_info()))


def test_two_jobs_of_two_ranks_share_it(folder, tmp_path):
    barrier, results = FORK.Barrier(4), FORK.Queue()
    ranks = [
        FORK.Process(target=run_rank, args=(folder, tmp_path / "shared", rank, barrier, results))
        for rank in (0, 1, 0, 1)
    ]
    for rank in ranks:
        rank.start()
    found = [results.get(timeout=120) for _ in ranks]
    for rank in ranks:
        rank.join()

    alone = stoker.ImageFolder(folder, augment(), cache=tmp_path / "alone")
    for epoch, batches in enumerate(epochs(alone, batch_size=10)):
        assert sorted(row for rows, _ in found for row in rows[epoch]) == sorted(flat(batches) * 2)
    for _, info in found:
        assert info.misses == 0
        assert info.bytes == alone.cache_info().bytes


@pytest.mark.parametrize(
    ("workers", "start"), [(0, None), (2, "fork"), (1, "spawn")], ids=["inline", "fork", "spawn"]
)
@pytest.mark.parametrize("order", [True, "blocks"])
def test_python_transforms(own_folder, tmp_path, workers, start, order):
    transform = T.Compose([T.RandomResizedCrop(16), np.array])
    expected = epochs(stoker.ImageFolder(own_folder, transform), shuffle=order)
    dataset = stoker.ImageFolder(own_folder, transform, cache=tmp_path / "cache")
    arguments = {"num_workers": workers, "multiprocessing_context": start, "shuffle": order}
    assert epochs(dataset, 1, **arguments) == expected[:1]
    later = stoker.ImageFolder(own_folder, transform, cache=tmp_path / "cache")
    assert misses_of_one_reading(later) == 0
    shutil.copy(own_folder / "class0/0001.jpg", own_folder / "class0/0000.jpg")
    changed = epochs(stoker.ImageFolder(own_folder, transform), shuffle=order)
    assert epochs(dataset, **arguments) == changed != expected


def test_a_copy_uses_the_same_cache(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = stoker.ImageFolder(folder, cache="cache", cache_size="1MiB")
    dataset[0]
    monkeypatch.chdir("cache")
    copy = pickle.loads(pickle.dumps(dataset))
    copy[0]
    assert (*served(copy), copy.cache_info().budget) == (1, 0, 2**20)


def test_the_variables_reach_torchvisions_folder(folder, expected, tmp_path, monkeypatch):
    import torchvision

    monkeypatch.setenv("STOKER_CACHE", str(tmp_path))
    monkeypatch.setenv("STOKER_CACHE_SIZE", "2MB")
    assert epochs(torchvision.datasets.ImageFolder(folder, augment())) == expected
    ours = stoker.ImageFolder(folder, augment())
    epochs(ours, 1)
    assert (ours.cache_info().misses, ours.cache_info().budget) == (0, 2_000_000)
    assert stoker.ImageFolder(folder, cache=False).cache_info() is None


def test_a_cache_that_cannot_be_made_is_a_warning(folder, expected, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="nothing is cached.*/file/cache"):
        dataset = stoker.ImageFolder(folder, augment(), cache=tmp_path / "file/cache")
    assert epochs(dataset) == expected
    (tmp_path / "file").unlink()
    assert pickle.loads(pickle.dumps(dataset)).cache_info() is None


@pytest.mark.parametrize(
    "arguments", [{"cache": True}, {"cache_size": -1}, {"cache_size": "lots"}, {"cache_size": True}]
)
def test_wrong_arguments(folder, tmp_path, arguments):
    with pytest.raises(stoker.UsageError, match=next(iter(arguments))):
        stoker.ImageFolder(folder, **({"cache": tmp_path} | arguments))


def test_a_disk_that_really_fills_up(folder, expected, tmp_path):
    script = """if True:
        import pickle, sys, stoker
        from batches import augment, one_pass, shuffled
        loader = shuffled(stoker.ImageFolder(sys.argv[1], augment(), cache=sys.argv[2]))
        stoker.ImageFolder(sys.argv[1], cache=sys.argv[2])[0]
        with open(sys.argv[2] + "/checkpoint", "wb") as file:
            file.write(bytes(200_000))
        batches = [one_pass(loader), one_pass(loader)]
        sys.stdout.buffer.write(pickle.dumps((batches, loader.dataset.cache_info())))
    """
    mount = 'mount -t tmpfs -o size=300k none "$0" && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], check=False).returncode:
        pytest.skip("cannot mount a small disk")
    command = [*inside, sys.executable, "-c", script, folder, tmp_path]
    output = subprocess.check_output(command, cwd=os.path.dirname(__file__), timeout=120)
    batches, info = pickle.loads(output)
    assert batches == expected
    assert info.full
    assert info.hits > 0


def test_a_pack_of_a_cached_dataset_is_that_of_its_source(folder, pack, tmp_path):
    dataset = stoker.ImageFolder(folder, augment(), cache=tmp_path / "cache")
    epochs(dataset, 1)
    stoker.pack(dataset, tmp_path / "pack")
    assert (tmp_path / "pack/index.bin").read_bytes() == (pack / "index.bin").read_bytes()


def test_samples_of_one_name_in_a_pack_are_all_kept(folder, own_folder, tmp_path):
    shutil.copy(own_folder / "class0/0001.jpg", own_folder / "class0/0000.jpg")
    stoker.pack(stoker.ImageFolder(folder) + stoker.ImageFolder(own_folder), tmp_path / "pack")
    for misses in (2 * COUNT, 0):
        dataset = stoker.Shards(tmp_path / "pack", cache=tmp_path / "cache")
        assert misses_of_one_reading(dataset) == misses


@pytest.mark.filterwarnings("ignore")
def test_the_same_bad_files_are_replaced(own_folder, tmp_path):
    (own_folder / "class0/0001.jpg").write_bytes(damaged_near_its_end())

    def batches(**cache):
        dataset = stoker.ImageFolder(own_folder, augment(), **cache)
        loader = shuffled(dataset, on_error="replace")
        passes = [item for _ in range(3) for item in loader.with_info()]
        assert sum((~np.asarray(info.valid)).sum() for _, info in passes) == 3
        return [digest(images) for (images, _), _ in passes]

    assert [batches(cache=tmp_path / "cache") for _ in range(2)] == [batches()] * 2
