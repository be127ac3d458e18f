"""Datasets over shards: packs, WebDataset tars, and Parquet and Arrow files."""

import os
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, SupportsIndex, cast

from stoker import _core
from stoker._base.arguments import flag
from stoker._base.progress_bar import Progress
from stoker._base.types import Step
from stoker._data.cache import Cache, CachePlace, CacheSize
from stoker._data.datasets import CoreDataset, NativeDataset, PathLike, class_names, encoded_paths
from stoker._data.fields import MakeImage, Record, plain_image
from stoker._data.plan import plan
from stoker._data.tables import Rows, Table

Paths = PathLike | Iterable[PathLike]


class Shards(NativeDataset):
    """An image and a label from each sample of a pack, of tars, or of Parquet or Arrow files.

    `path` is a file, a folder, a pattern such as "train-{000..099}.tar", or a list of those.
    `image_field` and `label_field` say which of a sample's fields to take, as "left.jpg", "txt" and
    "json:caption" do; with `label_field=None` every label is -1. `classes` names the labels in
    order; tars that hold only folders of images then get their labels as in ImageFolder.
    """

    def __init__(
        self,
        path: Paths,
        transform: Step | None = None,
        *,
        target_transform: Step | None = None,
        image_field: str | None = None,
        label_field: str | None = "cls",
        classes: Iterable[str | int] | None = None,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
        exif_transpose: bool = False,
    ) -> None:
        paths, self.root = _paths_and_root(path)
        image = b"" if image_field is None else _field("image_field", image_field)
        label = None if label_field is None else _field("label_field", label_field)
        chosen = Cache.choose(cache, cache_size)
        names = None if classes is None else class_names(classes)
        label, keeps_types = b"" if label == b"cls" else label, target_transform is not None
        catalog = _opened(
            partial(_core.Catalog.of_shards, paths, image, label, keeps_types, names, chosen.folder)
        )
        super().__init__(chosen.serve(catalog), transform, target_transform, exif_transpose)
        self.classes = catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}


class Records(CoreDataset):
    """Samples as dicts of their fields, from a pack, tars, Parquet or Arrow files, or a folder.

    `path` is as Shards takes it. A field is decoded by its name's extension or its column's type:
    images are Pillow's, in their own mode. `transform` gets the dict, and returns the sample.
    `fields` names the only fields to read.
    """

    def __init__(
        self,
        path: Paths,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        *,
        fields: Iterable[str] | None = None,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
        exif_transpose: bool = False,
    ) -> None:
        paths, self.root = _paths_and_root(path)
        if transform is not None and not callable(transform):
            raise _core.UsageError(
                f"transform must be a function that takes a sample's dict, not {transform!r:.60}."
            )
        given = [fields] if isinstance(fields, str) else fields
        wanted = None
        if given is not None:
            wanted = [_field("Each of fields", name) for name in given if name != "__key__"]
        chosen = Cache.choose(cache, cache_size)
        catalog = _opened(partial(_core.Catalog.of_records, paths, wanted, chosen.folder))
        super().__init__(chosen.serve(catalog))
        self.transform = transform
        self.exif_transpose = flag("exif_transpose", exif_transpose)
        self.classes = catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def __getitem__(self, index: SupportsIndex) -> Any:
        number = self.position_of(index)
        _, record = self._catalog.sample(number, plan(None).native, 0, False)
        return self.finish(number, record, plain_image)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} samples, with {', '.join(self.fields)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @property
    def fields(self) -> list[str]:
        """The names of the fields that are read. A sample may lack some."""
        return list(self._table.decoder.names)

    def core_table(self, rows: Rows) -> Table:
        return self._table

    def finish(self, index: int, record: Record, make_image: MakeImage) -> Any:
        """The sample, from what the core has read of it."""
        sample = self._table.decoder.sample(index, record, make_image, bool(self.exif_transpose))
        if self.transform is None:
            return sample
        try:
            return self.transform(sample)
        except (OSError, SyntaxError):
            # Pillow finds damage only when the pixels are used, and does not know the file's name.
            self._catalog.check_record(index)
            raise
        except KeyError as error:
            note = f"The sample {record[0]!r} has the fields {', '.join(map(str, sample))}."
            vars(error).setdefault("__notes__", []).append(note)
            raise

    @cached_property
    def _table(self) -> Table:
        return Table(self._catalog, None, None, has_plain_labels=False)


def _paths_and_root(path: Paths) -> tuple[list[bytes], str | list[str]]:
    several = not isinstance(path, (str, bytes)) and isinstance(path, Iterable)
    given = encoded_paths(cast(Any, path if several else [path]), "paths")
    paths = [os.path.expanduser(part) for part in given]
    return paths, [*map(os.fsdecode, paths)] if several else os.fsdecode(paths[0])


def _opened(open_with: Callable[[Progress], tuple[_core.Catalog, list[str]]]) -> _core.Catalog:
    with Progress("indexed", "shards") as show:
        catalog, problems = open_with(show)
    for problem in problems:
        warnings.warn(problem, stacklevel=3)
    return catalog


def _field(name: str, value: object) -> bytes:
    if not isinstance(value, str) or not value:
        raise _core.UsageError(
            f'{name} must be a column, or the end of a member\'s name such as "jpg", not '
            f"{value!r:.60}."
        )
    return os.fsencode(value)
