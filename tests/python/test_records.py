"""stoker.Records: samples with any fields, from tars, folders and packs."""

import gzip
import io
import json
import os
import pickle
import shutil
import tarfile

import captioned
import numpy as np
import pytest
import torch
import webdataset
from captioned import augmented, plain
from PIL import Image, ImageOps
from tars import picture, stoker_pack, write_tar

import stoker

MADE = captioned.samples()


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    return captioned.write_forms(tmp_path_factory.mktemp("forms"), MADE)


def batches(dataset, **options):
    return [plain(batch) for batch in stoker.DataLoader(dataset, 5, **{"seed": 3} | options)]


def by_webdataset(path):
    def image(key, data):
        is_image = key.endswith((".jpg", ".png", ".webp", ".tif"))
        return Image.open(io.BytesIO(data)) if is_image else None

    samples = webdataset.WebDataset(list(map(str, path)), shardshuffle=0).decode(image)
    own = ("__url__", "__local_path__")
    return [{name: value for name, value in one.items() if name not in own} for one in samples]


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_every_form_gives_the_batches_of_a_plain_list(forms, shuffle):
    expected = by_webdataset(sorted(forms["tars"].iterdir()))

    class Plain:
        def __len__(self):
            return len(expected)

        def __getitem__(self, index):
            return augmented(expected[index])

    wanted = batches(Plain(), shuffle=shuffle, defer=False)
    for form, path in forms.items():
        assert batches(stoker.Records(path, augmented), shuffle=shuffle) == wanted, form
    for form in ("tars", "pack", "parquet"):
        dataset = stoker.Records(forms[form], augmented)
        assert batches(dataset, shuffle=shuffle, num_workers=2) == wanted, form
    assert batches(dataset, shuffle=shuffle, defer=False) == wanted


@pytest.mark.parametrize("form", ["folder", "tars", "pack", "parquet"])
def test_a_warm_cache_serves_all_fields(forms, tmp_path, form):
    wanted = batches(stoker.Records(forms[form], augmented), shuffle=True)
    for misses in (len(MADE), 0):
        dataset = stoker.Records(forms[form], augmented, cache=tmp_path)
        assert batches(dataset, shuffle=True) == wanted
        assert dataset.cache_info().misses == misses
    # Another choice of fields must not be served from those entries.
    name = captioned.field(forms[form], "txt")
    captions = stoker.Records(forms[form], fields=[name], cache=tmp_path)
    assert [one[name] for one in captions] == [one["txt"].decode() for one in MADE.values()]


def test_a_cache_notices_a_new_caption(forms, tmp_path):
    root = shutil.copytree(forms["folder"], tmp_path / "folder")
    dataset = stoker.Records(root, cache=tmp_path / "cache")
    assert dataset[0]["txt"] == dataset[0]["txt"] == "a dog on a sofa"
    (root / "000000.txt").write_text("a cat on a sofa")
    assert dataset[0]["txt"] == "a cat on a sofa"


