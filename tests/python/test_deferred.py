"""Deferred images in real pipelines, what they leave behind, and what the loader says of them."""

import builtins
import io
import os
import random
import re
import threading
import time

import cv2
import numpy as np
import psutil
import pytest
import torch
from pictures import draw_folder, draw_image
from PIL import Image, ImageDraw, ImageFile
from torchvision import datasets
from torchvision import transforms as V
from torchvision.transforms import v2

import stoker
from stoker._defer import batch, pillow
from stoker._defer.trust import Trust

# Or importing it asks the internet for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
USUAL = V.Compose(
    [V.RandomResizedCrop(80), V.RandomHorizontalFlip(), V.ToTensor(), V.Normalize(MEAN, STD)]
)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return draw_folder(tmp_path_factory.mktemp("photos"), 24, size=(150, 110))


class Files:
    def __init__(self, folder, load):
        self.paths, self.load = sorted(folder.glob("*/*.*")), load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.load(self.paths[index])


def usual(path):
    return USUAL(Image.open(path).convert("RGB"))


def loader_of(dataset, batch_size=4, **options):
    return stoker.DataLoader(dataset, batch_size, seed=3, **options)


def assert_equal_batches(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_stride=True)


def timm_pipeline(folder, scratch):
    import timm.data

    transform = timm.data.create_transform(
        80, is_training=True, auto_augment="rand-m9-n3-mstd0.5-inc1", re_prob=0.5, re_mode="pixel"
    )
    return timm.data.ImageDataset(str(folder), transform=transform)


def open_clip_pipeline(folder, scratch):
    import open_clip

    settings = {"scale": (0.4, 1), "color_jitter": (0.3, 0.3, 0.3, 0.1), "color_jitter_prob": 0.8}
    train = open_clip.image_transform(80, True, aug_cfg=settings | {"gray_scale_prob": 0.2})
    evaluate = open_clip.image_transform(80, False, resize_mode="longest")
    return Files(folder, lambda path: (train(Image.open(path)), evaluate(Image.open(path))))


def hugging_face_pipeline(folder, scratch):
    import datasets as hub

    paths = sorted(folder.glob("*/*.*"))
    images = [{"bytes": path.read_bytes(), "path": None} for path in paths[::2]]
    images += [{"bytes": None, "path": str(path)} for path in paths[1::2]]
    table = hub.Dataset.from_dict({"image": images}).cast_column("image", hub.Image())
    steps = [v2.Resize(90), v2.RandomCrop(80), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize(MEAN, STD)])
    return table.with_transform(
        lambda rows: {"pixels": [transform(image.convert("RGB")) for image in rows["image"]]}
    )


def albumentations():
    import albumentations as A

    return A.Compose([A.RandomResizedCrop((40, 40)), A.Normalize(), A.ToTensorV2()])


def opencv_pipeline(folder, scratch):
    pipeline = albumentations()
    return Files(folder, lambda path: pipeline(image=cv2.imread(str(path)))["image"])


def lambda_pipeline(folder, scratch):
    pipeline = albumentations()
    return datasets.ImageFolder(folder, lambda image: pipeline(image=np.array(image))["image"])


def views_pipeline(folder, scratch):
    view = V.Compose([V.RandomApply([V.ColorJitter(0.4, 0.4, 0.2, 0.1)]), USUAL])
    return stoker.ImageFolder(folder, lambda image: [view(image) for _ in range(3)])


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, folder, scratch):
        self.paths = sorted(folder.glob("*/*.*"))

    def __iter__(self):
        # It holds images from one batch to the next, as a shuffle buffer does.
        images = [Image.open(path).convert("RGB") for path in self.paths[:6]]
        for path in self.paths[6:]:
            images.append(Image.open(io.BytesIO(path.read_bytes())).convert("RGB"))
            yield USUAL(images.pop(random.randrange(len(images))))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "pipeline",
    [
        timm_pipeline,
        open_clip_pipeline,
        hugging_face_pipeline,
        opencv_pipeline,
        lambda_pipeline,
        views_pipeline,
        Stream,
    ],
)
def test_real_pipelines_give_equal_batches(pipeline, workers, photos, tmp_path):
    dataset, cache = pipeline(photos, tmp_path), tmp_path / "cache"
    wanted = list(loader_of(dataset, defer=False, num_workers=workers))
    loader = loader_of(dataset, num_workers=workers)
    assert_equal_batches(list(loader), wanted)
    assert loader.stats().deferred_share > 0.5
    assert "other pixels than Stoker" not in loader.explain()

    def hit_share():
        cached = loader_of(dataset, num_workers=workers, cache=cache)
        assert_equal_batches(list(cached), wanted)
        return cached.stats().cache_hit_share

    cold, warm = hit_share(), hit_share()
    assert cold < warm == 1
    [data] = cache.rglob("*.data")
    with open(data, "r+b") as file:
        for place in range(100, data.stat().st_size, 15000):
            file.seek(place)
            file.write(b"damage")
    assert hit_share() < 1 == hit_share()


