import os
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from batches import augment, one_pass, shuffled
from pictures import draw_folder
from PIL import Image

import stoker
from stoker import transforms as T


@pytest.fixture
def paths(folder):
    return sorted(folder.glob("*/*"))[:4]


def test_a_folder_has_torchvisions_attributes_and_samples(folder):
    ours, theirs = stoker.ImageFolder(folder), torchvision.datasets.ImageFolder(str(folder))
    for name in ("root", "classes", "class_to_idx", "targets", "samples", "imgs", "transform"):
        assert getattr(ours, name) == getattr(theirs, name), name
    for (image, label), (expected, expected_label) in zip(ours, theirs, strict=True):
        assert isinstance(image, Image.Image)
        assert (image.mode, image.size) == (expected.mode, expected.size)
        assert image.tobytes() == expected.tobytes()
        assert type(label) is int and label == expected_label


def test_a_pack_has_its_folders_attributes_and_samples(folder, pack):
    source, packed = stoker.ImageFolder(folder), stoker.Shards(pack)
    for name in ("classes", "class_to_idx", "targets"):
        assert getattr(packed, name) == getattr(source, name), name
    assert [(image.tobytes(), label) for image, label in packed] == [
        (image.tobytes(), label) for image, label in source
    ]


@pytest.mark.parametrize("last", ["ToTensor", "PILToTensor"])
def test_tensors_equal_torchvisions(folder, last):
    def steps(module):
        return module.Compose([module.Resize((20, 30)), getattr(module, last)()])

    image, _ = stoker.ImageFolder(folder, steps(T))[7]
    expected, _ = torchvision.datasets.ImageFolder(folder, steps(torchvision.transforms))[7]
    assert image.dtype == expected.dtype and torch.equal(image, expected)


def test_indices_behave_as_a_lists(folder):
    dataset = stoker.ImageFolder(folder)
    assert dataset[-1] == dataset[np.int64(49)] == dataset[torch.tensor(49)]
    for index in (50, -51, 2**70):
        with pytest.raises(IndexError):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]


def test_augmentations_follow_torchs_generator(folder):
    dataset = stoker.ImageFolder(folder, augment())
    torch.manual_seed(1)
    first, second = dataset[0][0], dataset[0][0]
    torch.manual_seed(1)
    assert torch.equal(dataset[0][0], first) and not torch.equal(first, second)


def test_samples_are_arrays_without_torch_and_pillow(folder, monkeypatch):
    expected = np.asarray(stoker.ImageFolder(folder)[0][0])
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    image, _ = stoker.ImageFolder(folder)[0]
    assert isinstance(image, np.ndarray) and np.array_equal(image, expected)

    dataset = stoker.ImageFolder(folder, augment())
    np.random.seed(1)
    first, second = dataset[0][0], dataset[0][0]
    np.random.seed(1)
    assert first.shape == (3, 24, 24)
    assert np.array_equal(dataset[0][0], first) and not np.array_equal(first, second)


def test_torchs_loader_takes_a_dataset(folder):
    dataset = stoker.ImageFolder(folder, T.Compose([T.CenterCrop(16), T.ToTensor()]))
    theirs = torch.utils.data.DataLoader(dataset, 16, num_workers=1)
    for ours, expected in zip(stoker.DataLoader(dataset, 16), theirs, strict=True):
        assert type(ours) is type(expected)
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def test_pickles_give_the_same_batches_from_any_directory(folder, pack, paths, monkeypatch):
    monkeypatch.chdir(folder)
    datasets = [
        stoker.ImageFolder(".", augment()),
        stoker.Shards(os.path.relpath(pack), augment()),
        stoker.ImageList([path.relative_to(folder) for path in paths], np.eye(4), augment()),
    ]
    monkeypatch.chdir("/")
    for dataset in datasets:
        copy = pickle.loads(pickle.dumps(dataset))
        assert type(copy) is type(dataset) and copy.targets == dataset.targets
        assert one_pass(shuffled(copy)) == one_pass(shuffled(dataset))
        assert shuffled(copy).state_dict() == shuffled(dataset).state_dict()


def test_a_pickle_refuses_a_replaced_pack(pack, make_pack, tmp_path):
    place = shutil.copytree(pack, tmp_path / "pack")
    pickled = pickle.dumps(stoker.Shards(place))
    shutil.rmtree(place)
    shutil.copytree(make_pack(draw_folder(tmp_path / "other", 3)), place)
    with pytest.raises(stoker.DataError, match="holds other samples"):
        pickle.loads(pickled)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows only UTF-8 names")
def test_names_need_not_be_utf8(paths, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / name).mkdir()
    shutil.copy(paths[0], tmp_path / name / f"{name}.jpg")
    dataset = pickle.loads(pickle.dumps(stoker.ImageFolder(tmp_path)))
    assert dataset.classes == [name]
    assert stoker.ImageList([dataset.samples[0][0]], [0])[0] == dataset[0]


def test_a_folders_problems_are_warnings_or_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        stoker.ImageFolder(tmp_path / "nowhere")
    with pytest.raises(stoker.UsageError):
        stoker.ImageFolder(tmp_path)
    (draw_folder(tmp_path, 3) / "vacant").mkdir()
    with pytest.warns(UserWarning, match="vacant") as caught:
        assert len(stoker.ImageFolder(tmp_path)) == 3
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("labels", "dtype", "shape"),
    [
        ([3, 1, 4, 1], torch.int64, (4,)),
        (range(4), torch.int64, (4,)),
        ([0.5, 1, 2, 3], torch.float64, (4,)),
        ([True, False, True, True], torch.bool, (4,)),
        (np.arange(4, dtype=">i2"), torch.int16, (4,)),
        (np.arange(12, dtype=np.float32).reshape(3, 4).T, torch.float32, (4, 3)),
        (torch.arange(8.0, requires_grad=True).half().reshape(4, 2), torch.float16, (4, 2)),
        (list(torch.arange(4, dtype=torch.uint8)), torch.uint8, (4,)),
        (pd.Series([5, 6, 7, 8], index=[9, 3, 0, 1], dtype="int32"), torch.int32, (4,)),
        (pd.Series([[1, 0], [0, 1], [1, 1], [0, 0]]), torch.int64, (4, 2)),
    ],
)
def test_labels_keep_their_type(paths, labels, dtype, shape):
    dataset = stoker.ImageList(pd.Series(paths), labels, T.Compose([T.CenterCrop(8), T.ToTensor()]))
    ((_, batched),) = stoker.DataLoader(dataset, 4)
    assert (batched.dtype, batched.shape) == (dtype, shape)
    values = [row.tolist() if hasattr(row, "tolist") else row for row in labels]
    assert batched.tolist() == dataset.targets == values
    collated = torch.utils.data.default_collate(list(dataset))[1]
    torch.testing.assert_close(collated, batched, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, 2], "4 images but 3 labels"),
        ([0, None, 1, 2], "missing"),
        (["cat", "dog"], "4 images but 2 labels"),
        (np.zeros(4, np.uint32), "cannot be uint32"),
        ("cats", "an entry for each image"),
        (print, "an entry for each image"),
    ],
)
def test_wrong_labels_are_explained(paths, labels, message):
    with pytest.raises(stoker.UsageError, match=message):
        stoker.ImageList(paths, labels)


def test_wrong_paths_are_explained(paths):
    with pytest.raises(stoker.UsageError, match="use ImageFolder"):
        stoker.ImageList("train", [0] * 5)
    with pytest.raises(stoker.UsageError, match=r"paths\[1\] is nan"):
        stoker.ImageList([paths[0], float("nan")], [0, 1])
