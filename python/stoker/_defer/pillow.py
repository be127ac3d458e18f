"""Where deferring enters Pillow: loading a JPEG, and the property that gives an image's core."""

import contextlib
import dis
import functools
import io
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import PIL
from PIL import Image, ImageFile

from stoker._core import DataError, Picture
from stoker._defer import pillow_trust, stand_in
from stoker._defer.current import current
from stoker._defer.exchange import bytes_of, library, picture_of
from stoker._defer.files import whole_content
from stoker._defer.patches import Builtin, Patch
from stoker._defer.stand_in import StandIn, real_of
from stoker._defer.tally import Tally

# Pillow's functions that may get a stand-in: they only call its methods, or pass it to another's.
# All other code gets Pillow's own core.
_KEEPING = {"load", "copy", "_copy", "crop", "transpose", "point", "split", "getchannel", "seek"}
_KEEPING |= {"thumbnail", "getpalette", "exif_transpose"}
# These get a stand-in for Pillow's own cores too, which then may be copied, or meet stand-ins.
_WRAPPING = {"convert", "resize", "filter", "histogram", "paste", "__transformer", "blend", "merge"}
_IS_WRAPPED = dict.fromkeys(_KEEPING, False) | dict.fromkeys(_WRAPPING, True)
_MODULES = ("PIL.Image", "PIL.ImageOps")
_OF_ONE_PIXEL = ("getpixel", "putpixel")
_JPEG_MODULES = ("PIL.JpegImagePlugin", "PIL.MpoImagePlugin")
# The releases whose functions of those names were read.
_KNOWN_RELEASES = ("11", "12", "13")
_HAS_CORE_PROPERTY = isinstance(vars(Image.Image).get("im"), property)

_POP_TOP, _CACHE = dis.opmap["POP_TOP"], dis.opmap.get("CACHE")


def patches() -> list[Patch]:
    if not _HAS_CORE_PROPERTY:
        return []
    return [
        Patch(Image.Image, "im", _im_property),
        Patch(Image.Image, "load", _loading),
        Patch(Image.Image, "tobytes", _giving_bytes),
        Patch(Image.Image, "save", _saving),
        Patch(ImageFile.ImageFile, "load", _loading_file),
        Patch(library, "new", _making_new),
        Patch(library, "fill", _making_new),
        Patch(library, "blend", functools.partial(_recording, "blend", stand_in.blend)),
        Patch(library, "merge", functools.partial(_recording, "merge", stand_in.merge)),
    ]


def needs_trial() -> bool:
    return PIL.__version__.partition(".")[0] not in _KNOWN_RELEASES


def trial() -> list[bytes]:
    """Calls each function that may get a stand-in, to see whether a new release bears with it."""
    from PIL import ImageEnhance, ImageFilter, ImageOps

    pixels = bytes_of(pillow_trust.noise("RGB", (48, 40)))
    file = io.BytesIO()
    Image.frombytes("RGB", (48, 40), pixels).save(file, "JPEG")
    image = ImageOps.exif_transpose(Image.open(file)).crop((1, 2, 47, 39)).resize((40, 36))
    image = ImageOps.expand(ImageOps.mirror(image).rotate(10, Image.Resampling.BILINEAR), 2)
    image = ImageOps.equalize(ImageEnhance.Contrast(image).enhance(1.3))
    image = Image.merge("HSV", image.convert("HSV").split()).convert("RGB")
    image = image.filter(ImageFilter.GaussianBlur(1))
    image.thumbnail((36, 36))
    mask = image.getchannel(0).convert("P").resize((40, 40))
    return [image.tobytes(), mask.tobytes(), bytes(mask.getpalette() or ())]


def image_of(picture: Picture, is_whole_file: bool, is_deferring: bool) -> Image.Image:
    image: Any = Image.Image()
    core = StandIn("RGB" if picture.channels == 3 else "L", picture, is_whole_file)
    vars(image).update(_mode=core.mode, _size=core.size)
    image.im = core if is_deferring and _HAS_CORE_PROPERTY else core.force()
    return image  # type: ignore[no-any-return]


def core_of(image: Image.Image) -> Any:
    """Without forcing it."""
    return vars(image).get("_im")


def shed(image: Image.Image) -> None:
    core = core_of(image)
    if type(core) is StandIn and core.picture is not None:
        with contextlib.suppress(DataError):  # The image's own user will meet it.
            core.picture.shed_inputs()


def release(image: Image.Image) -> None:
    """Makes it an ordinary image. If its file is damaged, using it raises that error."""
    if type(core := core_of(image)) is StandIn:
        try:
            vars(image)["_im"] = core.force()
        except Exception as error:
            vars(image)["_im"] = Image.DeferredError(error)  # type: ignore[attr-defined]


def _im_property(original: property) -> property:
    read_core, write_core = original.__get__, original.__set__

    def read(image: Any) -> Any:
        core = read_core(image)
        is_stand_in = type(core) is StandIn
        if current.work is not None:
            caller = sys._getframe(1)
            # Before Python 3.12, merge() has a frame for its list.
            if caller.f_code.co_name == "<listcomp>" and caller.f_globals is _IMAGE_GLOBALS:
                caller = caller.f_back or caller
            wraps = _IS_WRAPPED.get(caller.f_code.co_name)
            if wraps is not None and (wraps or is_stand_in) and _is_pillows(caller):
                if not is_stand_in:
                    return StandIn.around(core)
                if wraps or core.real is None:
                    return core
        if is_stand_in:
            write_core(image, core := core.force())
        return core

    def write(image: Any, core: Any) -> None:
        if type(core) is StandIn:
            if core.real is None and (work := current.work) is not None:
                work.track(image)
            else:
                core = core.force()
        write_core(image, core)

    return property(read, write)


