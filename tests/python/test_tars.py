"""WebDataset tars as people have them, read in place."""

import io
import json
import os
import pickle
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import webdataset
from batches import augment, one_pass, shuffled
from PIL import Image
from tars import content_of, numbered, picture, stoker_pack, tars_of, write_tar

import stoker


def pixels_of(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def assert_samples(dataset, expected):
    """`expected` has each sample's file and label."""
    assert dataset.targets == [label for _, label in expected]
    for index, (content, _) in enumerate(expected):
        assert np.array_equal(dataset[index][0], pixels_of(content))


def assert_numbered(dataset, numbers):
    assert_samples(dataset, [(picture(n), n) for n in numbers])


def refusal(path, kind=stoker.DataError, **options):
    with pytest.raises(kind) as error:
        stoker.Shards(path, **options)
    return str(error.value)


@pytest.fixture
def tar(tmp_path):
    return tmp_path / "shard.tar"


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_folder_its_tars_and_its_pack_give_the_same_batches(folder, pack, tmp_path, shuffle):
    files = stoker.ImageFolder(folder, augment())
    tars = tars_of(files, tmp_path / "tars", 16)
    loaders = [
        shuffled(dataset, shuffle=shuffle)
        for dataset in (
            files,
            stoker.Shards(tars, augment()),
            stoker.Shards(tars, augment(), cache=tmp_path / "cache"),
            stoker.Shards(pack, augment()),
        )
    ]
    for _ in range(2):
        first, *others = map(one_pass, loaders)
        assert others == [first] * 3
    assert loaders[1].state_dict() == loaders[0].state_dict()
    assert loaders[2].dataset.cache_info().hits >= len(files)


def test_every_way_to_name_tars(tmp_path, monkeypatch):
    root = tmp_path / "data [old]"
    for number in range(11):
        write_tar(root / f"train-{number:03}.tar", numbered([number]))
    write_tar(root / "val/v.tar", numbered([20]))
    # What other programs leave beside their shards.
    for name in ("._train-000.tar", "manifest.json", "index.bin", "_info.json"):
        (root / name).write_text("{}")
    monkeypatch.chdir(root)
    for path, numbers in [
        (root, range(11)),
        (os.fsencode(root / "train-003.tar"), [3]),
        (root / "*.tar", range(11)),
        ("train-00[2-3].ta?", [2, 3]),
        ("*/*.tar", [20]),
        (root / "train-{008..010}.tar", [8, 9, 10]),
        ("train-00{2..0}.tar", [2, 1, 0]),
        ("{val/*,train-001}.tar", [20, 1]),
        (["train-005.tar", root / "val", "train-00{0,1}.tar"], [5, 20, 0, 1]),
        (root.glob("val/*"), [20]),
    ]:
        assert stoker.Shards(path).targets == list(numbers), path

    assert "train-011.tar" in refusal("train-{009..011}.tar", FileNotFoundError)
    assert "No file matches" in refusal("test-*.tar", stoker.UsageError)
    assert "list of shards is empty" in refusal([], stoker.UsageError)
    assert "more than 1000000" in refusal("{0..9999}{0..9999}.tar", stoker.UsageError)
    assert "has shards in its subfolders" in refusal(tmp_path, stoker.UsageError)


def test_the_tars_folder_is_only_read_and_needs_no_place_for_indexes(tar, monkeypatch):
    write_tar(tar, numbered([1, 2]))
    before = os.stat(tar.parent).st_mtime_ns, content_of(tar.parent)
    assert_numbered(stoker.Shards(tar.parent), [1, 2])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tar / "no folder"))
    assert_numbered(stoker.Shards(tar.parent), [1, 2])
    assert (os.stat(tar.parent).st_mtime_ns, content_of(tar.parent)) == before


def test_a_pickle_opens_the_same_tars(tar, monkeypatch):
    write_tar(tar, {"0.a.jpg": picture(0), "0.b.jpg": picture(1), "0.id": b"7"})
    monkeypatch.chdir(tar.parent)
    saved = pickle.dumps(stoker.Shards("*.tar", image_field="b.jpg", label_field="id"))
    write_tar(tar.with_name("later.tar"), numbered([5]))
    monkeypatch.chdir("/")
    assert_samples(pickle.loads(saved), [(picture(1), 7)])
    write_tar(tar, {"0.b.jpg": picture(1), "0.id": b"8"})
    with pytest.raises(stoker.DataError, match="other samples"):
        pickle.loads(saved)


def test_a_tar_that_changes_under_a_dataset_is_no_bad_image(tar):
    dataset = stoker.Shards(write_tar(tar, numbered([1, 2])))
    write_tar(tar, numbered(range(3, 30)))
    with pytest.raises(OSError, match="has changed since it was opened") as error:
        dataset[0]
    assert not isinstance(error.value, stoker.DataError)