def test_a_collate_fn_and_spawned_workers_defer(photos):
    def collate(images):
        return torch.stack([USUAL(image.convert("RGB")) for image in images])

    loader = loader_of(Files(photos, Image.open), collate_fn=collate)
    wanted = list(loader_of(Files(photos, Image.open), collate_fn=collate, defer=False))
    assert_equal_batches(list(loader), wanted)
    assert "resize" in loader.explain()

    folder = datasets.ImageFolder(photos, USUAL, loader=Image.open)
    jpegs = [index for index, (path, _) in enumerate(folder.samples) if index % 6 < 3]
    dataset = torch.utils.data.Subset(folder, jpegs)
    spawned = loader_of(dataset, num_workers=1, multiprocessing_context="spawn")
    assert_equal_batches(list(spawned), list(loader_of(dataset, defer=False)))
    assert spawned.stats().deferred_share == 1


def libraries():
    image, core = vars(Image.Image), Image.core
    return [builtins.open, io.open, cv2.imread, V.functional.to_tensor, core.new, *image.values()]


def test_outside_the_loader_the_libraries_are_untouched(photos):
    def fail(path):
        raise KeyError(Image.open(path).convert("RGB"))

    before, loader = libraries(), loader_of(Files(photos, usual))
    for _ in loader:
        assert libraries() == before
    with pytest.raises(KeyError) as caught:
        next(iter(loader_of(Files(photos, fail))))
    assert libraries() == before
    assert type(caught.value.args[0].im) is type(Image.new("L", (1, 1)).im)


def test_another_thread_gets_pillows_own_images_meanwhile(photos):
    def load(path):
        cores = []

        def look():
            cores.append(type(vars(Image.open(path).convert("RGB"))["_im"]).__name__)

        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        look()
        return cores

    [theirs], [ours] = next(iter(loader_of(Files(photos, load), 1)))
    assert (theirs, ours) == ("ImagingCore", "StandIn")


@pytest.mark.parametrize(("value", "share"), [("0", None), (" Off ", None), ("1", 1), ("", 1)])
def test_the_variable_turns_it_off(photos, monkeypatch, value, share):
    monkeypatch.setenv("STOKER_DEFER", value)
    loader = loader_of(Files(photos, usual), 2)
    next(iter(loader))
    assert loader.stats().deferred_share == share
    assert ("Deferring is off" in loader.explain()) == (share is None)
    monkeypatch.setenv("STOKER_DEFER", "maybe")
    with pytest.raises(stoker.UsageError, match="STOKER_DEFER must be 0 or 1"):
        next(iter(loader))


@pytest.mark.parametrize("loads_truncated", [False, True])
def test_a_users_try_skips_the_same_files(photos, tmp_path, monkeypatch, loads_truncated):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", loads_truncated)
    whole = (photos / "class0" / "0000.jpg").read_bytes()
    (tmp_path / "a").mkdir()
    for name, content in enumerate([whole, whole[:-900], whole[:90], b"", b"<html>", whole[:-2]]):
        (tmp_path / "a" / f"{name}.jpg").write_bytes(content)

    def load(path):
        stage = "open"
        try:
            image, stage = Image.open(path), "convert"
            image = image.convert("RGB")
        except OSError as error:
            return f"{stage}: {error!r}"
        return str(USUAL(image).sum())

    got, wanted = (
        next(iter(loader_of(Files(tmp_path, load), 6, defer=on))) for on in (True, False)
    )
    assert got == wanted
    assert [text.partition(":")[0] for text in got[2:5]] == ["open"] * 3
    assert got[1].startswith("convert") != loads_truncated


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_that_keeps_its_tensors_shares_none_with_a_batch(photos, workers):
    class Keeping(Files):
        kept = {}  # noqa: RUF012

        def __getitem__(self, index):
            if index not in self.kept:
                self.kept[index] = super().__getitem__(index)
            return self.kept[index]

    loader = loader_of(Keeping(photos, usual), num_workers=workers, persistent_workers=workers > 0)
    first = [batch.clone() for batch in loader if batch.add_(1) is not None]
    assert_equal_batches([batch + 1 for batch in loader], first)


@pytest.mark.parametrize("workers", [0, 1])
def test_rows_that_come_from_elsewhere_join_those_written_in_place(photos, workers):
    def load(path):
        tensor = usual(path)
        return [tensor, -tensor, tensor.flip(1)][random.choice([0, 0, 0, 1, 2])], tensor[0]

    def erased(path):
        return V.RandomErasing(0.3)(usual(path))

    for dataset in (Files(photos, load), Files(photos, erased)):
        wanted = list(loader_of(dataset, defer=False))
        assert_equal_batches(list(loader_of(dataset, num_workers=workers)), wanted)


def test_a_long_chain_of_steps_does_not_overflow_the_stack(photos):
    def load(path):
        image = Image.open(path).convert("RGB").resize((8, 8))
        for turn in range(20_000):
            image = Image.blend(image, image.transpose(turn % 7), 0.5)
        return np.array(image)

    got, wanted = (next(iter(loader_of(Files(photos, load), 1, defer=on))) for on in (True, False))
    assert got.equal(wanted)


