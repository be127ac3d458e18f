"""on_error="replace"."""

import itertools
import pickle
import types
import warnings

import numpy as np
import pytest
from batches import augment, digest, flat, shuffled
from messy import bad_files, damaged_near_its_end, encoded, every_form, half, write_files

import stoker
from stoker import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:.*takes its place")

SIZE = 48
BAD = {3: "empty", 4: "half", 20: "html", 33: "half-png", 47: "half-bmp"}


def name_of(index):
    return f"class{index // 12}/{index:02}.jpg"


def write_set(root, bad, size=SIZE):
    """`bad` gives some indices their content."""
    files = {name_of(index): bad.get(index, encoded(seed=index)) for index in range(size)}
    return write_files(root, files)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    path, contents = tmp_path_factory.mktemp("dirty"), bad_files()
    write_set(path, {index: contents[name][0] for index, name in BAD.items()})
    return path


def replacing(dataset, batch_size=8, **arguments):
    return shuffled(dataset, batch_size, on_error="replace", **arguments)


def all_rows(loader):
    """Each batch's rows as (index, label, hash of the pixels, validity)."""
    return [
        [
            (int(index), int(label), digest(image), bool(valid))
            for image, label, index, valid in zip(*batch, info.indices, info.valid, strict=True)
        ]
        for batch, info in loader.with_info()
    ]


def test_a_substitute_takes_the_bad_rows_and_no_other_changes(root, tmp_path):
    write_set(tmp_path, {})
    sound = flat(all_rows(shuffled(stoker.ImageFolder(tmp_path, augment()))))
    mended = flat(all_rows(replacing(stoker.ImageFolder(root, augment()))))
    for position, (was, now) in enumerate(zip(sound, mended, strict=True)):
        if was[0] not in BAD:
            assert now == was
            continue
        assert now[0] not in BAD and now[1] == now[0] // 12 and not now[3]
        # The substitute with this position's augmentation
        alone = stoker.ImageList([root / name_of(now[0])] * SIZE, [0] * SIZE, augment())
        assert flat(all_rows(shuffled(alone)))[position][2] == now[2]


def test_the_choice_is_fixed_for_good_and_varies_with_the_epoch(root):
    loader = replacing(stoker.ImageFolder(root, augment()))
    chosen = [[row[0] for row in flat(all_rows(loader)) if not row[3]] for _ in range(2)]
    assert chosen == [[17, 41, 16, 17, 27], [40, 7, 17, 26, 40]]


def as_array(image):
    return np.asarray(image).transpose(2, 0, 1)


def stack(samples):
    return [np.stack(column) for column in zip(*samples, strict=True)]


@pytest.mark.parametrize(
    ("steps", "arguments"),
    [
        ([], {"threads": 1}),
        ([], {"threads": 7, "prefetch_factor": 5}),
        ([as_array], {}),
        ([as_array], {"num_workers": 3, "multiprocessing_context": "fork"}),
        ([as_array], {"collate_fn": stack}),
        ([as_array], {"collate_fn": stack, "num_workers": 1, "multiprocessing_context": "spawn"}),
    ],
)
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_every_path_makes_the_same_choice(root, steps, arguments, shuffle):
    if shuffle == "blocks" and arguments.get("multiprocessing_context") == "spawn":
        arguments = arguments | {"multiprocessing_context": "fork"}
    native = replacing(stoker.ImageFolder(root, T.RandomCrop(20)), shuffle=shuffle)
    dataset = stoker.ImageFolder(root, T.Compose([T.RandomCrop(20), *steps]))
    loader = replacing(dataset, shuffle=shuffle, **arguments)
    assert all_rows(loader) == all_rows(native)
    assert loader.bad_files == native.bad_files and len(loader.bad_files) == len(BAD)