def test_desktop_litter_is_ignored_and_folders_are_classes(tar):
    litter = [
        ".DS_Store",
        "Thumbs.db",
        "__MACOSX/a/._1.jpg",
        "a/._1.jpg",
        ".ipynb_checkpoints/x.jpg",
    ]
    members = {f"./train/{name}": bytes(4096) for name in litter}
    write_tar(tar, members | {"./train/b/1.jpg": picture(2), "./train/a/1.jpg": picture(1)})
    with pytest.warns(UserWarning, match="2 folders are the classes") as caught:
        dataset = stoker.Shards(tar)
    assert len(caught) == 1
    assert dataset.classes == ["a", "b"]
    assert_samples(dataset, [(picture(2), 1), (picture(1), 0)])


def test_classes_give_folders_their_labels_and_name_those_of_members(tar, pack):
    write_tar(tar, {"dog/1.jpg": picture(1), "ant/2.jpg": picture(2)})
    with pytest.warns(UserWarning, match="folders are the classes"):
        dataset = stoker.Shards(tar, classes=["dog", "cat", "ant"])
    for each in (dataset, pickle.loads(pickle.dumps(dataset))):
        assert each.class_to_idx == {"dog": 0, "cat": 1, "ant": 2}
        assert_samples(each, [(picture(1), 0), (picture(2), 2)])
    with pytest.raises(stoker.UsageError, match="not among the 1 given classes: ant"):
        stoker.Shards(tar, classes=["dog"])

    write_tar(tar, numbered([2, 0]))
    assert stoker.Shards(tar, classes=["a", "b", "c"]).classes == ["a", "b", "c"]
    with pytest.raises(stoker.UsageError, match="a whole number from 0 to 1"):
        stoker.Shards(tar, classes=["a", "b"])

    own = stoker.Shards(pack).classes
    assert stoker.Shards(pack, classes=own).classes == own
    with pytest.raises(stoker.UsageError, match="classes are fixed"):
        stoker.Shards(pack, classes=own[::-1])


def test_fields_have_any_case_and_strays_are_counted(tar):
    members = {"1.JPG": picture(1), "1.CLS": b"1", "2.Jpeg": picture(2), "2.cls": b"2"}
    write_tar(
        tar, members | {"2.txt": b"a caption", "notes.txt": b"", "README": b"", "__meta__": b""}
    )
    with pytest.warns(UserWarning, match=r"left out \(1 without an extension, 1 \.txt\)"):
        assert_numbered(stoker.Shards(tar), [1, 2])


def test_a_key_ends_at_the_first_dot_of_the_last_name(tar):
    write_tar(tar, {"v1.0/a.b.jpg": picture(3), "v1.0/a.cls": b"3"})
    assert f"Sample v1.0/a in {tar} has no image: its fields are b.jpg, cls" in refusal(tar)
    assert_numbered(stoker.Shards(tar, image_field="b.jpg"), [3])
    message = refusal(tar, image_field="b.jpg", label_field="label")
    assert 'no field "label": its fields are b.jpg, cls' in message


def test_an_image_field_is_never_guessed(tar):
    write_tar(tar, numbered([1]) | {"1.png": picture(9, "PNG")} | numbered([2]))
    assert "several images: its fields are jpg, cls, png" in refusal(tar)
    assert_numbered(stoker.Shards(tar, image_field="jpg"), [1, 2])
    assert_samples(
        stoker.Shards(tar, image_field="png;jpg"), [(picture(9, "PNG"), 1), (picture(2), 2)]
    )
    assert "Sample 2 in" in refusal(tar, image_field="png")


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_long_and_foreign_keys(tar, dialect):
    keys = ["d" * 59 + "/" + "k" * 60, "caf\udce9", "한국어", "n" * 96]
    if dialect != tarfile.USTAR_FORMAT:
        keys += ["k" * 120, "k" * 120 + "x", "deep/" * 200 + "k"]
    members = {f"{key}.jpg": picture(n) for n, key in enumerate(keys)}
    members |= {f"{key}.cls": b"%d" % n for n, key in enumerate(keys)}
    options = {"pax_headers": {"comment": "global"}} if dialect == tarfile.PAX_FORMAT else {}
    dataset = stoker.Shards(write_tar(tar, members, format=dialect, **options))
    assert_numbered(dataset, range(len(keys)))
    assert dataset._catalog.relative_paths() == [f"{key}.jpg" for key in keys]


