"""What a batch holds, the loader's arguments, and its errors."""

import gc
import inspect
import shutil
import sys
import weakref

import numpy as np
import pytest
import torch
import torchvision
from batches import augment, digest, flat, one_pass, shuffled

import stoker
from stoker import transforms as T


@pytest.fixture
def dataset(folder):
    return stoker.ImageFolder(folder, augment())


def test_batches_equal_torchs(folder):
    def steps(m):
        return m.Compose([m.Resize(30), m.CenterCrop(27), m.ToTensor(), m.Normalize([0.5], [0.3])])

    reference = torchvision.datasets.ImageFolder(folder, steps(torchvision.transforms))
    for drop_last in (False, True):
        ours = stoker.DataLoader(stoker.ImageFolder(folder, steps(T)), 16, drop_last=drop_last)
        theirs = torch.utils.data.DataLoader(reference, 16, drop_last=drop_last)
        assert len(ours) == len(theirs)
        torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)


def check_folder_equals_pack(folder, pack, size, batch_size):
    expected = one_pass(shuffled(stoker.ImageFolder(folder, augment(size)), batch_size, threads=1))
    for dataset in (stoker.ImageFolder(folder, augment(size)), stoker.Shards(pack, augment(size))):
        for threads in (1, 2, 7):
            assert one_pass(shuffled(dataset, batch_size, threads=threads)) == expected
    assert sorted(row[0] for row in flat(expected)) == list(range(len(dataset)))


def test_folder_and_pack_are_equal_at_any_number_of_threads(folder, pack):
    check_folder_equals_pack(folder, pack, 24, 8)


def test_photographs_too(shared_data, make_pack, tmp_path):
    photographs = sorted(path for path in (shared_data / "imagenet").rglob("*.[jJ]*[gG]"))
    for number, path in enumerate(photographs[:: len(photographs) // 40]):
        (tmp_path / str(number % 4)).mkdir(exist_ok=True)
        shutil.copyfile(path, tmp_path / str(number % 4) / path.name)
    check_folder_equals_pack(tmp_path, make_pack(tmp_path), 224, 32)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("size", [23, 171])  # batches that fit the caches, and that bypass them
def test_every_format_holds_the_same_values(folder, dtype, channels_last, size):
    dataset = stoker.ImageFolder(folder, augment(size))
    ((expected, _),) = shuffled(dataset, 50, output="torch")
    ((images, _),) = shuffled(dataset, 50, output="torch", dtype=dtype, channels_last=channels_last)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert images.dtype == dtype and images.is_contiguous(memory_format=layout)
    assert torch.equal(images, expected.to(dtype))


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float32"), "bfloat16"])
def test_numpy_output(dataset, dtype):
    images, labels = next(iter(shuffled(dataset, dtype=dtype, channels_last=True)))
    assert images.dtype == np.dtype(dtype) and labels.dtype == np.int64
    assert images.transpose(0, 2, 3, 1).flags.c_contiguous and images.flags.writeable
    assert np.array_equal(images, next(iter(shuffled(dataset)))[0].astype(dtype))


def test_images_are_bytes_without_to_tensor(folder):
    dataset = stoker.ImageFolder(folder, T.CenterCrop((10, 20)))
    images, _ = next(iter(stoker.DataLoader(dataset, 4, output="numpy")))
    assert images.dtype == np.uint8
    assert np.array_equal(images[3].transpose(1, 2, 0), np.asarray(dataset[3][0]))


def test_each_pass_takes_the_current_transform(dataset):
    loader = shuffled(dataset)
    assert next(iter(loader))[0].shape == (8, 3, 24, 24)
    dataset.transform = augment(10)
    assert next(iter(loader))[0].shape == (8, 3, 10, 10)
    dataset.transform = lambda image: np.zeros(3)
    assert next(iter(loader))[0].shape == (8, 3)


@pytest.mark.parametrize("size", [24, 160])  # buffers from the heap, and mapped ones
def test_held_batches_stay_valid(folder, size):
    loader = shuffled(stoker.ImageFolder(folder, augment(size)), output="torch")
    held = [(images[1], digest(images[1])) for images, _ in loader]
    for _ in range(2):
        for images, _ in loader:
            images.zero_()
    del loader
    gc.collect()
    assert all(digest(view) == expected for view, expected in held)


def test_released_buffers_are_reused(folder):
    loader = shuffled(stoker.ImageFolder(folder, augment(100)), 25, threads=1)
    addresses = {images.ctypes.data for _ in range(10) for images, _ in loader}
    assert len(addresses) <= 4


def test_a_dropped_loader_is_freed_without_the_collector(folder):
    dataset = stoker.ImageFolder(folder, augment())
    batches = iter(shuffled(dataset))
    next(batches)
    watched = weakref.ref(dataset)
    del dataset, batches
    assert watched() is None


def test_an_empty_dataset_gives_no_batch():
    dataset = stoker.ImageList([], [])
    assert dataset.targets == [] and len(shuffled(dataset)) == 0 and list(shuffled(dataset)) == []


def test_the_signature_starts_with_torchs():
    ours = inspect.signature(stoker.DataLoader).parameters
    theirs = inspect.signature(torch.utils.data.DataLoader.__init__).parameters
    expected = [(p.name, p.kind, p.default) for p in theirs.values()][1:]
    assert [(p.name, p.kind, p.default) for p in ours.values()][: len(expected)] == expected
    assert not issubclass(stoker.DataLoader, torch.utils.data.DataLoader)


def test_torchs_tuning_arguments_change_no_batch(dataset):
    tuned = shuffled(
        dataset, num_workers=14, persistent_workers=True, prefetch_factor=5, timeout=60
    )
    assert one_pass(tuned) == one_pass(shuffled(dataset))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("batch_size", 0),
        ("batch_size", 2.5),
        ("shuffle", "no"),
        ("threads", 0),
        ("prefetch_factor", 0),
        ("timeout", -1),
        ("seed", 1.5),
        ("generator", 7),
        ("dtype", torch.int64),
        ("dtype", "single-ish"),
        ("output", "jax"),
        ("rank", 0),
    ],
)
def test_a_wrong_argument_is_named(dataset, name, value):
    with pytest.raises(stoker.UsageError, match=name):
        stoker.DataLoader(dataset, **{name: value})