def test_ranks_take_equal_steps_and_the_same_global_batches(root):
    dataset = stoker.ImageFolder(root, augment())
    whole = all_rows(replacing(dataset, 12, rank=0, world_size=1))
    for ranks in (2, 4):
        loaders = [replacing(dataset, 12 // ranks, rank=r, world_size=ranks) for r in range(ranks)]
        assert [flat(step) for step in zip(*map(all_rows, loaders), strict=True)] == whole


def test_every_form_of_the_data_gives_the_same_batches(tmp_path, make_pack):
    bad = {index: content for index, (content, _) in enumerate(bad_files().values())}
    write_set(tmp_path / "set", bad | {30: damaged_near_its_end()})
    forms = every_form(tmp_path / "set", tmp_path, make_pack, transform=T.CenterCrop(20))
    wanted = all_rows(replacing(forms["folder"]))
    assert sum(not row[3] for row in flat(wanted)) == 10
    for name, dataset in [*forms.items()] * 2:  # The caches are warm the second time.
        assert all_rows(replacing(dataset)) == wanted, name


def test_single_samples_are_replaced_too(root):
    loader = replacing(stoker.ImageFolder(root, as_array), None, shuffle=False)
    infos = [(label, info) for (_, label), info in loader.with_info()]
    assert [row for row, (_, info) in enumerate(infos) if not info.valid[0]] == list(BAD)
    assert all(label == info.indices[0] // 12 for label, info in infos)


def test_each_file_is_reported_once_and_not_as_padding(root):
    dataset = stoker.ImageFolder(root, augment())
    loader = replacing(dataset, shuffle=False, rank=0, world_size=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert sum(len(labels) for _ in range(2) for _, labels in loader) == 2 * SIZE
    assert sorted(loader.bad_files) == [str(root / name_of(index)) for index in BAD]
    assert [str(warning.message) for warning in caught] == [
        f"{problem} Another sample takes its place." for problem in loader.bad_files.values()
    ]
    assert {warning.filename for warning in caught} == {__file__}
    assert "<!DOCTYPE" in loader.bad_files[str(root / name_of(20))]
    assert pickle.loads(pickle.dumps(loader)).on_error == "replace"


def test_damage_below_the_crop_counts_only_where_it_would_change_batches(tmp_path):
    write_set(tmp_path, {1: damaged_near_its_end()}, size=4)
    for transform in (T.CenterCrop(20), T.Compose([T.Resize(24), T.CenterCrop(20)])):
        dataset = stoker.ImageFolder(tmp_path, transform)
        assert len(flat(all_rows(shuffled(dataset)))) == 4
        [rows] = all_rows(replacing(dataset, shuffle=False))
        assert [row[3] for row in rows] == [True, False, True, True]


def test_a_bad_files_size_does_not_matter(tmp_path):
    write_set(tmp_path, {0: damaged_near_its_end()}, size=4)
    # It is the first to size the batch; it is too narrow for the crop.
    for transform in (None, T.RandomCrop((30, 44))):
        loader = replacing(stoker.ImageFolder(tmp_path, transform), shuffle=False, threads=1)
        [((images, _), info)] = loader.with_info()
        assert info.valid.tolist() == [False, True, True, True]
        assert transform or np.array_equal(images[0], images[info.indices[0]])
    with pytest.raises(stoker.UsageError, match=r"0\d\.jpg"):
        all_rows(replacing(stoker.ImageFolder(tmp_path, T.RandomCrop(50))))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_io_error_is_never_replaced(tmp_path, workers):
    paths = write_set(tmp_path, {0: b""}, size=2)
    dataset = stoker.ImageFolder(tmp_path, as_array if workers else None)
    paths[1].unlink()
    # The second sample's own, and then as the only substitute of the first.
    batches = iter(replacing(dataset, 1, shuffle=False, num_workers=workers))
    for _ in range(2):
        with pytest.raises(FileNotFoundError, match=r"01\.jpg"):
            next(batches)


@pytest.mark.parametrize(
    ("bad", "size", "share", "fails"),
    [
        (10, 40, None, False),
        (11, 40, None, True),
        (11, 1100, None, False),
        (12, 1100, None, True),
        (20, 40, 0.5, False),
        (21, 40, 0.5, True),
        (1, 40, 0, True),
    ],
)
def test_it_fails_past_a_share(tmp_path, bad, size, share, fails):
    *paths, sound = write_files(tmp_path, dict.fromkeys(map(str, range(bad + 1)), b""))
    sound.write_bytes(encoded(size=(8, 8)))
    dataset = stoker.ImageList(paths + [sound] * (size - bad), [0] * size)
    loader = replacing(dataset, 20, max_bad_share=share)
    if fails:
        with pytest.raises(stoker.DataError, match=rf"(?s){bad} of .* {size} .*stoker verify"):
            list(loader)
    else:
        assert sum(len(labels) for _, labels in loader) == size


def test_it_gives_up_where_all_are_bad(tmp_path):
    write_set(tmp_path, {0: half(encoded()), 1: b""}, size=2)
    with pytest.raises(stoker.DataError, match="Nothing can replace it"):
        list(replacing(stoker.ImageFolder(tmp_path), max_bad_share=1))


def test_samples_that_are_held_out_never_stand_in(root):
    data = pytest.importorskip("torch.utils.data")
    dataset, kept = stoker.ImageFolder(root, augment()), [3, 4, 20, 21, 40]
    weights = [index in kept for index in range(SIZE)]

    class Own:
        indices = range(SIZE)

        def __init__(self, lazy):
            self.lazy = lazy

        def __iter__(self):
            return (index for index in kept[::-1]) if self.lazy else iter(kept)

    for sampling in (
        {"sampler": Own(lazy=False)},
        {"sampler": Own(lazy=True)},
        {"sampler": [3, 4, 20, 21, -8]},
        {"sampler": data.SubsetRandomSampler(kept)},
        {"sampler": data.WeightedRandomSampler(weights, 12)},
        {"batch_sampler": [kept[:2], kept[2:]]},
        {"batch_sampler": data.BatchSampler(data.SubsetRandomSampler(np.array(kept)), 2, False)},
    ):
        loader = replacing(dataset, 1, shuffle=False, **sampling)
        rows = flat(flat(all_rows(loader) for _ in range(3)))
        assert {row[0] for row in rows if not row[3]} == {21, 40}, sampling
    rows = flat(all_rows(replacing(data.Subset(dataset, kept))))
    assert {row[:2] for row in rows} == {(3, 1), (4, 3)}


def test_torchvisions_folder_gives_its_substitutes_target(root):
    torchvision = pytest.importorskip("torchvision")
    dataset = torchvision.datasets.ImageFolder(root, augment(), lambda label: 10 * label)
    rows = flat(all_rows(replacing(dataset, output="torch")))
    assert sum(not valid for *_, valid in rows) == len(BAD)
    assert all(label == index // 12 * 10 for index, label, *_ in rows)


def test_it_is_refused_where_it_cannot_apply(root):
    dataset = stoker.ImageFolder(root)
    for unknown in ([1, 2], itertools.count(), types.MappingProxyType({0: 1})):
        with pytest.raises(stoker.UsageError, match="only to images that Stoker reads itself"):
            replacing(unknown, shuffle=False)
    with pytest.raises(stoker.UsageError, match="No sample is ever skipped"):
        shuffled(dataset, on_error="skip")
    for share in (-0.1, 5, "1%", True, float("nan")):
        with pytest.raises(stoker.UsageError, match="max_bad_share must be from 0 to 1"):
            replacing(dataset, max_bad_share=share)
    loader = replacing(dataset)
    loader.dataset = [1, 2]
    with pytest.raises(stoker.UsageError, match="only to images that Stoker reads itself"):
        list(loader)
