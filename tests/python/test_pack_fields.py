"""Packs that keep every field."""

import io
import json
import shutil
import subprocess
import tarfile

import captioned
import pytest
import torch
import webdataset
from captioned import plain
from PIL import Image
from tars import COMMAND, content_of, numbered, picture, stoker_pack, write_tar

import stoker

MADE = captioned.samples()


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    return captioned.write_tars(tmp_path_factory.mktemp("tars"), MADE)


def version_of(pack):
    return json.loads((pack / "manifest.json").read_text())["version"]


def test_a_flat_folder_and_its_tars_give_the_same_pack_from_the_command_and_python(tars, tmp_path):
    folder = captioned.write_folder(tmp_path / "folder", MADE)
    said = stoker_pack(folder, tmp_path / "a", "--shard-samples", 5, "--threads", 1).stdout
    assert "Packed 24 samples" in said
    assert "with the fields cls, jpg, json, mask.png, txt" in said
    stoker_pack(tars, tmp_path / "b", "--shard-samples", 5)
    stoker.pack(stoker.Shards(tars, cache=tmp_path / "cache"), tmp_path / "c", shard_samples=5)
    stoker_pack(tmp_path / "a", tmp_path / "d", "--shard-samples", 5)
    assert [content_of(tmp_path / name) for name in "bcd"] == [content_of(tmp_path / "a")] * 3
    assert plain(list(stoker.Records(tmp_path / "a"))) == plain(list(stoker.Records(folder)))


def test_only_a_pack_that_needs_fields_has_the_new_version(pack, tmp_path):
    stoker_pack(write_tar(tmp_path / "a.tar", numbered(range(3))), tmp_path / "a")
    stoker_pack(write_tar(tmp_path / "b.tar", numbered([1]) | {"1.txt": b""}), tmp_path / "b")
    assert [version_of(path) for path in (pack, tmp_path / "a", tmp_path / "b")] == [1, 1, 2]
    assert plain(list(stoker.Records(tmp_path / "a"))) == plain(
        list(stoker.Records(tmp_path / "a.tar"))
    )


def test_the_chosen_fields_are_the_packs_defaults(tars, tmp_path):
    stoker_pack(tars, tmp_path / "pack", "--image-field", "mask.png", "--label-field", "json:score")
    for options in (
        {},
        {"image_field": "jpg", "label_field": "txt"},
        {"label_field": None},
        {"label_field": "cls;txt"},
    ):
        defaults = {"image_field": "mask.png", "label_field": "json:score"}
        wanted = stoker.Shards(tars, **defaults | options)
        assert plain(list(stoker.Shards(tmp_path / "pack", **options))) == plain(list(wanted))


def test_captions_pack_without_options_and_then_need_a_choice(tmp_path):
    members = {"0.jpg": picture(0), "0.txt": b"a cat", "1.txt": b"its image failed"}
    stoker_pack(write_tar(tmp_path / "a.tar", members), tmp_path / "pack")
    assert len(stoker.Records(tmp_path / "pack")) == 2
    with pytest.raises(stoker.DataError, match='no field "cls": its fields are jpg, txt'):
        stoker.Shards(tmp_path / "pack")
    with pytest.raises(stoker.DataError, match=r"Sample 1 in .* has no image"):
        stoker.Shards(tmp_path / "pack", label_field="txt")


