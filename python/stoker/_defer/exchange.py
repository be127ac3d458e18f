"""Pixels between Pillow's own images, which it calls cores, and Stoker's pictures."""

from typing import Any

from PIL import Image

from stoker._core import Picture

ImagingCore = Any

# The modes that pictures can stand for, and their channels.
CHANNELS = {"L": 1, "P": 1, "RGB": 3, "HSV": 3}

library: Any = Image.core  # type: ignore[attr-defined]


def picture_of(core: ImagingCore) -> Picture:
    """A copy of the core's pixels. Raises UsageError for an empty or a huge one."""
    mode = core.mode
    # Pillow keeps four bytes a pixel, and is quickest to give just those.
    packing, step = ("RGBX", 4) if mode == "RGB" else (mode, CHANNELS[mode])
    return Picture.of_bytes(_holding(core).tobytes("raw", packing), core.size, CHANNELS[mode], step)


def filled_with(core: ImagingCore, pixels: bytes) -> ImagingCore:
    _holding(core).frombytes(pixels)
    return core


def bytes_of(core: ImagingCore) -> bytes:
    return bytes(_holding(core).tobytes("raw", core.mode))


def _holding(core: ImagingCore) -> Any:
    image = Image.Image()
    vars(image).update(_im=core, _mode=core.mode, _size=core.size)
    return image
