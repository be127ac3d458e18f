"""A stand-in for the C object that holds a Pillow image's pixels.

All of Pillow's Python code runs as ever, and so keeps its own checks, errors and metadata. Only the
calls that it makes into C are recorded. A call that cannot be recorded makes the pixels, and goes
on in Pillow.
"""

import functools
from collections.abc import Callable
from typing import Any

from stoker._core import Picture, UsageError
from stoker._defer import pillow_trust as trusted
from stoker._defer.current import current
from stoker._defer.exchange import CHANNELS, ImagingCore, filled_with, library, picture_of
from stoker._defer.tally import Tally

# Copying a smaller image from Pillow would cost more than the core saves.
_LEAST_ADOPTED_PIXELS = 1024
# Pillow cuts many small tiles out of one image more cheaply.
_MOST_CROPS = 16
# The EXIF orientation that asks for each of Image.Transpose.
_ORIENTATIONS = {0: 2, 1: 4, 2: 8, 3: 3, 4: 6, 5: 5, 6: 7}
_AFFINE = 0


class CannotRecordError(ValueError):
    pass


def real_of(value: Any) -> Any:
    return value.force() if type(value) is StandIn else value


def adopt(real: ImagingCore) -> Picture:
    if (work := current.work) is not None:
        work.make_room(real.size[0] * real.size[1] * real.bands)
    return picture_of(real)


