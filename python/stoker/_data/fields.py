"""From the bytes of a sample's fields to Python's objects, by WebDataset's conventions."""

import base64
import datetime
import decimal
import gzip
import importlib
import io
import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stoker import _core
from stoker._base.images import wrap_sample

# A sample's key, and for each field its number, its content and its EXIF orientation.
Record = tuple[str, list[tuple[int, "bytes | _core.PictureMaker", int]]]
MakeImage = Callable[[_core.Picture], Any]

_ORIENTATION_TAG = 0x0112


def plain_image(picture: _core.Picture) -> Any:
    """With all its pixels. An array where Pillow is missing."""
    width, height = picture.size
    pixels = np.empty((height, width, picture.channels), np.uint8)
    picture.write_packed(pixels, False)
    return wrap_sample(pixels, False)


def _open_image(data: bytes) -> Any:
    return importlib.import_module("PIL.Image").open(io.BytesIO(data))


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _integer(data: bytes) -> int:
    """pandas writes the classes of a column with gaps as 3.0."""
    number = decimal.Decimal(_text(data))
    if number != int(number):
        raise ValueError(f"{number} is no whole number")
    return int(number)


_TAGS: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "image": lambda text: _open_image(base64.b64decode(text)),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "decimal": decimal.Decimal,
    "text": str,
}


def _untagged(part: dict[str, Any]) -> Any:
    is_tag = part.keys() == {"__type__", "value"} and part["__type__"] in _TAGS
    return _TAGS[part["__type__"]](part["value"]) if is_tag else part


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "bytes": bytes,
    "image": _open_image,
    "text": _text,
    "integer": _integer,
    "json": lambda data: json.loads(_text(data)),
    "array": lambda data: np.lib.format.read_array(io.BytesIO(data)),
    "arrays": lambda data: dict(np.load(io.BytesIO(data))),
    "value": lambda data: json.loads(data, object_hook=_untagged),
}


class _Field(NamedTuple):
    name: str
    type: str
    decode: Callable[[bytes], Any]
    mode: str = ""

    @classmethod
    def of(cls, name: str, kind: str, is_column: bool, mode: str) -> "_Field":
        if is_column:
            return cls(name, kind, bytes.decode if kind == "text" else _DECODERS[kind], mode)
        if not name.endswith(".gz"):
            return cls(name, kind, _DECODERS[kind])
        inner = _core.type_of_field(os.fsencode(name.removesuffix(".gz")))
        return cls(name, inner, lambda data: _DECODERS[inner](gzip.decompress(data)))


class FieldDecoder:
    """For the records that the core reads from one catalog. An index is one of that catalog."""

    def __init__(self, catalog: _core.Catalog) -> None:
        self._catalog = catalog
        fields = catalog.fields()
        self._fields = [_Field.of(*field[:4]) for field in fields]
        read = [(name, is_column) for name, _, is_column, _, is_read in fields if is_read]
        self.names = list(dict(read))
        self._nulls = {name: None for name, is_column in read if is_column}
        self._json_key = os.fsdecode(catalog.choice()[1].partition(b":")[2])

    def sample(
        self, index: int, record: Record, make_image: MakeImage, upright: bool
    ) -> dict[str, Any]:
        sample: dict[str, Any] = {"__key__": record[0], **self._nulls}
        for number, content, orientation in record[1]:
            field = self._fields[number]
            value = self._value(index, number, content, orientation, make_image)
            if upright and field.type == "image":
                value = importlib.import_module("PIL.ImageOps").exif_transpose(value)
            if field.mode and value.mode != field.mode:
                value = value.convert(field.mode)
            sample[field.name] = value
        return sample

    def label(self, index: int, record: Record) -> Any:
        number, content, orientation = record[1][0]
        if not self._json_key or not isinstance(content, bytes):
            return self._value(index, number, content, orientation, plain_image)
        try:
            return json.loads(_text(content))[self._json_key]
        except (ValueError, LookupError, TypeError) as error:
            raise _core.DataError(
                f"{self._catalog.member_name(index, number)} is no JSON object with the key "
                f'"{self._json_key}" ({type(error).__name__}: {error}).\n'
                "Mend it, or read the samples with stoker.Records, whose transform may do without."
            ) from None

    def _value(
        self,
        index: int,
        number: int,
        content: "bytes | _core.PictureMaker",
        orientation: int,
        make_image: MakeImage,
    ) -> Any:
        if not isinstance(content, bytes):
            image = make_image(content.make())
            if not hasattr(image, "info"):
                return image
            image.format = "JPEG"
            if orientation != 1:
                exif = importlib.import_module("PIL.Image").Exif()
                exif[_ORIENTATION_TAG] = orientation
                image.info["exif"] = exif.tobytes()
            return image
        field = self._fields[number]
        try:
            return field.decode(content)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            self._catalog.check_record(index)  # The core has better words, if it sees the fault.
            raise _core.DataError(
                f"{self._catalog.member_name(index, number)} cannot be decoded as {field.type}: "
                f"{error}.\nMend it, or leave the field out with fields=."
            ) from error
