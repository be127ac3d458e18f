"""Runs pyarrow for TableHelper, which pipes this text to Python. table_helper.h has the protocol.

It never opens a table itself, so it needs no credentials, and sees what the core sees.
"""

# ruff: noqa: E402
import sys

sys.path[:] = filter(None, sys.path)  # not the working folder

import base64
import io
import json
import struct
from collections.abc import Callable, Iterator
from typing import Any

READ, COLUMN, CELLS, ROWS, DONE, BAD, UNABLE = range(7)
# As FieldType and MemberPlace number them.
BYTES, IMAGE, TEXT, JSON, VALUE = 0, 1, 2, 4, 7
IN_TABLE, IN_CELLS, IN_FILE, NULL = range(4)
PLAIN_TYPES = ("null", "bool", "int", "uint", "halffloat", "float", "double", "string")
HEADER, NUMBER, CELL = struct.Struct("<QQQ"), struct.Struct("<Q"), struct.Struct("<QQQ")
# A shorter value is copied, so that it costs no request of its own.
SHORTEST_IN_PLACE = {BYTES: 256, IMAGE: 1, TEXT: 4096}
# With more misses in one group of rows, a column is compressed there.
MOST_MISSES = 8

incoming, outgoing = open(3, "rb"), open(3, "wb", closefd=False)  # noqa: SIM115


def send(kind: int, number: int = 0, body: bytes = b"") -> None:
    outgoing.write(HEADER.pack(kind, number, len(body)))
    outgoing.write(body)
    outgoing.flush()


def receive_number() -> int:
    if len(data := incoming.read(NUMBER.size)) < NUMBER.size:
        sys.exit()
    return NUMBER.unpack(data)[0]


class Table(io.RawIOBase):
    """The file, read through the core. `reads` has the offset and the bytes of recent reads."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        self.reads: list[tuple[int, bytes]] = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        send(READ, self._position, NUMBER.pack(left if size < 0 else min(size, left)))
        data = incoming.read(receive_number())
        self.reads.append((self._position, data))
        self._position += len(data)
        return data


class Finder:
    """Finds where the values of one column lie in the bytes that pyarrow has read for them."""

    def __init__(self, reads: list[tuple[int, bytes]]) -> None:
        self._reads = reads
        self._start, self._data, self._next = 0, b"", 0
        self._misses = 0

    def find(self, value: bytes) -> int | None:
        if self._misses > MOST_MISSES:
            return None
        # Arrow has the values back to back, and Parquet has a length between them.
        for place in (self._next, self._next + 4):
            if self._data.startswith(value, place):
                return self._found(self._start, self._data, place, len(value))
        if (place := self._data.find(value, self._next)) >= 0:
            return self._found(self._start, self._data, place, len(value))
        for start, data in self._reads:
            if (place := data.find(value)) >= 0:
                return self._found(start, data, place, len(value))
        self._misses += 1
        return None

    def _found(self, start: int, data: bytes, place: int, size: int) -> int:
        self._start, self._data, self._next = start, data, place + size
        return start + place


def is_binary(kind: Any) -> bool:
    return "binary" in str(kind) and kind.num_fields == 0


def is_file(kind: Any) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}


def unwrapped(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else getattr(kind, "storage_type", kind)


def fits_json(kind: Any) -> bool:
    kind = unwrapped(kind)
    if pa.types.is_nested(kind):
        return all(fits_json(kind.field(i).type) for i in range(kind.num_fields))
    return str(kind).removeprefix("large_").startswith(PLAIN_TYPES)


def tagged(value: Any, has_images: bool) -> Any:
    """The value with a tag on each part that JSON has no form for (docs/formats/pack.md)."""

    def tag(name: str, text: Any) -> dict[str, Any]:
        return {"__type__": name, "value": text}

    if isinstance(value, dict):
        if has_images and value.keys() == {"bytes", "path"} and value["bytes"] is not None:
            return tag("image", base64.b64encode(value["bytes"]).decode())
        return {key: tagged(item, has_images) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [tagged(item, has_images) for item in value]
    if isinstance(value, bytes):
        return tag("bytes", base64.b64encode(value).decode())
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    kinds = {kind.__name__ for kind in type(value).__mro__}
    for name in ("datetime", "date", "time"):
        if name in kinds:
            return tag(name, value.isoformat())
    if "timedelta" in kinds:
        return tag("timedelta", [value.days, value.seconds, value.microseconds])
    return tag("decimal" if "Decimal" in kinds else "text", str(value))


def with_json_parsed(value: Any, kind: Any) -> Any:
    """pyarrow gives the values of Arrow's JSON type as text."""
    if value is None or "arrow.json" not in str(kind):
        return value
    if pa.types.is_struct(kind):
        return {part.name: with_json_parsed(value[part.name], part.type) for part in kind}
    if isinstance(value, list):
        return [with_json_parsed(item, kind.field(0).type) for item in value]
    return json.loads(value) if isinstance(value, str) else value