def _is_pillows(frame: FrameType) -> bool:
    if frame.f_globals.get("__name__") not in _MODULES:
        return False
    if frame.f_code.co_name != "filter":
        return True
    # The core goes to the filter's own method.
    method = getattr(frame.f_locals.get("filter"), "filter", None)
    return getattr(method, "__module__", None) == "PIL.ImageFilter"


def _loading(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def load(image: Any) -> Any:
        core = image._im  # noqa: SLF001
        if type(core) is not StandIn or core.real is not None:
            work = current.work
            if work is not None and sys._getframe(1).f_code.co_name in _OF_ONE_PIXEL:
                work.note_pixel()
            return original(image)
        if not _drops_result(sys._getframe(1)):
            core.force()
            return original(image)
        if image.palette:
            original(image)
        return _LatePixels(image, core)

    return load


def _drops_result(frame: Any) -> bool:
    """Whether the frame's call of load() is a statement of its own."""
    while frame.f_code.co_name == "load" and frame.f_globals.get("__name__") in _LOADING_MODULES:
        frame = frame.f_back
    if frame is None or frame.f_globals is _IMAGE_GLOBALS:
        return frame is not None
    code, place = frame.f_code.co_code, frame.f_lasti + 2
    while code[place] == _CACHE:
        place += 2
    return bool(code[place] == _POP_TOP)


_IMAGE_GLOBALS = vars(Image)
_LOADING_MODULES = (__name__, "PIL.ImageFile")


class _LatePixels:
    """What load() returns to a caller that drops it. Compiled code in between may yet keep it."""

    __slots__ = ("_core", "_image")

    def __init__(self, image: Any, core: StandIn) -> None:
        self._image, self._core = image, core

    def __getitem__(self, place: object) -> Any:
        return self._core.force().pixel_access(self._image.readonly)[place]

    def __setitem__(self, place: object, value: object) -> None:
        self._core.force().pixel_access(self._image.readonly)[place] = value


def _loading_file(original: Callable[..., Any]) -> Callable[..., Any]:
    def decode(data: bytes) -> Picture:
        """For a JPEG with an irregular scan, which releases of libjpeg each read in their way."""
        image = sys.modules["PIL.JpegImagePlugin"].JpegImageFile(io.BytesIO(data))
        original(image)
        return picture_of(core_of(image))

    @functools.wraps(original)
    def load(image: Any) -> Any:
        if (work := current.work) is None:
            return original(image)
        if image.tile:
            work.notice_sample()
            if (obstacle := _defer_file(image, decode)) is not None:
                work.tally.add(Tally.IMAGES, obstacle)
        elif sys._getframe(1).f_code.co_name in _OF_ONE_PIXEL:
            work.note_pixel()
        return original(image)

    return load


def _defer_file(image: Any, decode: Callable[[bytes], Picture]) -> str | None:
    """Leaves the image as Pillow's load() would. Or else says what the file is."""
    if type(image).__module__ not in _JPEG_MODULES:
        return f"{image.format} files"
    mode, work = image.mode, current.work
    if mode not in ("RGB", "L"):
        return f"{mode} JPEGs"
    is_plain = image.tile == [("jpeg", (0, 0, *image.size), 0, (mode, ""))]
    if not is_plain or image.decoderconfig or core_of(image) is not None:
        return "JPEGs after draft(), thumbnail() or seek()"
    if work is None or not pillow_trust.JPEG:
        return "JPEGs"
    data = whole_content(image.fp)
    picture = None if data is None else work.open_jpeg(data, decode)
    if picture is None or (picture.size, picture.channels) != (image.size, len(mode)):
        return "unusual or damaged JPEGs"
    image.im = StandIn(mode, picture, is_whole_file=True)
    image.map, image.tile, image.readonly = None, [], 0
    if image._exclusive_fp and image._close_exclusive_fp_after_loading:  # noqa: SLF001
        image.fp.close()
    image.fp = None
    return None


def _giving_bytes(original: Callable[..., bytes]) -> Callable[..., bytes]:
    """NumPy takes an image's pixels from tobytes()."""

    @functools.wraps(original)
    def tobytes(image: Any, *arguments: Any, **options: Any) -> bytes:
        if not arguments and not options and (work := current.work) is not None:
            image.load()
            core = core_of(image)
            if type(core) is StandIn and core.mode == image.mode and (picture := core.picture):
                if core.is_whole_file:
                    work.note_forcing(is_whole=True)
                return picture.packed_bytes()
        return original(image, *arguments, **options)

    return tobytes


def _saving(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def save(*arguments: Any, **options: Any) -> None:
        if (work := current.work) is not None:
            work.note_encoding()
        return original(*arguments, **options)

    return save


def _making_new(original: Callable[..., Any]) -> Builtin:
    def make(mode: Any, size: Any, *colour: Any) -> Any:
        caller = sys._getframe(1)
        is_asked = caller.f_code.co_name == "new" and caller.f_globals is _IMAGE_GLOBALS
        if is_asked and current.work is not None:
            result = stand_in.filled(mode, size, original(mode, (1, 1), *colour))
            if result is not None:
                return result
        return original(mode, size, *colour)

    return Builtin(make, original)


def _recording(name: str, record: Callable[..., StandIn], original: Callable[..., Any]) -> Builtin:
    def call(*arguments: Any) -> Any:
        if (work := current.work) is not None and type(arguments[1]) is StandIn:
            try:
                result = record(*arguments)
            except (ValueError, TypeError):
                pass
            else:
                work.tally.add(Tally.STEPS, name)
                return result
        return original(*map(real_of, arguments))

    return Builtin(call, original)