def test_what_the_tar_program_writes(tmp_path, tar):
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    for name, content in numbered([1]).items():
        (source / name).write_bytes(content)
        os.link(source / name, source / "sub" / name)
    subprocess.run(["tar", "-cf", tar, "-C", source, "."], check=True)
    assert_numbered(stoker.Shards(tar), [1, 1])

    (source / "sub/1.jpg").unlink()
    (source / "sub/1.jpg").symlink_to("../1.jpg")
    subprocess.run(["tar", "-cf", tar, "-C", source, "."], check=True)
    assert f"sub/1.jpg in {tar} is only a link to ../1.jpg" in refusal(tar)


def test_a_samples_members_need_not_be_neighbours(tar):
    write_tar(tar, {"0.jpg": picture(0), "1.jpg": picture(1), "0.cls": b"0", "1.cls": b"1"})
    assert_numbered(stoker.Shards(tar), [0, 1])


def test_a_key_may_recur_in_another_tar_only(tar, tmp_path):
    other = write_tar(tmp_path / "other.tar", {"0.jpg": picture(5), "0.cls": b"5"})
    assert_numbered(stoker.Shards([write_tar(tar, numbered([0])), other]), [0, 5])
    write_tar(tar, [*numbered([0, 1]).items(), ("0.jpg", picture(5))])
    assert f"0.jpg in {tar} occurs twice" in refusal(tar)


def test_a_tar_that_is_cut_short_names_the_offset(tar):
    whole = write_tar(tar, numbered(range(3))).read_bytes()
    with tarfile.open(tar) as archive:
        member = archive.getmember("2.jpg")
    for size, message in [
        (member.offset, f"nor its end marker at byte {member.offset}, after 1.cls"),
        (member.offset_data + 9, f"inside 2.jpg, which starts at byte {member.offset_data}"),
        (0, "is empty"),
    ]:
        tar.write_bytes(whole[:size])
        assert refusal(tar).startswith(str(tar))
        assert message in refusal(tar)
    tar.write_bytes(whole[: member.offset] + bytes(5 << 20))
    assert f"only zeros from byte {member.offset} on" in refusal(tar)
    tar.write_text("<!DOCTYPE html>" * 100)
    assert 'is not a tar: it starts with "<!DOCTYPE"' in refusal(tar)


def test_joined_tars_lose_no_sample(tar):
    tar.write_bytes(b"".join(write_tar(tar, numbered([n])).read_bytes() for n in (1, 2)))
    assert_numbered(stoker.Shards(tar), [1, 2])


def labelled(tar, field, contents, choice=None):
    members = {}
    for number, content in enumerate(contents):
        members |= {f"{number}.jpg": picture(0), f"{number}.{field}": content}
    return stoker.Shards(write_tar(tar, members), label_field=choice or field)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_a_class_as_editors_write_it(tar):
    spellings = [b"3", b"3\r\n", b"\xef\xbb\xbf3", b" 3\t", b"003", b"+3", b"3.0"]
    labels = labelled(tar, "cls", [*spellings, b"-1"]).targets
    assert list(map(repr, labels)) == ["3"] * len(spellings) + ["-1"]


@pytest.mark.parametrize(
    "content", [b"cat", b"", b"3.5", b"3 4", b"1,000", b"[3]", b"9" * 20, b"3\x00x"]
)
def test_what_is_no_class_names_its_member(tar, content):
    with pytest.raises(stoker.DataError, match=f"^1.cls in {tar} (holds|is empty)"):
        labelled(tar, "cls", [b"0", content])


@pytest.mark.parametrize(
    "content", ["3\r\n".encode("utf-16"), "3".encode("utf-16-le"), b"\xfe\xff\x003", b"3\xa0"]
)
def test_a_label_that_is_not_utf_8_is_refused(tar, content):
    with pytest.raises(stoker.DataError, match=f"^1.cls in {tar} holds .* not UTF-8 text"):
        labelled(tar, "cls", [b"0", content])


def test_labels_of_other_kinds(tar):
    assert labelled(tar, "score", [b"2", b"0.25"]).targets == [2.0, 0.25]
    assert labelled(tar, "box", [b"[1, 2]", b"[3, 4]"]).targets == [[1, 2], [3, 4]]
    records = [json.dumps({"Label": n, "url": "x"}).encode() for n in (4, "5")]
    gaps = json.dumps({"a": float("nan"), 'b"NaN': 6, "c": -float("inf")}).encode()
    assert labelled(tar, "json", [gaps], 'json:b"NaN').targets == [6]
    assert labelled(tar, "json", records, "json:Label").targets == [4, 5]
    vectors = np.arange(6, dtype=np.float16).reshape(2, 3)
    label = labelled(tar, "npy", map(npy, vectors))[1][1]
    assert (np.asarray(label).dtype, label.tolist()) == (np.float16, [3, 4, 5])

    assert labelled(tar, "json", [b"[1, 2]", b"[3]"]).targets == [[1, 2], [3]]
    for array in (vectors, np.array(["a"])):
        assert labelled(tar, "npy", [npy(array)])[0][1].tolist() == array.tolist()

    for field, contents, choice, message in [
        ("json", records, "json:label", 'no key "label", only {"Label", "url"}'),
        ("json", [*records, b'{"Label": "x"}'], "json:Label", '"x" under "Label"'),
        ("json", [gaps], "json:a", 'a JSON null under "a"'),
        ("json", [b'{"a": 1,}'], "json:a", "not a valid JSON object"),
        ("npy", [npy(vectors[0])[:-1]], None, "size"),
    ]:
        with pytest.raises(stoker.DataError, match=message):
            labelled(tar, field, contents, choice)


