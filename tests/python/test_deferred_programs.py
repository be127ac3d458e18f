"""Random programs of Pillow and torchvision calls see the same with deferring on and off."""

import os
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
from pictures import draw_image
from PIL import Image
from pillow_programs import Programs, attempt, described

import stoker
from stoker import _core

ALL_STEPS = ["blend", "blur", "convert", "crop", "getchannel", "histogram", "hue", "merge"]
ALL_STEPS += ["normalize", "paste", "point", "resize", "smooth", "split", "to float", "to_tensor"]
ALL_STEPS += ["transform", "transpose"]


def noisy_image(rng):
    image = np.array(draw_image(rng.randint(30, 150), rng.randint(30, 150), rng.randrange(99)))
    noise = np.random.default_rng(rng.randrange(99)).integers(0, 60, image.shape, np.uint8)
    return Image.fromarray(image // 2 + noise * rng.choice([0, 1, 2]))


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("sound"), random.Random(0)
    for number in range(28):
        image, exif = noisy_image(rng), Image.Exif()
        exif[274] = 1 + number % 8
        if number % 7 == 6:
            image.convert(["P", "L", "RGB", "RGBA"][number // 7]).save(folder / f"{number}.png")
            continue
        options = {"quality": rng.randint(50, 98), "subsampling": rng.randrange(3)}
        options |= {"exif": exif} if number % 3 == 0 else {}
        options |= {"restart_marker_blocks": 3} if number % 5 == 0 else {}
        mode = "L" if number % 6 == 1 else "CMYK" if number == 8 else "RGB"
        image.convert(mode).save(folder / f"{number}.jpg", progressive=number % 9 == 2, **options)
    return sorted(folder.iterdir())


def damaged(content, rng):
    content, place = bytearray(content), rng.randrange(len(content))
    kind = rng.randrange(5)
    if kind == 0:
        return content[: rng.choice([place, -1, -2, -3])]
    if kind == 1:
        content[place % 700] = rng.randrange(256)
    elif kind == 2:
        del content[place : place + rng.randint(1, 60)]
    elif kind == 3:
        content[place : place + 2] = 0xFF, rng.choice([0xD9, 0xD0, 0xD3, 0xC4, 0xFF, 0xE1, 0x01])
    else:
        content[place] ^= 1 << rng.randrange(8)
    return content


@pytest.fixture(scope="module")
def damaged_files(tmp_path_factory, sound_files):
    folder, rng = tmp_path_factory.mktemp("damaged"), random.Random(1)
    for number in range(400):
        path = rng.choice(sound_files)
        (folder / f"{number}{path.suffix}").write_bytes(damaged(path.read_bytes(), rng))
    return sorted(folder.iterdir())


@pytest.fixture(autouse=True)
def _small_bombs(monkeypatch):
    """A damaged header may claim any size."""
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2_000_000)


def compare(programs, **options):
    """Returns the explanation of the loader that defers."""

    def run(defer):
        loader = stoker.DataLoader(programs, 4, collate_fn=list, seed=1, defer=defer, **options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            samples = [sample for batch in loader for sample in batch]
            # These images have outlived their batch.
            seen = [[*seen, *(attempt(described, one) for one in kept)] for seen, kept in samples]
        return seen, loader.explain()

    (wanted, _), (got, explanation) = run(False), run(True)
    for number, (own, other) in enumerate(zip(got, wanted, strict=True)):
        assert list(map(repr, own)) == list(map(repr, other)), f"program {programs.first + number}"
    assert "other pixels than Stoker" not in explanation
    return explanation


def test_sound_files(sound_files):
    explanation = compare(Programs(sound_files, 1000))
    steps = explanation.partition("Deferred to the core: ")[2].partition(".")[0]
    assert sorted(steps.split(", ")) == ALL_STEPS


def test_damaged_files(damaged_files):
    explanation = compare(Programs(damaged_files, 600, first=1000))
    assert "The core decoded" in explanation and "damaged JPEGs" in explanation


def test_with_a_cache(sound_files, damaged_files, tmp_path):
    explanation = compare(Programs(sound_files + damaged_files[:28], 300, 2000), cache=tmp_path)
    assert "of them from the cache" in explanation


def test_every_format(shared_data):
    files = sorted((shared_data / "formats").glob("*/**/*.*"))
    assert "The core decoded" in compare(Programs(files, 2 * len(files), first=3000))


@pytest.mark.skipif("STOKER_OTHER_PILLOW" not in os.environ, reason="scripts/test installs it")
def test_under_the_release_of_pillow_before():
    variables = os.environ | {"PYTHONPATH": os.environ["STOKER_OTHER_PILLOW"]}
    del variables["STOKER_OTHER_PILLOW"]
    script = f"""if True:
        import PIL, pytest, sys
        assert PIL.__version__.startswith("12."), PIL.__version__
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "not hsv", {__file__!r}]))
    """
    subprocess.run([sys.executable, "-c", script], env=variables, check=True, timeout=600)


@pytest.mark.parametrize(("source", "target"), [("RGB", "HSV"), ("HSV", "RGB")])
def test_every_colour_to_and_from_hsv(source, target):
    pixels = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes()
    picture = _core.Picture.of_bytes(pixels, (4096, 4096), 3, 3)
    ours = picture.to_hsv() if target == "HSV" else picture.from_hsv()
    theirs = Image.frombytes(source, (4096, 4096), pixels).convert(target)
    assert np.array_equal(np.frombuffer(ours.packed_bytes(), np.uint8), np.asarray(theirs).ravel())
