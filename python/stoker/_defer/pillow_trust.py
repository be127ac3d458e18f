"""Which of Pillow's steps the core reproduces."""

import functools
import io
import random
from collections.abc import Callable, Iterable

from PIL import Image

from stoker._base.pillow_probe import RESIZES
from stoker._core import Picture, PillowRule
from stoker._defer.exchange import CHANNELS, ImagingCore, bytes_of, filled_with, library, picture_of
from stoker._defer.trust import Trust

SMOOTH = ((3, 3), 13, 0, (1, 1, 1, 1, 5, 1, 1, 1, 1))
_SIZE = (23, 17)


def noise(mode: str, size: tuple[int, int] = _SIZE, seed: int = 0) -> ImagingCore:
    pixels = random.Random(seed).randbytes(CHANNELS[mode] * size[0] * size[1])
    return filled_with(library.new(mode, size), pixels)


def _agree(
    theirs: Callable[..., ImagingCore],
    ours: Callable[..., Picture],
    arguments: Iterable[object] = (None,),
    modes: Iterable[str] = ("RGB", "L"),
    size: tuple[int, int] = _SIZE,
) -> bool:
    return all(
        bytes_of(theirs(core, one)) == ours(picture_of(core), one).packed_bytes()
        for core in (noise(mode, size) for mode in modes)
        for one in arguments
    )


@functools.cache
def resize_rule(how: int) -> PillowRule | None:
    """The order of passes in Pillow's C code. Pillow 12.2 has its own rule in Python."""
    cores = [(noise("RGB", size), resized) for size, resized in RESIZES]
    wanted = [bytes_of(core.resize(resized, how, (0, 0, *core.size))) for core, resized in cores]
    for rule in (PillowRule.v13, PillowRule.v11):
        made = (picture_of(core).resized(size, how, rule).packed_bytes() for core, size in cores)
        if list(made) == wanted:
            return rule
    return None


def _warps_agree(how: int) -> bool:
    def warp(core: ImagingCore, matrix: tuple[float, ...]) -> ImagingCore:
        result = library.new(core.mode, _SIZE)
        result.transform((0, 0, *_SIZE), core, 0, matrix, how, True)
        return result

    matrices = [(0.93, 0.31, -2.2, -0.31, 0.93, 3.7), (1.1, 0, -1.3, 0, 0.7, 2.4)]
    return _agree(warp, lambda ours, matrix: ours.warped(_SIZE, matrix, how, (0, 0, 0)), matrices)


def _jpegs_agree() -> bool:
    from PIL import JpegImagePlugin

    for mode, subsampling in (("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0)):
        file = io.BytesIO()
        file.name = "noise.jpg"
        Image.frombytes(mode, _SIZE, bytes_of(noise(mode))).save(file, subsampling=subsampling)
        picture = Picture.of_jpeg(file.getvalue(), None, None)[0]
        if (
            picture is None
            or picture.packed_bytes()
            != JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue())).tobytes()
        ):
            return False
    return True


def _blends_agree() -> bool:
    other = noise("RGB", seed=1)
    return _agree(
        lambda core, share: library.blend(core, other, share),
        lambda ours, share: ours.blended(picture_of(other), share),
        (0.3, 0.6, 0.7137, 1.1, 1.9, -0.4),
        modes=["RGB"],
    )


def _blurs_agree() -> bool:
    radii = [(0.1, 0.37), (0.9, 1.3), (2.0, 1.71), (5.3, 0.0)]
    return _agree(
        lambda core, xy: core.gaussian_blur(xy),
        lambda ours, xy: ours.gaussian_blurred(xy, 3),
        radii,
    ) and _agree(
        lambda core, xy: core.box_blur(xy), lambda ours, xy: ours.box_blurred(xy, 1), radii
    )


def _conversion(source: str, target: str, ours: Callable[[Picture], Picture]) -> Trust:
    return Trust(
        f"convert from {source} to {target}",
        lambda: _agree(
            lambda core, _: core.convert(target),
            lambda picture, _: ours(picture),
            modes=[source],
            size=(64, 64),
        ),
    )


JPEG = Trust("decoding JPEGs", _jpegs_agree)
BLEND = Trust("blend", _blends_agree)
BLUR = Trust("blur", _blurs_agree)
SMOOTHING = Trust(
    "smooth", lambda: _agree(lambda core, _: core.filter(*SMOOTH), lambda ours, _: ours.smoothed())
)
# By Pillow's number for the filter.
RESIZE = {
    how: Trust("resize", functools.partial(lambda how: resize_rule(how) is not None, how))
    for how in range(5)
}
WARP = {how: Trust("transform", functools.partial(_warps_agree, how)) for how in (0, 2, 3)}

_CONVERSIONS: dict[tuple[str, str], Callable[[Picture], Picture]] = {
    ("RGB", "L"): lambda picture: picture.with_channels(1),
    ("L", "RGB"): lambda picture: picture.with_channels(3),
    ("RGB", "HSV"): Picture.to_hsv,
    ("HSV", "RGB"): Picture.from_hsv,
}
CONVERSIONS = {modes: (step, _conversion(*modes, step)) for modes, step in _CONVERSIONS.items()}
