"""ImageFolder lists what torchvision lists, and copes where torchvision does not."""

import os
import pickle
import random
import unicodedata

import numpy as np
import pytest
import torchvision
from PIL import Image

import stoker


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def draw(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), level).save(path, "PNG")


def takes_any_bytes(folder):
    try:
        (folder / os.fsdecode(b"\xe9")).touch()
    except OSError:
        return False
    return True


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("seed", range(5))
def test_order_and_labels_are_torchvisions(tmp_path, seed):
    rng = random.Random(seed)
    letters = [c.encode() for c in "aB0- ~\u00e9\ud55c\uff21\U0001f600"]
    if takes_any_bytes(tmp_path):
        letters += [b"\x80", b"\xc3", b"\xe9", b"\xff"]
    extensions = [*torchvision.datasets.folder.IMG_EXTENSIONS, ".JPG", ".TiFf", ".gif", ".jpg.txt"]

    def word(longest):
        return os.fsdecode(b"".join(rng.choices(letters, k=rng.randint(1, longest))))

    root = tmp_path / "root"
    for name in [word(2) for _ in range(8)]:
        touch(root / name, "1.jpg")
        for _ in range(60):
            folders = [word(2) for _ in range(rng.randint(0, 3))]
            touch(root.joinpath(name, *folders), word(3) + rng.choice(extensions))
    touch(tmp_path, "elsewhere/1.jpg")
    (root / "linked").symlink_to(tmp_path / "elsewhere")

    ours, theirs = stoker.ImageFolder(root), torchvision.datasets.ImageFolder(root)
    assert ours.samples == theirs.samples
    assert ours.targets == theirs.targets
    assert ours.classes == theirs.classes
    assert ours.class_to_idx == theirs.class_to_idx


def test_what_is_left_out_reaches_the_user_as_warnings(tmp_path):
    touch(tmp_path, "a/1.jpg", "b/1.jpg", "a/._1.jpg", ".DS_Store", ".ipynb_checkpoints/x.jpg")
    (tmp_path / "a/loop").symlink_to(".")
    (tmp_path / "b/2.jpg").symlink_to("gone")
    with pytest.warns(UserWarning) as caught:
        dataset = stoker.ImageFolder(tmp_path)
    assert dataset.targets == [0, 1]
    for warning, name in zip(caught, [".ipynb_checkpoints", "a/loop", "b/2.jpg"], strict=True):
        assert name in str(warning.message)


def test_a_kept_listing_gives_the_same_warnings(tmp_path):
    touch(tmp_path / "root", "1/1.jpg", "10/1.jpg", "2/notes.txt", ".hidden/x.jpg")
    found = []
    for cache in (None, tmp_path / "cache", tmp_path / "cache"):
        with pytest.warns(UserWarning) as caught:
            samples = stoker.ImageFolder(tmp_path / "root", cache=cache).samples
        found.append((samples, [str(warning.message) for warning in caught]))
    assert len(found[0][1]) == 4
    assert found == [found[0]] * 3


def test_validation_takes_the_training_classes(tmp_path):
    touch(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "train/c/1.jpg", "val/a/1.jpg", "val/c/1.jpg")
    train = stoker.ImageFolder(tmp_path / "train")
    for classes in (train.classes, {"c": 2, "b": 1, "a": 0}, np.array(train.classes)):
        validation = stoker.ImageFolder(tmp_path / "val", classes=classes)
        assert validation.targets == [0, 2]
        assert validation.class_to_idx == train.class_to_idx
    with pytest.raises(stoker.UsageError, match="not among the 2 given classes: b"):
        stoker.ImageFolder(tmp_path / "train", classes=["a", "c"])
    for wrong in ("abc", {"a", "b", "c"}, {"a": 1, "c": 3}, 3, [None]):
        with pytest.raises(stoker.UsageError, match="classes must list"):
            stoker.ImageFolder(tmp_path / "val", classes=wrong)