def test_tars_without_labels(tar, tmp_path):
    write_tar(tar, {"0.jpg": picture(0), "0.txt": b"a caption"})
    assert "label_field=None" in refusal(tar)
    assert stoker.Shards(tar, label_field=None).targets == [-1]
    write_tar(tar, {"0.jpg": picture(0)})
    with pytest.warns(UserWarning, match="every label is -1"):
        assert stoker.Shards(tar).targets == [-1]
    other = write_tar(tmp_path / "other.tar", numbered([1]))
    assert f"{tar} has no labels, but other tars have" in refusal([other, tar])


def test_a_bad_image_is_named_with_its_tar(tar):
    dataset = stoker.Shards(write_tar(tar, numbered([0]) | {"1.jpg": b"", "1.cls": b"1"}))
    with pytest.raises(stoker.DataError, match=f"^1.jpg in {tar} is empty"):
        dataset[1]


def test_compressed_tars_are_packed_but_not_read_in_place(folder, tmp_path):
    files = stoker.ImageFolder(folder, augment())
    zipped = tars_of(files, tmp_path / "zipped", 20, "tar.gz", "w:gz")
    stoker_pack(zipped, tmp_path / "pack")
    packed = stoker.Shards(tmp_path / "pack", augment())
    assert one_pass(shuffled(packed)) == one_pass(shuffled(files))

    misnamed = shutil.copy(zipped / "000.tar.gz", tmp_path / "misnamed.tar")
    for path in (zipped, misnamed):
        message = refusal(path, stoker.UsageError)
        assert "`stoker pack`" in message
        assert "`gunzip`" in message
    assert "unxz" in refusal(write_tar(tmp_path / "a.tar.xz", {}, "w:xz"), stoker.UsageError)


def test_pack_lists_every_problem_of_its_tars(tmp_path):
    write_tar(tmp_path / "tars/0.tar", numbered([0, 1, 2]) | {"0.cls": b"cat", "2.cls": b"dog"})
    cut = write_tar(tmp_path / "tars/1.tgz", numbered(range(9)), "w:gz")
    cut.write_bytes(cut.read_bytes()[:-4])
    paths = [*sorted((tmp_path / "tars").iterdir()), tmp_path / "gone.tar"]
    errors = stoker_pack(*paths, tmp_path / "pack", status=1).stderr
    for problem in ('"cat"', '"dog"', "1.tgz is cut short", "gone.tar: No such", "4 problems"):
        assert problem in errors
    assert not (tmp_path / "pack").exists()


def test_pack_takes_the_fields_and_the_classes_names(tar, tmp_path):
    write_tar(tar, {"0.a.jpg": picture(0), "0.b.jpg": picture(1), "0.json": b'{"y": 1}'})
    (tmp_path / "names").write_bytes(b"\xef\xbb\xbfcat\r\ndog\r\n")
    fields = ["--image-field", "b.jpg", "--label-field", "json:y"]
    stoker_pack(tar, tmp_path / "pack", *fields, "--classes", tmp_path / "names")
    packed = stoker.Shards(tmp_path / "pack")
    assert packed.classes == ["cat", "dog"]
    assert_samples(packed, [(picture(1), 1)])


@pytest.mark.parametrize(
    "names", ["made-cifar-{000000..000001}.tar", "image{1,2}.tar", "sample.tgz"]
)
def test_real_shards_give_what_webdataset_gives(shared_data, tmp_path, names):
    path = str(shared_data / "shards" / names)
    expected = [
        (sample.get("jpg") or sample["png"], int(sample.get("cls", -1)))
        for sample in webdataset.WebDataset(path, shardshuffle=0)
    ]
    stoker_pack(path, tmp_path / "pack")
    assert_samples(stoker.Shards(tmp_path / "pack"), expected)
    if not names.endswith("gz"):
        assert_samples(
            stoker.Shards(path, label_field="cls" if "cifar" in names else None), expected
        )