def test_it_resumes_on_another_number_of_ranks_and_in_another_form(forms):
    def loader(form, rank, ranks):
        dataset = stoker.Records(forms[form], augmented)
        return stoker.DataLoader(dataset, 6 // ranks, True, seed=3, rank=rank, world_size=ranks)

    whole = [batch[0] for batch in loader("folder", 0, 1)]
    first = loader("tars", 0, 1)
    next(iter(first))
    others = [loader("pack", rank, 3) for rank in range(3)]
    for other in others:
        other.load_state_dict(first.state_dict())
    rest = [torch.cat([batch[0] for batch in step]) for step in zip(*others, strict=True)]
    assert plain(rest) == plain(whole[1:])


def test_tars_as_img2dataset_writes_them_give_what_webdataset_gives(tmp_path):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    grey = Image.open(io.BytesIO(picture(1))).convert("L")
    rows = [{name: row[name] for name in ("jpg", "txt", "json")} for row in MADE.values()][:12]
    del rows[1]["txt"], rows[2]["jpg"], rows[3]["json"]
    rows[4]["jpg"] = saved(grey, "JPEG")
    rows[5]["jpg"] = saved(grey.convert("CMYK"), "JPEG")
    rows[6]["jpg"] = saved(grey.convert("RGBA"), "PNG")
    rows[7]["json"] = json.dumps({"caption": "cut \ud83d", "exif": None}).encode()
    rows[8] |= {"webp": picture(8, "WEBP"), "depth.tif": saved(Image.fromarray(array), "TIFF")}
    rows[9] |= {"npy": array, "npz": {"a": array}, "cls": 7, "wav": b"RIFF\xff", "Text": b"x"}
    rows[10] |= {"json.gz": gzip.compress(b"[1]"), "bin": b""}
    for shard in range(2):
        with webdataset.TarWriter(str(tmp_path / f"{shard:05}.tar")) as writer:
            for n in range(6 * shard, 6 * shard + 6):
                fields = dict(rows[n])
                if "json.gz" in fields:
                    fields["json.gz"] = [1]
                writer.write({"__key__": f"{n:09}", **fields})
        (tmp_path / f"{shard:05}.parquet").write_bytes(b"the captions again")
        (tmp_path / f"{shard:05}_stats.json").write_text("{}")
    expected = plain(by_webdataset(sorted(tmp_path.glob("*.tar"))))
    assert [len(sample) for sample in expected[:4]] == [4, 3, 3, 3]

    packed = tmp_path.parent / f"{tmp_path.name}-pack"
    stoker_pack(tmp_path, packed, "--no-labels")
    for path in (tmp_path, packed):
        dataset = stoker.Records(path)
        assert plain(list(dataset)) == expected
        for options in ({}, {"num_workers": 1}, {"on_error": "replace"}):
            loader = stoker.DataLoader(dataset, 4, collate_fn=list, **options)
            assert plain([sample for batch in loader for sample in batch]) == expected


def test_a_mask_keeps_its_indices_in_any_format(tmp_path):
    mask = Image.open(io.BytesIO(captioned.mask(1, (9, 7))))
    deep = Image.fromarray(np.arange(63, dtype=np.uint16).reshape(7, 9) * 1000)
    masks = {"png": mask, "bmp": mask, "tif": deep, "seg.png": deep}
    members = {
        f"0.{name}": saved(image, Image.registered_extensions()[f".{name[-3:]}"])
        for name, image in masks.items()
    }
    tar = write_tar(tmp_path / "a.tar", members)
    stoker_pack(tar, tmp_path / "pack")
    for path in (tar, tmp_path / "pack"):
        sample = stoker.Records(path)[0]
        for name, image in masks.items():
            assert (sample[name].mode, sample[name].tobytes()) == (image.mode, image.tobytes())


def test_exif_orientation_is_the_same_from_a_tar_a_pack_and_a_cache(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [picture(1, exif=exif), picture(2, "PNG", exif=exif)]
    wanted = [ImageOps.exif_transpose(Image.open(io.BytesIO(file))) for file in files]
    tar = write_tar(tmp_path / "a.tar", {"0.jpg": files[0], "0.png": files[1]})
    stoker_pack(tar, tmp_path / "pack")

    def turned(sample):
        return [ImageOps.exif_transpose(sample[name]) for name in ("jpg", "png")]

    for path, cache in [(tar, None), (tmp_path / "pack", None), *[(tar, tmp_path / "cache")] * 2]:
        own = stoker.DataLoader(stoker.Records(path, turned, cache=cache), batch_size=None)
        assert plain(list(own)) == [plain(wanted)]
        sample = stoker.Records(path, exif_transpose=True, cache=cache)[0]
        assert plain([sample["jpg"], sample["png"]]) == plain(wanted)
        assert stoker.Records(path, cache=cache)[0]["jpg"].size == (24, 20)


def test_fields_that_are_not_chosen_are_not_read(tmp_path):
    video = os.urandom(1 << 20)
    members = {}
    for n in range(8):
        members |= {f"{n}.jpg": picture(n), f"{n}.mp4": video, f"{n}.txt": b"caption %d" % n}
    tar = write_tar(tmp_path / "a.tar", members)
    stoker_pack(tar, tmp_path / "pack")

    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    for path in (tar, tmp_path / "pack"):
        dataset = stoker.Records(path, lambda sample: sorted(sample), fields=["TXT", "jpg"])
        assert dataset.fields == ["jpg", "txt"]
        assert dataset[0] == ["__key__", "jpg", "txt"]
        if os.path.exists("/proc/self/io"):
            before = bytes_read()
            assert [dataset[n] for n in range(8)] == [dataset[0]] * 8
            assert bytes_read() - before < len(video)
        assert stoker.Records(path)[3]["mp4"] == video
    with pytest.raises(stoker.UsageError, match=r'"caption"\. Choose among: jpg, mp4, txt'):
        stoker.Records(tar, fields=["jpg", "caption"])


def npy_of(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


BAD = {
    "jpg": (picture(3, size=(64, 64))[:-400], "is cut short"),
    "mask.png": (captioned.mask(3, (64, 64))[:-400], "PNG|is cut short"),
    "txt": ("ça".encode("utf-16"), "not UTF-8"),
    "json": (b'{"a": 1,}', "not valid JSON"),
    "cls": (b"3.5", "not a whole number"),
    "npy": (npy_of(np.ones((3, 3)))[:-8], "is cut short"),
    "npz": (b"PK\x03\x04", "not a whole .npz"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_field_is_named_or_replaced(tmp_path, name):
    content, cause = BAD[name]
    made = dict(list(MADE.items())[:8])
    made["000003"] = made["000003"] | {name: content}
    tars = captioned.write_tars(tmp_path / "tars", made)
    folder = captioned.write_folder(tmp_path / "folder", made)
    stoker_pack(tars, tmp_path / "pack", "--keep-bad", "--no-labels")

    def whole(sample):
        sample["jpg"].load(), sample["mask.png"].load()
        return augmented(sample)

    results = []
    for path in (tars, folder, tmp_path / "pack"):
        dataset = stoker.Records(path, whole)
        for use in (lambda one: one[3], batches):
            with pytest.raises(stoker.DataError, match=rf"000003\.{name}.* ({cause})"):
                use(dataset)
        with pytest.warns(UserWarning, match=rf"000003\.{name}.*Another sample takes its place"):
            results.append(batches(dataset, on_error="replace", max_bad_share=1))
    assert results[1:] == results[:1] * 2
    assert len(results[0][0][2]) == 5


def test_a_missing_field_says_what_the_sample_has(forms):
    with pytest.raises(KeyError) as error:
        stoker.Records(forms["tars"], lambda sample: sample["caption"])[2]
    assert "'000002' has the fields __key__, cls, jpg, json" in error.value.__notes__[0]


def test_files_of_one_stem_are_a_sample(tmp_path):
    names = ["b.jpg", "b.txt", "b.mask.png", "b.jpg.json", "b.1.jpg", "x.rf.3f.JPG", "x.rf.3f.txt"]
    names += [
        "sub/b.mask.png",
        "sub/b.png",
        "classes.txt",
        "README",
        ".DS_Store",
        "._b.jpg",
        ".git/c.jpg",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        is_image = name.lower().endswith(("jpg", "png"))
        (tmp_path / name).write_bytes(picture(1) if is_image else b"\xef\xbb\xbf7")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match=r"left out \(2 without an extension, 1 \.txt\)"):
        dataset = stoker.Records(tmp_path)
    assert [list(sample.values())[:1] + list(sample)[1:] for sample in dataset] == [
        ["b", "jpg", "jpg.json", "mask.png", "txt"],
        ["b.1", "jpg"],
        ["sub/b", "mask.png", "png"],
        ["x.rf.3f", "jpg", "txt"],
    ]
    assert (dataset[0]["txt"], dataset[0]["jpg.json"]) == ("7", 7)


def test_a_readme_in_a_tar_is_no_sample_and_members_may_lie_apart(tmp_path):
    members = {"0.jpg": picture(0), "README.md": b"#", "1.jpg": os.urandom(200_000), "0.txt": b"a"}
    tar = write_tar(tmp_path / "a.tar", members | {"2.txt": b"b"}, format=tarfile.GNU_FORMAT)
    with pytest.warns(UserWarning, match="README.md"):
        dataset = stoker.Records(tar)
    assert (len(dataset), dataset[0]["txt"], dataset[2]) == (3, "a", {"__key__": "2", "txt": "b"})


def test_a_pack_of_classes_has_an_image_and_a_class(folder, pack):
    files = stoker.ImageFolder(folder)
    dataset = stoker.Records(pack)
    assert dataset.classes == files.classes
    for index in (0, 7, -1):
        stem, extension = os.path.splitext(os.path.relpath(files.samples[index][0], folder))
        sample = dataset[index]
        assert list(sample) == ["__key__", extension[1:].lower(), "cls"]
        key, image, label = sample.values()
        assert plain([key, image.convert("RGB"), label]) == plain([stem, *files[index]])


def test_it_is_an_ordinary_dataset(forms):
    dataset = stoker.Records(forms["pack"], fields=["txt", "cls"])
    assert plain(list(pickle.loads(pickle.dumps(dataset)))) == plain(list(dataset))
    mixed = torch.utils.data.Subset(
        dataset + stoker.Records(forms["folder"], fields=["txt", "cls"]), [30, 2, 25]
    )
    assert batches(mixed) == plain(list(torch.utils.data.DataLoader(mixed, 5)))
    assert "reading Records, 24 samples" in stoker.DataLoader(mixed).explain()
    with pytest.raises(IndexError):
        dataset[24]


def test_a_photograph_with_a_dot_in_its_name_is_no_field_of_another(tmp_path):
    stems = ["Mr", "Mr. Bean", "St", "St.Louis", "a", "a.final", "b", "b.final"]
    made = {stem: {"jpg": picture(1), "txt": stem.encode()} for stem in stems}
    captions = stoker.Shards(captioned.write_folder(tmp_path / "a", made), label_field="txt")
    assert captions.targets == stems

    bare = captioned.write_folder(tmp_path / "b", {stem: {"jpg": picture(1)} for stem in stems[:4]})
    assert [sample["__key__"] for sample in stoker.Records(bare)] == stems[:4]
    for stem in stems[4:]:
        (bare / f"{stem}.jpg").write_bytes(picture(1))
    with pytest.raises(stoker.DataError, match=r"several images: its fields are final\.jpg, jpg"):
        stoker.Shards(bare, label_field=None)


def test_a_subclass_may_choose_samples_by_its_own_length(forms):
    for base in (stoker.Records, stoker.Shards):

        class Some(base):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                return super().__getitem__([5, -1][index])

        whole, some = base(forms["tars"]), Some(forms["tars"])
        assert plain([some[0], some[1]]) == plain([whole[5], whole[23]])


def test_a_jpeg_knows_its_format(forms):
    for form in ("tars", "pack"):
        dataset = stoker.Records(forms[form], lambda sample: sample["jpg"].format)
        assert [dataset[0], *next(iter(stoker.DataLoader(dataset, 2)))] == ["JPEG"] * 3
