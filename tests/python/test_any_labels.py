"""Labels that are no numbers, on the native path."""

import json
import pickle
import random

import captioned
import numpy as np
import pandas as pd
import pytest
import torch
from batches import augment
from captioned import CAPTIONS, plain
from tars import picture, stoker_pack, write_tar

import stoker
from stoker import transforms as T

MADE = captioned.samples()
TEXTS = [row["txt"].decode() for row in MADE.values()]
FIXED = T.Compose([T.Resize((8, 8)), T.ToTensor()])


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    return captioned.write_forms(tmp_path_factory.mktemp("forms"), MADE)


@pytest.fixture(scope="module")
def paths(forms):
    return sorted(forms["folder"].glob("*.jpg"))


def batches(dataset, **options):
    loader = stoker.DataLoader(dataset, 5, **{"seed": 3, "shuffle": True} | options)
    return [plain(batch) for batch in loader]


def is_native(dataset, **options):
    return "made natively" in stoker.DataLoader(dataset, **options).explain()


def shards(path, label, transform=None, **options):
    name, colon, key = label.partition(":")
    image, label = captioned.field(path, "jpg"), captioned.field(path, name) + colon + key
    return stoker.Shards(path, transform, image_field=image, label_field=label, **options)


def test_captions_are_the_same_from_every_form(forms, paths, tmp_path):
    wanted = batches(stoker.ImageList(paths, TEXTS, augment()))
    assert sorted(text for _, texts in wanted for text in texts) == sorted(TEXTS)
    for form, path in forms.items():
        for label in ("txt", "json:caption"):
            dataset = shards(path, label, augment())
            assert is_native(dataset, num_workers=2)
            assert batches(dataset) == batches(dataset, shuffle=True, num_workers=2) == wanted, form
        assert (dataset[3][1], dataset.targets) == (TEXTS[3], TEXTS)
        for misses in (len(MADE), 0):
            cached = shards(path, "txt", augment(), cache=tmp_path / form)
            assert (batches(cached), cached.cache_info().misses) == (wanted, misses)
    assert batches(shards(forms["pack"], "txt", augment()), collate_fn=stacked) == wanted
    blocks = [batches(shards(path, "txt", augment()), shuffle="blocks") for path in forms.values()]
    assert blocks[1:] == blocks[:1] * 5


def stacked(samples):
    return torch.utils.data.default_collate(samples)


def test_numbers_are_numbers_in_every_form(forms):
    for label, values in [("cls", [n % 3 for n in range(24)]), ("json:score", np.arange(24) / 4)]:
        for form, path in forms.items():
            dataset = shards(path, label, FIXED)
            labels = torch.cat([batch[1] for batch in stoker.DataLoader(dataset, 5)])
            assert plain(labels) == plain(np.asarray(values)), form
            assert "Every batch is made natively" in stoker.DataLoader(dataset).explain()


def test_objects_collate_as_with_torch(forms, paths):
    boxes = [json.loads(row["json"])["boxes"] for row in MADE.values()]
    for path in forms.values():
        assert shards(path, "json:boxes").targets == boxes
    assert shards(forms["pack"], "json")[5][1] == json.loads(MADE["000005"]["json"])
    assert shards(forms["tars"], "mask.png")[5][1].mode == "P"

    frame = pd.DataFrame({"text": TEXTS}, index=range(100, 124))
    for labels in (
        frame["text"],
        np.array(["a", "bc"] * 12),
        iter(TEXTS),
        [{"id": n, "name": text} for n, text in enumerate(TEXTS)],
        [(n, "x") for n in range(24)],
        np.arange(24 * 6).reshape(24, 2, 3),
        torch.ones(24, 2, 2),
        None,
    ):
        dataset = stoker.ImageList(paths, labels, FIXED)
        assert is_native(dataset)
        own, theirs = stoker.DataLoader(dataset, 5), torch.utils.data.DataLoader(dataset, 5)
        assert plain(list(own)) == plain(list(theirs))
        assert type(next(iter(own))[1]) is type(next(iter(theirs))[1])
        assert plain(pickle.loads(pickle.dumps(dataset))[7]) == plain(dataset[7])
    assert dataset.targets == [-1] * 24
    assert stoker.ImageList(paths, frame["text"]).targets == TEXTS
    with pytest.raises(stoker.UsageError, match="missing"):
        stoker.ImageList(paths, [1, None] * 12)


def test_text_labels_may_be_edited(forms, paths):
    for dataset in (stoker.ImageList(paths, TEXTS, FIXED), shards(forms["tars"], "txt", FIXED)):
        loader = stoker.DataLoader(dataset, 2)
        assert next(iter(loader))[1] == tuple(TEXTS[:2])
        dataset.targets[1] = "edited"
        assert next(iter(loader))[1] == (TEXTS[0], "edited")
        dataset.targets = range(24)
        assert next(iter(loader))[1].tolist() == [0, 1]
        dataset.targets[:] = ["a"] * 24
        assert next(iter(loader))[1] == ("a", "a")


def some_words(text):
    words = [*text.split(), "x"]
    return {"word": random.choice(words), "noise": torch.rand(2), "pick": np.random.randint(99)}