def test_a_missing_library_is_named(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(stoker.UsageError, match='output="numpy"'):
        stoker.DataLoader(dataset)
    with pytest.raises(stoker.UsageError, match="ml_dtypes"):
        stoker.DataLoader(dataset, dtype="bfloat16", output="numpy")


def test_floats_are_not_squeezed_into_bytes(dataset):
    with pytest.raises(stoker.UsageError, match="uint8"):
        next(iter(shuffled(dataset, dtype="uint8")))


def test_unequal_shapes_name_both_files(folder):
    loader = stoker.DataLoader(stoker.ImageFolder(folder), 8, threads=7)
    with pytest.raises(ValueError, match=r"0000.jpg .*\[3, 36, 40\].*0001.jpg .*\[3, 65, 53\]"):
        next(iter(loader))


def test_a_step_that_does_not_fit_names_the_file(folder):
    with pytest.raises(stoker.UsageError, match=r"0000\.jpg"):
        next(iter(stoker.DataLoader(stoker.ImageFolder(folder, T.RandomCrop(500)), 8)))


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda path: path.write_bytes(b"<!DOCTYPE html>"), stoker.DataError),
        (lambda path: path.write_bytes(b""), stoker.DataError),
        (lambda path: path.write_bytes(path.read_bytes()[:-300]), stoker.DataError),
        (lambda path: path.unlink(), FileNotFoundError),
    ],
)
def test_a_damaged_image_fails_its_own_batch(folder, tmp_path, damage, error):
    root = shutil.copytree(folder, tmp_path / "copy")
    dataset = stoker.ImageFolder(root, T.Resize((8, 8)))
    for name in ("class1/0018.jpg", "class1/0019.jpg"):
        damage(root / name)
    batches = stoker.DataLoader(dataset, 8, threads=7).with_info()
    assert [next(batches)[1].indices[0] for _ in range(2)] == [0, 8]
    with pytest.raises(error, match=r"class1/0018\.jpg"):
        next(batches)
    assert [info.indices[0] for _, info in batches] == [24, 32, 40, 48]
    with pytest.raises(error, match=r"class1/0019\.jpg"):
        dataset[19]


def overwrite_the_middle(path):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 4096] = bytes(byte ^ 1 for byte in content[middle : middle + 4096])
    path.write_bytes(content)


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("damage", [overwrite_the_middle, cut_in_half, lambda path: path.unlink()])
@pytest.mark.parametrize("pattern", ["*.tar", "index*"])
def test_a_damaged_pack_names_the_file(pack, tmp_path, pattern, damage):
    copy = shutil.copytree(pack, tmp_path / "copy")
    (victim,) = copy.glob(pattern)
    damage(victim)
    with pytest.raises(OSError, match=victim.name):
        list(shuffled(stoker.Shards(copy, augment())))
