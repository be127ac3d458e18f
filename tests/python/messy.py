"""Image files as people have them, sound and not."""

import io
import struct
import tarfile
import zlib
from pathlib import Path

from pictures import draw_image

import stoker


def encoded(kind="JPEG", mode="RGB", seed=0, size=(45, 38), **options):
    image = draw_image(*size, seed).convert(mode)
    if mode.endswith("A"):
        image.putalpha(draw_image(*size, seed + 1).convert("L"))
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def half(file):
    return file[: len(file) // 2]


def damaged_near_its_end():
    """A tall JPEG that has lost its last rows, and kept its end marker."""
    jpeg = encoded(size=(40, 400))
    return jpeg[:-150] + jpeg[-2:]


def claiming(kind, width, height):
    """A small file whose header states that size."""
    file = bytearray(encoded(kind, size=(8, 8)))
    if kind == "JPEG":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, height, width)
    elif kind == "PNG":
        struct.pack_into(">II", file, 16, width, height)
        struct.pack_into(">I", file, 29, zlib.crc32(file[12:29]))
    elif kind == "BMP":
        struct.pack_into("<ii", file, 18, width, height)
    elif kind == "GIF":
        struct.pack_into("<HH", file, 6, width, height)
    else:
        file = file.replace(b"8 8", b"%d %d" % (width, height), 1)
    return bytes(file)


def bad_files():
    """By name: the content, and words that its error must have."""
    return {
        "empty": (b"", "is empty"),
        "half": (half(encoded()), "is cut short"),
        "half-progressive": (half(encoded(progressive=True)), "is cut short"),
        "html": (b"<!DOCTYPE html><title>404</title>", '"<!DOCTYPE" (a failed download?)'),
        "half-png": (half(encoded("PNG")), "is cut short"),
        "half-webp": (half(encoded("WEBP")), "is cut short"),
        "half-bmp": (half(encoded("BMP")), "BMP: image file is truncated"),
        "text": (b"BMW and other cars, a list", "damaged or unsupported BMP"),
        "heic": (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
    }


def write_files(root, files):
    """Returns the paths."""
    paths = [Path(root, name) for name in files]
    for path, content in zip(paths, files.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return paths


def write_tar(path, files):
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def every_form(root, scratch, make_pack, **options):
    """Datasets of the folder's images: in place, as a list, a pack and tars, and through caches."""
    folder = stoker.ImageFolder(root, **options)
    members = {}
    for number, (path, label) in enumerate(folder.samples):
        members |= {f"{number}.jpg": Path(path).read_bytes(), f"{number}.cls": b"%d" % label}
    write_tar(scratch / "all.tar", members)
    return {
        "folder": folder,
        "list": stoker.ImageList(*zip(*folder.samples, strict=True), **options),
        "pack": stoker.Shards(make_pack(root, "--keep-bad"), **options),
        "tars": stoker.Shards(scratch / "all.tar", **options),
        "cached folder": stoker.ImageFolder(root, cache=scratch / "cache", **options),
        "cached tars": stoker.Shards(scratch / "all.tar", cache=scratch / "cache", **options),
    }