def test_python_packs_chosen_samples_fields_and_labels(tars, tmp_path):
    records = stoker.Records(tars, fields=["jpg", "txt"])
    stoker.pack(torch.utils.data.Subset(records + records, [30, 1]), tmp_path / "some")
    assert plain(list(stoker.Records(tmp_path / "some"))) == plain([records[6], records[1]])

    paths = sorted(captioned.write_folder(tmp_path / "folder", MADE).glob("*.jpg"))[:2]
    for number, labels in enumerate([["007", "12"], [{"boxes": [[1, 2]]}, {"boxes": []}]]):
        dataset = stoker.ImageList(paths, labels)
        stoker.pack(dataset, tmp_path / str(number))
        assert plain(list(stoker.Shards(tmp_path / str(number)))) == plain(list(dataset))
    with pytest.raises(stoker.UsageError, match="what JSON can hold"):
        stoker.pack(stoker.ImageList(paths, [{1}, {2}]), tmp_path / "sets")

    edited = stoker.Shards(tars, label_field="json:score")
    edited.targets = range(24)
    stoker.pack(edited, tmp_path / "edited")
    assert stoker.Shards(tmp_path / "edited").targets == list(range(24))
    assert stoker.Shards(tmp_path / "edited", label_field="json:score").targets[1] == 0.25


def test_webdataset_reads_a_pack_of_originals(tars, tmp_path):
    stoker_pack(tars, tmp_path / "pack", "--keep-original")
    samples = webdataset.WebDataset(str(tmp_path / "pack/shard-000000.tar"), shardshuffle=0)
    fields = [{k: v for k, v in one.items() if not k.startswith("__")} for one in samples]
    assert fields == list(MADE.values())


def test_shrinking_leaves_masks_alone(tars, tmp_path):
    errors = stoker_pack(tars, tmp_path / "pack", "--short-side", 16, status=2).stderr
    assert "would spoil a mask" in errors
    stoker_pack(tars, tmp_path / "pack", "--short-side", 16, "--image-field", "jpg")
    sample = stoker.Records(tmp_path / "pack")[0]
    assert min(sample["jpg"].size) == 16
    assert plain(sample["mask.png"]) == plain(Image.open(io.BytesIO(MADE["000000"]["mask.png"])))


def test_damage_to_any_field_is_found(tars, tmp_path):
    stoker_pack(tars, tmp_path / "pack")
    shard = tmp_path / "pack/shard-000000.tar"
    with tarfile.open(shard) as archive:
        offset = archive.getmember("000000000.txt").offset_data
    with shard.open("r+b") as file:
        file.seek(offset)
        file.write(b"A")
    with pytest.raises(stoker.DataError, match=r"checksum is wrong for sample 0 \(000000.txt"):
        stoker.Records(tmp_path / "pack")[0]
    assert stoker.Shards(tmp_path / "pack")[0][1] == 0

    shutil.copy(shard, tmp_path / "copied.tar")
    with pytest.raises(stoker.DataError, match="has lost its manifest"):
        stoker.Records(tmp_path / "copied.tar")


def test_packing_goes_on_after_a_bad_file_and_sees_a_new_caption(tmp_path):
    folder = captioned.write_folder(tmp_path / "folder", MADE)
    (folder / "000023.mask.png").write_bytes(b"")
    errors = stoker_pack(folder, tmp_path / "pack", "--shard-samples", 6, status=1).stderr
    assert "000023.mask.png is empty" in errors
    (folder / "000023.mask.png").write_bytes(MADE["000023"]["mask.png"])
    (folder / "000001.txt").write_text("new")
    said = stoker_pack(folder, tmp_path / "pack", "--shard-samples", 6).stdout
    assert "12 images kept from an earlier run" in said
    assert plain(list(stoker.Records(tmp_path / "pack"))) == plain(list(stoker.Records(folder)))


def test_a_subfolder_never_takes_the_place_of_a_flat_folders_images(tmp_path):
    made = {name: {"jpg": picture(1), "txt": name.encode()} for name in "abc"}
    folder = captioned.write_folder(tmp_path / "flat", made)
    captioned.write_folder(folder / "old", {"d": {"jpg": picture(1), "txt": b"d"}})
    result = subprocess.run([COMMAND, "pack", folder, tmp_path / "pack"], capture_output=True)
    assert result.returncode == 2
    assert b"holds 3 images itself and only 1 in subfolders" in result.stderr
    stoker_pack(folder, tmp_path / "pack", "--label-field", "txt")
    assert stoker.Shards(tmp_path / "pack").targets == list("abcd")