def class_names(feature: Any) -> list[str]:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    if feature.get("_type") == "ClassLabel":
        return [str(name) for name in feature["names"]]
    return class_names(feature.get("feature")) if "_type" in feature else []


def describe(field: Any, feature: Any) -> tuple[int, Callable[[Any], bytes | str]]:
    """The column's type, and what gives the bytes of a value, or else the path of its file."""
    kind, has_images = unwrapped(field.type), '"_type": "Image"' in json.dumps(feature)
    if is_file(kind) and (has_images or feature is None):
        return IMAGE, lambda value: value["path"] if value["bytes"] is None else value["bytes"]
    if is_binary(kind):
        return BYTES, lambda value: value
    has_json = "arrow.json" in str(field.type)
    if str(kind).removeprefix("large_").startswith("string") and not has_json:
        return TEXT, str.encode

    def parsed(value: Any) -> Any:
        return with_json_parsed(value, field.type) if has_json else value

    if fits_json(kind):
        return JSON, lambda value: json.dumps(parsed(value), default=float).encode()
    return VALUE, lambda value: json.dumps(tagged(parsed(value), has_images)).encode()


def groups_of(table: Table) -> tuple[Any, Iterator[Any]]:
    """The schema, and for each group of rows that is read at once, its batches."""
    magic = table.read(6)
    table.seek(0)
    if magic.startswith(b"PAR"):
        file = parquet.ParquetFile(table, pre_buffer=False)
        groups = range(file.num_row_groups)
        return file.schema_arrow, (file.iter_batches(256, [i], use_threads=False) for i in groups)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if magic == b"ARROW1":
        file = pa.ipc.open_file(table, options=options)
        return file.schema, (slices(file.get_batch(i)) for i in range(file.num_record_batches))
    stream = pa.ipc.open_stream(table, options=options)
    return stream.schema, map(slices, stream)


def slices(batch: Any) -> Iterator[Any]:
    return (batch.slice(first, 256) for first in range(0, batch.num_rows, 256))


def convert(table: Table, cells_size: int) -> None:
    schema, groups = groups_of(table)
    notes = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = notes.get("info", {}).get("features") or {}
    columns = [describe(field, features.get(field.name)) for field in schema]
    for field, (kind, _) in zip(schema, columns, strict=True):
        feature = features.get(field.name)
        mode = kind == IMAGE and feature and feature.get("mode")
        names = [field.name, mode or "", *class_names(feature)]
        send(COLUMN, kind, json.dumps(names).encode())

    for batches in groups:
        finders = [Finder(table.reads) for _ in columns]
        for batch in batches:
            cells, copies = [], []
            for (kind, encode), finder, values in zip(columns, finders, batch.columns, strict=True):
                shortest = SHORTEST_IN_PLACE.get(kind, sys.maxsize)
                for value in values.to_pylist():
                    if value is None or (data := encode(value)) is None:
                        cells.append(CELL.pack(NULL, 0, 0))
                        continue
                    place = IN_CELLS
                    if isinstance(data, str):
                        place, data = IN_FILE, data.encode()
                    elif len(data) >= shortest and (offset := finder.find(data)) is not None:
                        cells.append(CELL.pack(IN_TABLE, offset, len(data)))
                        continue
                    cells.append(CELL.pack(place, cells_size, len(data)))
                    copies.append(data)
                    cells_size += len(data)
            send(CELLS, 0, b"".join(copies))
            send(ROWS, batch.num_rows, b"".join(cells))
        table.reads.clear()


try:
    import pyarrow as pa
    import pyarrow.ipc
    from pyarrow import parquet
except Exception as error:
    send(UNABLE, 0, str(error).encode(errors="replace"))
    sys.exit()

send(DONE)
while True:
    try:
        convert(Table(receive_number()), receive_number())
    except MemoryError:
        send(UNABLE, 0, b"it ran out of memory for one group of rows")
    except Exception as error:
        send(BAD, 0, f"{error}"[:400].encode(errors="replace"))
    else:
        send(DONE)