def test_a_target_transform_draws_the_same_with_and_without_workers(forms, paths):
    dataset = shards(forms["pack"], "txt", augment(), target_transform=some_words)
    assert is_native(dataset) and not is_native(dataset, num_workers=2)
    before = torch.get_rng_state(), random.getstate()
    wanted = batches(dataset)
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert len({batch[1]["noise"] for batch in wanted}) == len(wanted)
    assert batches(dataset, num_workers=2) == batches(dataset, collate_fn=stacked) == wanted
    assert batches(stoker.ImageList(paths, TEXTS, augment(), some_words)) == wanted


def test_an_error_or_ctrl_c_in_a_target_transform_loses_no_other_batch(paths):
    surprises = {3: KeyboardInterrupt, 6: ValueError}

    def touchy(label):
        if label in surprises:
            raise surprises.pop(label)
        return label

    iterator = iter(stoker.DataLoader(stoker.ImageList(paths, range(24), FIXED, touchy), 5))
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    assert next(iterator)[1].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError):
        next(iterator)
    assert next(iterator)[1].tolist() == [10, 11, 12, 13, 14]


def test_a_substitute_brings_its_own_caption(tmp_path):
    made = dict(list(MADE.items())[:8])
    made["000002"] = made["000002"] | {"jpg": b"<html>"}
    dataset = shards(captioned.write_tars(tmp_path, made), "txt", FIXED)
    loader = stoker.DataLoader(dataset, 8, seed=1, on_error="replace", max_bad_share=1)
    with pytest.warns(UserWarning, match="000002.jpg"):
        (_, texts), info = next(iter(loader.with_info()))
    assert info.indices[2] != 2
    assert list(texts) == [CAPTIONS[index] for index in info.indices]


def labelled(path, *shards_of_texts):
    for number, texts in enumerate(shards_of_texts):
        members = {}
        for n, text in enumerate(texts):
            members |= {f"{n}.jpg": picture(0), f"{n}.txt": text}
        write_tar(path / f"{number}.tar", members)
    return stoker.Shards(path, label_field="txt").targets


def test_all_shards_together_decide_between_numbers_and_text(tmp_path):
    assert labelled(tmp_path, [b"1", b"2"], [b"007"]) == [1, 2, 7]
    assert labelled(tmp_path, [b"a", b"b", b""], [b"007"]) == ["a", "b", "", "007"]
    with pytest.raises(
        stoker.DataError, match=r'1\.txt in .*1\.tar holds "4x", which is not a num'
    ):
        labelled(tmp_path, [b"1", b"2"], [b"3", b"4x"])
    with pytest.raises(stoker.DataError, match="not UTF-8"):
        labelled(tmp_path, [b"a", "b".encode("utf-16")], [b"c"])


def test_captions_stay_out_of_the_index(tmp_path):
    made = {key: {"jpg": row["jpg"], "txt": b"word " * 4000} for key, row in MADE.items()}
    tars = captioned.write_tars(tmp_path / "tars", made)
    stoker.Shards(tars, label_field="txt", cache=tmp_path / "cache")
    stoker_pack(tars, tmp_path / "pack", "--label-field", "txt")
    indexes = [*(tmp_path / "cache").rglob("*.tar-index"), tmp_path / "pack/index.bin"]
    assert len(indexes) == 4 and sum(path.stat().st_size for path in indexes) < len(made) * 1000
    assert stoker.Shards(tmp_path / "pack")[0][1] == "word " * 4000


def test_a_target_transform_gets_each_label_as_it_was_given(paths, tmp_path):
    given = [[5, 6], [7, 8]], [(1, 0.5), (2, 1.5)]
    for labels in given:
        dataset = stoker.ImageList(paths[:2], labels, augment(), repr)
        assert list(next(iter(stoker.DataLoader(dataset, 2)))[1]) == list(map(repr, labels))

    fields = {
        "jpg": picture(1),
        "json": b'{"ids": [5, 6], "t": "007"}',
        "txt": b"0420",
        "cls": b"3",
    }
    tar = captioned.write_tars(tmp_path / "tars", {"a": fields, "b": fields})
    expected = {"json:ids": "[5, 6]", "json:t": "'007'", "txt": "'0420'", "cls": "3"}
    for number, (field, label) in enumerate(expected.items()):
        stoker_pack(tar, pack := tmp_path / f"pack{number}", "--label-field", field)
        for path in (tar, pack):
            dataset = stoker.Shards(path, augment(), label_field=field, target_transform=repr)
            assert pickle.loads(pickle.dumps(dataset))[0][1] == label
            assert list(next(iter(stoker.DataLoader(dataset, 2)))[1]) == [label] * 2

    with pytest.warns(UserWarning, match="before target_transform"):
        stoker.pack(stoker.Shards(tar, label_field="txt", target_transform=str), tmp_path / "text")
    assert stoker.Shards(tmp_path / "text").targets == ["0420"] * 2


def test_a_caption_in_another_encoding_is_a_bad_sample(tmp_path):
    texts = [b"one", b"caf\xe9", b"two"]
    made = {str(n): {"jpg": picture(n), "txt": text} for n, text in enumerate(texts)}
    dataset = stoker.Shards(
        captioned.write_tars(tmp_path / "a", made), augment(), label_field="txt"
    )
    with pytest.raises(stoker.DataError, match=r"1\.txt .* not UTF-8"):
        stoker.pack(dataset, tmp_path / "pack")
    with pytest.warns(UserWarning, match=r"1\.txt .* not UTF-8"):
        ((_, captions),) = stoker.DataLoader(dataset, 3, on_error="replace")
    assert set(captions) == {"one", "two"}