def test_the_advice_on_numbers_works(tmp_path):
    touch(tmp_path, "0/1.jpg", "1/1.jpg", "2/1.jpg", "10/1.jpg")
    with pytest.warns(UserWarning, match=r"classes=sorted\(dataset.classes, key=int\)"):
        dataset = stoker.ImageFolder(tmp_path)
    assert dataset.targets == [0, 1, 2, 3]
    ordered = stoker.ImageFolder(tmp_path, classes=sorted(dataset.classes, key=int))
    assert ordered.targets == [0, 1, 3, 2]
    assert stoker.ImageFolder(tmp_path, classes=range(11)).targets == [0, 1, 10, 2]


def test_classes_match_either_spelling(tmp_path):
    names = ["\u0438\u044f", "\u0439\u043e\u0434", "\ud55c\uad6d", "\u3042"]
    for form in ("NFC", "NFD"):
        touch(tmp_path / form, *(unicodedata.normalize(form, f"{name}/1.jpg") for name in names))
    whole = stoker.ImageFolder(tmp_path / "NFC")
    with pytest.warns(UserWarning, match="NFD.*classes="):
        parts = stoker.ImageFolder(tmp_path / "NFD")

    def labels(dataset):
        paths = (os.path.relpath(path, dataset.root) for path, _ in dataset.samples)
        return list(
            zip((unicodedata.normalize("NFC", p) for p in paths), dataset.targets, strict=True)
        )

    assert labels(parts) != labels(whole)
    assert labels(stoker.ImageFolder(tmp_path / "NFD", classes=whole.classes)) == labels(whole)
    assert labels(stoker.ImageFolder(tmp_path / "NFC", classes=parts.classes)) == labels(parts)


def test_every_letter_with_parts_matches_them(tmp_path):
    known = unicodedata.ucd_3_2_0  # which every Python has
    letters = [c for c in map(chr, range(0x30000)) if known.category(c) not in ("Cn", "Cs")]
    letters = [c for c in letters if not unicodedata.is_normalized("NFD", c)]
    random.Random(0).shuffle(letters)
    names = ["".join(letters[start : start + 20]) for start in range(0, len(letters), 20)]
    touch(tmp_path, *(f"{name}/1.jpg" for name in names))
    classes = [unicodedata.normalize("NFD", name) for name in names]
    assert sorted(stoker.ImageFolder(tmp_path, classes=classes).targets) == list(range(len(names)))


def test_images_in_the_root_point_to_image_list(tmp_path):
    touch(tmp_path, "1.jpg")
    with pytest.raises(stoker.UsageError, match="ImageList"):
        stoker.ImageFolder(tmp_path)


def test_a_bad_file_is_named_whatever_its_bytes(tmp_path):
    if not takes_any_bytes(tmp_path):
        pytest.skip("this file system wants UTF-8")
    touch(tmp_path, os.fsdecode(b"caf\xe9/1.jpg"))
    with pytest.raises(stoker.DataError, match=r"caf\\xe9/1\.jpg"):
        stoker.ImageFolder(tmp_path)[0]


def test_a_listed_pipe_is_an_error_not_a_wait(tmp_path):
    os.mkfifo(tmp_path / "1.jpg")
    with pytest.raises(OSError, match=r"1\.jpg: it is a pipe"):
        stoker.ImageList([tmp_path / "1.jpg"], [0])[0]


def test_a_copy_keeps_its_files_when_the_folder_and_the_directory_change(tmp_path, monkeypatch):
    draw(tmp_path / "root/a/1.png", 10)
    monkeypatch.chdir(tmp_path)
    datasets = [stoker.ImageFolder("root"), stoker.ImageList(["root/a/1.png"], [0])]
    draw(tmp_path / "root/a/0.png", 20)
    monkeypatch.chdir("root")
    for dataset in pickle.loads(pickle.dumps(datasets)):
        assert len(dataset) == 1
        assert (np.asarray(dataset[0][0]) == 10).all()
