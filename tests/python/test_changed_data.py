"""Data that changes under a dataset comes as it is now, or is refused. It never comes as it was."""

import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from PIL import Image
from tars import COMMAND, picture, write_tar

import stoker

COUNT = 12
LOADERS = {
    "native": {},
    "replacing": {"on_error": "replace", "max_bad_share": 1.0},
    "blocks": {"shuffle": "blocks", "block_size": 3},
    "workers": {"num_workers": 2, "persistent_workers": True, "collate_fn": list},
}


def grey(level, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4), (level,) * 3).save(path, compress_level=0)
    return path


def write_shards(kind, place, levels):
    """Each image's level is its label. All forms take the same room."""
    files = [grey(level, place.parent / "files" / f"{n:02}.png") for n, level in enumerate(levels)]
    if kind == "pack":
        stoker.pack(stoker.ImageList(files, list(levels)), place, shard_samples=5)
        return place
    members = {}
    for file, level in zip(files, levels, strict=True):
        members |= {file.name: file.read_bytes(), file.stem + ".cls": b"%d" % level}
    return write_tar(place / "a.tar", members).parent


def levels_and_labels(loader):
    pairs = []
    for batch in loader:
        rows = batch if loader.collate_fn is list else zip(*batch, strict=True)
        pairs += [(int(np.asarray(image).flat[0]), int(label)) for image, label in rows]
    return sorted(pairs)


def in_place(new, old):
    for file in new.iterdir():
        times = os.stat(old / file.name)
        (old / file.name).write_bytes(file.read_bytes())
        os.utime(old / file.name, ns=(times.st_atime_ns, times.st_mtime_ns))


def by_renaming(new, old):
    for file in new.iterdir():
        file.replace(old / file.name)


def with_the_folder(new, old):
    old.rename(old.with_name("earlier"))
    new.rename(old)


@pytest.mark.parametrize("replace", [in_place, by_renaming, with_the_folder])
@pytest.mark.parametrize("cached", [False, True], ids=["direct", "cached"])
@pytest.mark.parametrize("kind", ["tars", "pack"])
def test_shards_with_other_samples_are_refused(tmp_path, kind, cached, replace):
    old = write_shards(kind, tmp_path / "shards", range(COUNT))
    new = write_shards(kind, tmp_path / "new", range(COUNT, 0, -1))
    cache = tmp_path / "cache" if cached else False
    loaders = [
        stoker.DataLoader(stoker.Shards(old, cache=cache), 4, seed=1, output="numpy", **arguments)
        for arguments in LOADERS.values()
    ]
    single = stoker.Shards(old, cache=cache)
    for loader in loaders:
        assert levels_and_labels(loader) == [(n, n) for n in range(COUNT)]
    assert single[3][1] == 3

    replace(new, old)
    for read in [*(lambda one=one: next(iter(one)) for one in loaders), lambda: single[3]]:
        with pytest.raises(OSError, match=r"\.tar has changed since it was opened") as error:
            read()
        assert not isinstance(error.value, stoker.DataError)
    again = stoker.DataLoader(stoker.Shards(old, cache=cache), 4, output="numpy")
    assert levels_and_labels(again) == [(n, n) for n in range(1, COUNT + 1)]


@pytest.mark.parametrize("kind", ["tars", "pack"])
def test_a_new_mode_or_an_equal_copy_ends_no_job(tmp_path, kind):
    place = write_shards(kind, tmp_path / "shards", range(COUNT))
    loader = stoker.DataLoader(stoker.Shards(place), 4, output="numpy")
    expected = levels_and_labels(loader)
    for file in place.iterdir():
        file.chmod(0o600)
    assert levels_and_labels(loader) == expected
    by_renaming(shutil.copytree(place, tmp_path / "copy"), place)
    assert levels_and_labels(loader) == expected


@pytest.mark.parametrize("arguments", LOADERS.values(), ids=LOADERS)
def test_a_cached_file_that_is_rewritten_between_epochs(tmp_path, arguments):
    files = [grey(0, tmp_path / f"{n}.png") for n in range(100)]
    dataset = stoker.ImageList(files, range(100), cache=tmp_path / "cache")
    loader = stoker.DataLoader(dataset, 10, seed=1, output="numpy", **arguments)
    for level in (0, 7, 9):
        grey(level, files[77])
        assert levels_and_labels(loader)[-1] == (level, 77 if level else 99)
        assert np.asarray(dataset[77][0]).flat[0] == level


# Some of a pack's shards.


@pytest.fixture(scope="module", params=["--shard-samples=20", "--short-side=8", "--keep-original"])
def three_shards(request, folder, make_pack):
    return make_pack(folder, *{request.param, "--shard-samples=20"})


def status_and_text(*arguments):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=240)
    return done.returncode, done.stdout + done.stderr


def test_shards_without_their_manifest_are_refused(three_shards, tmp_path):
    copy = tmp_path / "copy"
    copy.mkdir()
    shards = [shutil.copy(three_shards / f"shard-00000{n}.tar", copy) for n in (1, 2)]
    for path in (copy, copy / "*.tar", copy / "shard-00000{1..2}.tar", shards, shards[1]):
        with pytest.raises(stoker.DataError, match=r"has lost its manifest\.json"):
            stoker.Shards(path)
    for arguments, expected in ((["verify", copy], 1), (["pack", *shards, tmp_path / "new"], 2)):
        status, text = status_and_text(*arguments)
        assert status == expected and "has lost its manifest.json" in text
    assert len(stoker.Shards(copy, image_field="tiles;jpg;png;webp")) == 30


def test_some_shards_of_a_pack_are_refused_and_all_are_the_pack(three_shards, tmp_path):
    shards = sorted(three_shards.glob("*.tar"))
    for path in (shards[0], shards[:2], shards[::-1], three_shards / "shard-00000[12].tar"):
        with pytest.raises(stoker.UsageError, match=f"Name the pack's folder, {three_shards}"):
            stoker.Shards(path)
    for arguments in (["verify", shards[0]], ["pack", *shards[:2], tmp_path / "new"]):
        status, text = status_and_text(*arguments)
        assert status == 2 and "Name the pack's folder" in text
    whole = stoker.Shards(three_shards)
    for path in (shards, three_shards / "*.tar"):
        named = stoker.Shards(path)
        assert (named.classes, named.targets) == (whole.classes, whole.targets)
        assert stoker.DataLoader(named).explain() == stoker.DataLoader(whole).explain()


def test_another_programs_tars_may_have_the_same_names(tmp_path):
    members = {"000000000.jpg": picture(0), "000000000.cls": b"4"}
    path = write_tar(tmp_path / "shard-000000.tar", members)
    (tmp_path / "manifest.json").write_text("{}")
    with open(path, "r+b") as file:  # As WebDataset's writer does, it names an owner.
        header = tarfile.TarInfo.frombuf(file.read(512), "utf-8", "strict")
        header.uname = "bigdata"
        file.seek(0)
        file.write(header.tobuf())
    assert stoker.Shards(path).targets == [4]