def test_a_step_that_a_library_computes_otherwise_is_left_to_it(photos, monkeypatch):
    from torchvision.transforms import _functional_tensor as kernels

    from stoker._defer import pillow_trust

    monkeypatch.setattr(kernels, "normalize", lambda tensor, mean, std, inplace=False: tensor + 1)
    monkeypatch.setitem(pillow_trust.RESIZE, 2, Trust("resize", lambda: False))
    loader = loader_of(Files(photos, usual))
    assert_equal_batches(list(loader), list(loader_of(Files(photos, usual), defer=False)))
    assert re.findall("other pixels than Stoker: (.*)\\.", loader.explain()) == [
        "resize",
        "torchvision's normalize",
    ]


@pytest.mark.parametrize("bears_it", [True, False])
def test_an_unknown_release_of_pillow_gets_a_trial(photos, monkeypatch, bears_it):
    monkeypatch.setattr(pillow, "_KNOWN_RELEASES", ())
    monkeypatch.setattr(batch, "_trials", [])
    if not bears_it:
        # This release hands the core to a function in C.
        source = "def crop(self, box): self.load(); core.draw(self.im); return old(self, box)"
        monkeypatch.setattr(Image, "old", Image.Image.crop, raising=False)
        exec(source, vars(Image), names := {})
        monkeypatch.setattr(Image.Image, "crop", names["crop"])
    loader = loader_of(Files(photos, usual))
    assert_equal_batches(list(loader), list(loader_of(Files(photos, usual), defer=False)))
    assert ("all of this release of Pillow" in loader.explain()) != bears_it


def test_jpegs_that_a_sample_makes_for_itself_are_not_cached(photos, tmp_path):
    def compressed(path):
        file = io.BytesIO()
        draw_image(64, 64, random.randrange(999)).save(file, "JPEG")
        again = cv2.imdecode(cv2.imencode(".jpg", np.array(Image.open(file)))[1], cv2.IMREAD_COLOR)
        return again

    list(loader_of(Files(photos, compressed), cache=tmp_path))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.data")) < 100


def test_a_cache_that_cannot_be_used_is_one_warning(photos, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="nothing is cached") as caught:
        list(loader_of(Files(photos, usual), cache=tmp_path / "file" / "cache", num_workers=2))
    assert len(caught) == 1


def test_the_loader_names_the_lines_that_force_pixels_and_take_the_time(photos):
    def load(path):
        image = Image.open(path).convert("RGB")
        ImageDraw.Draw(image).point((0, 0))
        time.sleep(0.02)
        return USUAL(image)

    dataset = torch.utils.data.Subset(Files(photos, load), [0, 1, 6, 7] * 4)
    loader, line = loader_of(dataset), load.__code__.co_firstlineno
    assert "Ask again" in loader.explain()
    list(loader)
    stats, text = loader.stats(), loader.explain()
    assert stats.forcing_line == f"test_deferred.py:{line + 2} (ImageDraw.Draw)"
    assert stats.slowest_line == f"test_deferred.py:{line + 3}"
    assert f"at test_deferred.py:{line + 3}" in stats.cause
    assert (
        f"test_deferred.py:{line + 2} needed the whole image for ImageDraw.Draw, 16 times" in text
    )


def under_vmap(path):
    return torch.vmap(V.Normalize(MEAN, STD))(usual(path)[None])


def compiled(path):
    steps = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    pixels = v2.functional.pil_to_tensor(Image.open(path).convert("RGB"))
    return torch.compile(steps, fullgraph=True, backend="eager")(pixels)


def pixel_by_pixel(path):
    image = Image.open(path).convert("RGB").resize((60, 50))
    other = image.transpose(0)
    for place in np.ndindex(image.size):
        image.putpixel(place, image.getpixel(place)[::-1])
    return V.ToTensor()(image) - V.ToTensor()(other)


def version_after_normalizing(path):
    return V.Normalize(MEAN, STD, inplace=True)(usual(path))._version > 0


@pytest.mark.parametrize("load", [under_vmap, compiled, pixel_by_pixel, version_after_normalizing])
def test_unusual_ways_with_tensors_and_pixels(photos, load):
    dataset = torch.utils.data.Subset(Files(photos, load), range(8))
    assert_equal_batches(list(loader_of(dataset)), list(loader_of(dataset, defer=False)))


def test_the_small_frames_of_a_clip_do_not_hold_their_sources():
    frame, resident = np.zeros((1000, 1000, 3), np.uint8), psutil.Process().memory_info

    def clip(_):
        before = resident().rss
        frames = [Image.fromarray(frame).resize((32, 32)) for _ in range(150)]
        return len(frames) and resident().rss - before

    dataset = type("Clips", (), {"__len__": lambda _: 1, "__getitem__": lambda _, i: clip(i)})()
    assert next(iter(loader_of(dataset))).item() < 50 * frame.nbytes