def recorded(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For a method that Pillow's core carries out wherever it raises a ValueError or TypeError."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def record(self: "StandIn", *arguments: Any) -> Any:
            if (work := current.work) is not None:
                try:
                    result = method(self, *arguments)
                except (ValueError, TypeError):
                    pass
                else:
                    work.tally.add(Tally.STEPS, name)
                    return result
            return getattr(self.force(), method.__name__)(*map(real_of, arguments))

        return record

    return decorate


def require(condition: object) -> None:
    if not condition:
        raise CannotRecordError


class StandIn:
    """It holds a picture until it is forced, and Pillow's own core from then on.

    One that is made around Pillow's core lives for one call, which may copy that core's pixels.
    """

    __slots__ = (
        "bands",
        "colour",
        "crops",
        "is_whole_file",
        "mode",
        "palette",
        "picture",
        "real",
        "size",
    )
    readonly = 0

    def __init__(self, mode: str, picture: Picture, is_whole_file: bool = False) -> None:
        self.mode, self.size, self.bands = mode, picture.size, CHANNELS[mode]
        self.picture: Picture | None = picture
        self.real: ImagingCore = None
        self.is_whole_file, self.crops = is_whole_file, 0
        # Of mode P: a core of one pixel, which keeps the palette.
        self.palette: ImagingCore = None
        # Of an image from Image.new that nothing has changed.
        self.colour: tuple[int, ...] | None = None

    @classmethod
    def around(cls, real: ImagingCore) -> "StandIn":
        self = cls.__new__(cls)
        self.mode, self.size, self.bands, self.real = real.mode, real.size, real.bands, real
        self.picture = self.palette = self.colour = None
        self.is_whole_file, self.crops = False, 0
        return self

    def force(self) -> ImagingCore:
        """Pillow's own core, with the pixels. Any thread may call it."""
        if (picture := self.picture) is None:
            return self.real
        if self.colour is not None:
            real = library.fill(self.mode, self.size, self.colour[: self.bands])
        else:
            if (work := current.work) is not None:
                work.note_forcing(self.is_whole_file)
            empty = (
                library.new(self.mode, self.size)
                if self.palette is None
                else self.palette.crop((0, 0, *self.size))
            )
            real = filled_with(empty, picture.packed_bytes())
        if self.real is None:
            self.real = real
        self.picture = self.colour = None
        return self.real

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.force(), name)
        if not callable(found):
            return found
        return lambda *arguments: found(*map(real_of, arguments))

    def own(self) -> Picture:
        """For a step that Pillow does quickly enough."""
        if self.picture is None:
            raise CannotRecordError
        return self.picture

    def adopted(self) -> Picture:
        """For a step that is worth a copy of Pillow's pixels."""
        if self.picture is not None:
            return self.picture
        require(self.mode in CHANNELS and self.size[0] * self.size[1] >= _LEAST_ADOPTED_PIXELS)
        return adopt(self.real)

    def followed_by(self, picture: Picture, mode: str | None = None) -> "StandIn":
        result = StandIn(mode or self.mode, picture)
        result.is_whole_file = self.is_whole_file and sorted(result.size) == sorted(self.size)
        if result.mode == "P":
            holder = self.real if self.picture is None else self.palette
            result.palette = holder.crop((0, 0, 1, 1))
        return result

    # The methods below are those of Pillow's core.

    def copy(self) -> Any:
        picture = self.picture
        return self.real.copy() if picture is None else self.followed_by(picture)

    @recorded("crop")
    def crop(self, box: tuple[int, int, int, int]) -> "StandIn":
        left, top, right, bottom = box
        self.crops += 1
        require(self.crops <= _MOST_CROPS)
        return self.followed_by(self.own().cropped(left, top, right - left, bottom - top))

    @recorded("resize")
    def resize(self, size: tuple[int, int], how: int, box: tuple[float, ...]) -> "StandIn":
        require(
            box == (0, 0, *self.size) and trusted.RESIZE.get(how) and (how == 0 or self.mode != "P")
        )
        # To pick pixels, Pillow does not even look at most of a larger image.
        picks = how == 0 and (self.bands > 1 or self.size[0] * self.size[1] > 4 * size[0] * size[1])
        picture, rule = self.own() if picks else self.adopted(), trusted.resize_rule(int(how))
        assert rule is not None
        return self.followed_by(picture.resized(size, how, rule))

    @recorded("transpose")
    def transpose(self, method: int) -> "StandIn":
        return self.followed_by(self.own().turned(_ORIENTATIONS.get(method, 0)))

    @recorded("transform")
    def transform(
        self, box: object, image: "StandIn", method: int, matrix: Any, how: int, clears: bool
    ) -> None:
        require(self.colour and box == (0, 0, *self.size) and image.mode == self.mode)
        require(method == _AFFINE and trusted.WARP.get(how))
        is_cheap = how == 0 or image.size[0] * image.size[1] > 16 * self.size[0] * self.size[1]
        picture, fill = image.own() if is_cheap else image.adopted(), self.colour
        assert fill is not None
        self._become(picture.warped(self.size, matrix, how, (0, 0, 0) if clears else fill))

    @recorded("paste")
    def paste(self, patch: Any, box: tuple[int, int, int, int]) -> None:
        require(type(patch) is StandIn and patch is not self and patch.mode == self.mode)
        (left, top, right, bottom), (width, height) = box, patch.size
        # Each paste copies the whole image, where Pillow copies only the patch.
        is_large = self.colour or 4 * width * height >= self.size[0] * self.size[1]
        require(is_large and (right - left, bottom - top) == patch.size)
        self._become(self.own().pasted(patch.own(), left, top))

    @recorded("convert")
    def convert(self, mode: str, dither: int = 0) -> "StandIn":
        step, is_trusted = trusted.CONVERSIONS.get((self.mode, mode), (None, False))
        require(isinstance(dither, int) and is_trusted)
        assert step is not None
        picture = self.adopted() if "HSV" in (self.mode, mode) else self.own()
        return self.followed_by(step(picture), mode)

    @recorded("getchannel")
    def getband(self, band: int) -> "StandIn":
        require(self.bands > 1)
        return self.followed_by(self.own().channel(band), "L")

    @recorded("split")
    def split(self) -> tuple["StandIn", ...]:
        require(self.bands > 1)
        return tuple(self.followed_by(self.own().channel(band), "L") for band in range(self.bands))

    @recorded("point")
    def point(self, table: list[int], mode: str | None) -> "StandIn":
        require(mode in (None, self.mode) and self.mode != "P")
        return self.followed_by(self.own().looked_up(table))

    @recorded("histogram")
    def histogram(self) -> list[int]:
        return self.own().histogram()

    @recorded("smooth")
    def filter(self, *kernel: object) -> "StandIn":
        require(kernel == trusted.SMOOTH and self.mode in ("L", "RGB") and trusted.SMOOTHING)
        return self.followed_by(self.adopted().smoothed())

    @recorded("blur")
    def gaussian_blur(self, radii: tuple[float, float], passes: int = 3) -> "StandIn":
        require(self.mode in ("L", "RGB") and trusted.BLUR)
        return self.followed_by(self.adopted().gaussian_blurred(radii, passes))

    @recorded("blur")
    def box_blur(self, radii: tuple[float, float], passes: int = 1) -> "StandIn":
        require(self.mode in ("L", "RGB") and trusted.BLUR)
        return self.followed_by(self.adopted().box_blurred(radii, passes))

    def pixel_access(self, readonly: int = 0) -> Any:
        """Only load() asks for it, and has forced the pixels if its caller wants the result."""
        return None if self.real is None else self.real.pixel_access(readonly)

    def putpalette(self, *arguments: object) -> Any:
        return self._palette_holder().putpalette(*arguments)

    def getpalette(self, *arguments: object) -> Any:
        return self._palette_holder().getpalette(*arguments)

    def getpalettemode(self) -> Any:
        if self.picture is not None and self.palette is None:
            return library.new(self.mode, (1, 1)).getpalettemode()  # which raises
        return self._palette_holder().getpalettemode()

    def _palette_holder(self) -> ImagingCore:
        return self.force() if self.picture is None or self.palette is None else self.palette

    def _become(self, picture: Picture) -> None:
        self.picture, self.colour, self.is_whole_file = picture, None, False


# The functions below stand in for those of Pillow's C module.


def filled(mode: str, size: tuple[int, int], pixel: ImagingCore) -> StandIn | None:
    """`pixel` is a core of that mode, with the colour."""
    if mode not in ("L", "RGB"):
        return None
    value = pixel.getpixel((0, 0))
    colour = (value,) * 3 if mode == "L" else value
    try:
        if size[0] * size[1] < _LEAST_ADOPTED_PIXELS:
            return None
        result = StandIn(mode, Picture.filled(size, CHANNELS[mode], colour))
    except (UsageError, TypeError, LookupError):
        return None
    result.colour = colour
    return result


def blend(first: StandIn, second: StandIn, share: float) -> StandIn:
    require(first.mode == second.mode and first.mode in ("L", "RGB") and trusted.BLEND)
    return second.followed_by(first.adopted().blended(second.adopted(), share))


def merge(mode: str, *bands: StandIn) -> StandIn:
    require(CHANNELS.get(mode) == len(bands) == 3 and all(band.mode == "L" for band in bands))
    require(any(band.picture for band in bands))
    first, second, third = (band.picture or adopt(band.real) for band in bands)
    return StandIn(mode, first.merged(second, third))
