"""Datasets that the loader reads natively. They are ordinary map-style datasets too."""

import contextlib
import importlib
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._base.arguments import flag
from stoker._base.images import draw_key, wrap_sample
from stoker._base.progress_bar import Progress
from stoker._base.types import Step
from stoker._data.cache import Cache, CacheInfo, CachePlace, CacheSize
from stoker._data.fields import FieldDecoder
from stoker._data.labels import label_array, python_label
from stoker._data.plan import plan
from stoker._data.tables import Rows, Table, are_same_objects, as_array, has_table, pick, table_of

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class CoreDataset:
    """Samples that the core reads."""

    def __init__(self, catalog: _core.Catalog) -> None:
        self._catalog = catalog

    def __len__(self) -> int:
        return self._count()

    def _count(self) -> int:
        """A subclass may give `__len__` another meaning."""
        return len(self._catalog)

    def __add__(self, other: object) -> Any:
        return importlib.import_module("torch.utils.data").ConcatDataset([self, other])

    def cache_info(self) -> CacheInfo | None:
        """What the cache has done so far; None without one."""
        counts = self.core_table(np.empty(0, np.int64)).catalog.cache_counts()
        return None if counts is None else CacheInfo(**counts)

    def position_of(self, index: SupportsIndex) -> int:
        """As in a list, a negative index counts from the end."""
        number, count = operator.index(index), self._count()
        if not -count <= number < count:
            raise IndexError(f"There is no sample {number} in a dataset of {count}.")
        return number % count

    def core_table(self, rows: Rows) -> Table:
        """The samples, with every edit that the user has made to these rows."""
        raise NotImplementedError


class NativeDataset(CoreDataset):
    """Images and labels that the core holds, and a transform for each. All may be reassigned.

    With `exif_transpose`, the transform gets each image as `ImageOps.exif_transpose` turns it.
    """

    target_transform: Step | None = None
    _own_table: Table | None = None  # Made on demand, and never pickled.
    _own_labels: NDArray[Any] | None = None  # which that table was made of

    def __init__(
        self,
        catalog: _core.Catalog,
        transform: Step | None,
        target_transform: Step | None,
        exif_transpose: bool = False,
    ) -> None:
        super().__init__(catalog)
        self._labels: NDArray[Any] | None = None  # in place of the catalog's
        self._targets: list[Any] | None = None  # once the user has seen them
        self.transform = transform
        if target_transform is not None:
            self.target_transform = target_transform
        self.exif_transpose = flag("exif_transpose", exif_transpose)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        """The image and its label. The image is Pillow's until ToTensor or PILToTensor."""
        number = self.position_of(index)
        steps, key = plan(self.transform), 0 if self.transform is None else draw_key()
        turns = bool(self.exif_transpose)
        table = self.core_table(np.array([number]))
        pixels, record = table.catalog.sample(number, steps.native, key, turns)
        image = wrap_sample(*pixels)
        for step in steps.python:
            image = step(image)
        label = table.label(number, record)
        return image, label if self.target_transform is None else self.target_transform(label)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images, transform={self.transform!r}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_own_table": None, "_own_labels": None}

    @property
    def targets(self) -> list[Any]:
        """Each sample's label. You may edit the list, or assign labels as ImageList takes them."""
        if self._targets is None:
            self._targets = self._label_table().tolist()
        return self._targets

    @targets.setter
    def targets(self, targets: object) -> None:
        self._assign_targets(targets)

    def _assign_targets(self, targets: object) -> None:
        self._relabel(label_array(targets, self.target_transform is not None).copy())
        self._targets = None

    def _relabel(self, labels: NDArray[Any]) -> None:
        if len(labels) != len(self._catalog):
            raise _core.UsageError(
                f"There are {len(self._catalog)} images but {len(labels)} targets. To choose some "
                "of the images, use torch's Subset."
            )
        self._labels = labels

    def _label_table(self) -> NDArray[Any]:
        return self._listed_labels if self._labels is None else self._labels

    @cached_property
    def _listed_labels(self) -> NDArray[Any]:
        if self._catalog.has_label_table:
            return self._catalog.labels()
        with Progress("read", "labels") as show:
            records = self._catalog.read_labels(show)
        labels = map(FieldDecoder(self._catalog).label, range(len(records)), records)
        return np.fromiter(labels, object, len(records))

    def core_table(self, rows: Rows) -> Table:
        labels = self._edited_labels(rows)
        if self._own_table is None or self._own_labels is not labels:
            self._own_table, self._own_labels = _table_with(self._catalog, labels), labels
        return self._own_table

    def _edited_labels(self, rows: Rows) -> NDArray[Any] | None:
        """The labels, unless they are still the catalog's. Notices edits of `targets`."""
        if self._targets is None:
            return self._labels
        old = self._label_table()
        if len(self._targets) != len(old) or not _hold(pick(old, rows), pick(self._targets, rows)):
            new = label_array(
                self._targets, old.dtype == object and self.target_transform is not None
            )
            # A list has forgotten the dtype.
            fits = object not in (old.dtype, new.dtype) and (
                old.dtype.kind == "f" or np.array_equal(new.astype(old.dtype), new)
            )
            self._relabel(new.astype(old.dtype) if fits else new.copy())
        return self._labels

    def _keep_objects(self, labels: NDArray[Any] | None) -> None:
        """The catalog has taken these labels if they are numbers."""
        if labels is not None and labels.dtype == object:
            self._relabel(labels)


class ImageFolder(NativeDataset):
    """A folder for each class, with torchvision's sample order and labels.

    `classes` names the labels in order, such as `train.classes` for a validation set that lacks
    some. `cache` is a folder on a local disk that keeps the listing and up to `cache_size` bytes of
    images for later epochs and runs.

    As in torchvision, `samples` may be edited or assigned, `imgs` starts as the same list, and
    `targets` is a list apart. An entry of `samples` that was changed outranks `targets`.
    """

    def __init__(
        self,
        root: PathLike,
        transform: Step | None = None,
        target_transform: Step | None = None,
        *,
        classes: Iterable[str | int] | None = None,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
        exif_transpose: bool = False,
    ) -> None:
        self.root = os.path.expanduser(os.fsdecode(root))
        chosen = self._cache = Cache.choose(cache, cache_size)
        names = None if classes is None else class_names(classes)
        catalog, problems = _core.Catalog.of_folder(os.fsencode(self.root), names, chosen.folder)
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
        super().__init__(chosen.serve(catalog), transform, target_transform, exif_transpose)
        self.classes = catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def _count(self) -> int:
        return len(self.samples) if self._has_samples() else len(self._catalog)

    @cached_property
    def samples(self) -> list[tuple[str, Any]]:
        """Each sample's path and label."""
        return self._first_samples

    @cached_property
    def imgs(self) -> list[tuple[str, Any]]:
        return self._first_samples

    @cached_property
    def _first_samples(self) -> list[tuple[str, Any]]:
        return list(self._listed)

    @cached_property
    def _listed(self) -> tuple[tuple[str, int], ...]:
        """Made on demand, since they take several times the catalog's memory."""
        paths = (os.path.join(self.root, path) for path in self._catalog.relative_paths())
        return tuple(zip(paths, self._listed_labels.tolist(), strict=True))

    def _has_samples(self) -> bool:
        """Whether the user has had the chance to edit them."""
        return "samples" in vars(self) or "imgs" in vars(self)

    def _assign_targets(self, targets: Any) -> None:
        """A script that chooses some samples assigns `samples` and `targets` in either order."""
        if hasattr(targets, "__len__") and len(targets) != len(self._catalog):
            self._targets = targets
        else:
            super()._assign_targets(targets)

    def core_table(self, rows: Rows) -> Table:
        if not self._has_samples() or (
            not has_table(self)
            and len(self.samples) == len(self._catalog)
            and are_same_objects(pick(self.samples, rows), pick(self._listed, rows))
        ):
            return super().core_table(rows)
        columns = _EditedFolder(
            self.samples, self._cache, self._listed, self._catalog, self._edited_labels
        )
        return table_of(self, columns, rows)


@dataclass(frozen=True)
class FileColumns:
    """A list of paths and labels, as `samples` is."""

    samples: Any
    cache: Cache

    def __len__(self) -> int:
        return len(self.samples)

    def container(self) -> Any:
        return self.samples

    def paths(self, rows: Rows) -> list[Any]:
        return [sample[0] for sample in pick(self.samples, rows)]

    def targets(self, rows: Rows) -> list[Any]:
        return [sample[1] for sample in pick(self.samples, rows)]

    def copy_images(self) -> tuple[_core.Catalog, Any]:
        paths = self.paths(None)
        return self.catalog_of(paths), (paths, self.cache)

    def has_images(self, copied: Any, rows: Rows) -> bool:
        paths, cache = copied
        return bool(cache == self.cache and pick(paths, rows) == self.paths(rows))

    def catalog_of(self, paths: list[Any]) -> _core.Catalog:
        labels = np.zeros(len(paths), np.int64)
        return self.cache.serve(_core.Catalog.of_list(encoded_paths(paths, "samples"), labels))


@dataclass(frozen=True)
class _EditedFolder(FileColumns):
    listed: tuple[tuple[str, int], ...]
    """The samples as the folder's listing has them, and `listing` their images."""
    listing: _core.Catalog
    edited_labels: Callable[[Rows], NDArray[Any] | None]

    def targets(self, rows: Rows) -> list[Any]:
        """An entry that is still the listing's has the label that `targets` gives it."""
        own = super().targets(rows)
        if len(self) != len(self.listing) or (edited := self.edited_labels(rows)) is None:
            return own
        entries = zip(
            self.paths(rows), own, pick(self.listed, rows), pick(edited, rows), strict=True
        )
        return [
            python_label(target) if type(label) is int and (path, label) == listed else label
            for path, label, listed, target in entries
        ]

    def catalog_of(self, paths: list[Any]) -> _core.Catalog:
        if paths == [path for path, _ in self.listed]:
            return self.listing
        return super().catalog_of(paths)


class ImageList(NativeDataset):
    """Any image files, in the given order. A label may be anything. Without any, each is -1."""

    def __init__(
        self,
        paths: Iterable[PathLike],
        labels: object = None,
        transform: Step | None = None,
        target_transform: Step | None = None,
        *,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
        exif_transpose: bool = False,
    ) -> None:
        if isinstance(paths, (str, bytes, os.PathLike)):
            raise _core.UsageError(
                f"paths must list the images, but it is the one path {paths!r}. "
                "For a folder of classes, use ImageFolder."
            )
        given = None if labels is None else label_array(labels, target_transform is not None)
        catalog = _core.Catalog.of_list(encoded_paths(paths, "paths"), _numbers_for(given))
        catalog = Cache.choose(cache, cache_size).serve(catalog)
        super().__init__(catalog, transform, target_transform, exif_transpose)
        self._keep_objects(given)


class ImageArray(NativeDataset):
    """uint8 images in memory: N x H x W x C with one or three channels, or N x H x W.

    They are not copied if they are contiguous, as N x H x W x C or as N x C x H x W.
    """

    def __init__(
        self,
        images: object,
        labels: object,
        transform: Step | None = None,
        target_transform: Step | None = None,
    ) -> None:
        self._images = packed_images(images)
        given = label_array(labels, target_transform is not None)
        catalog = _core.Catalog.of_array(self._images, _numbers_for(given))
        super().__init__(catalog, transform, target_transform)
        self._keep_objects(given)

    @property
    def data(self) -> NDArray[np.uint8]:
        return self._images

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_catalog": self._catalog.labels()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        images = packed_images(state["_images"])
        vars(self).update(
            state, _images=images, _catalog=_core.Catalog.of_array(images, state["_catalog"])
        )


def _numbers_for(labels: NDArray[Any] | None) -> Any:
    """What a catalog takes for these labels."""
    return np.full(len(labels), -1) if labels is not None and labels.dtype == object else labels


def _table_with(catalog: _core.Catalog, labels: NDArray[Any] | None) -> Table:
    if labels is None and not catalog.has_label_table:
        return Table(catalog, None, None, has_plain_labels=False)
    if labels is not None and labels.dtype == object:
        return Table(catalog, None, labels.__getitem__, has_plain_labels=False)
    return Table(catalog, labels, partial(_label_at, catalog, labels))


def _label_at(catalog: _core.Catalog, labels: NDArray[Any] | None, index: int) -> Any:
    return python_label((catalog.label(index)[0] if labels is None else labels[index]).copy())


def _hold(labels: NDArray[Any], targets: Any) -> bool:
    """Whether the labels are the targets, but for what their dtype has rounded."""
    if len(targets) == 0:
        return True
    if labels.dtype == object:
        return are_same_objects(labels.tolist(), targets)
    new = label_array(targets)
    return new.dtype != object and np.array_equal(
        labels, new.astype(labels.dtype) if labels.dtype.kind == "f" else new, True
    )


def packed_images(images: object) -> NDArray[np.uint8]:
    """Four dimensions, in one of the two layouts that the core reads."""
    try:
        array = as_array(images)
    except ValueError:
        raise _core.UsageError("The images differ in size. Use ImageList on files.") from None
    if array.dtype != np.uint8 or array.ndim not in (3, 4):
        raise _core.UsageError(
            f"The images are {array.dtype} of shape {list(array.shape)}. They must be uint8 from "
            "0 to 255, N x H x W x C or N x H x W."
        )
    array = array if array.ndim == 4 else array[..., None]
    return array if array.transpose(0, 3, 1, 2).flags.c_contiguous else np.ascontiguousarray(array)


def class_names(classes: Any) -> list[bytes]:
    """From names or numbers in the labels' order, or from a `class_to_idx`."""
    if isinstance(classes, Mapping) and set(classes.values()) == set(range(len(classes))):
        classes = sorted(classes, key=classes.__getitem__)
    if not isinstance(classes, (str, bytes, Mapping, set, frozenset)):
        with contextlib.suppress(TypeError):
            return [os.fsencode(str(c) if isinstance(c, Integral) else c) for c in classes]
    raise _core.UsageError(
        f"classes must list the folders' names in the order of their labels, as `train.classes` "
        f"does, but it is {classes!r:.60}."
    )


def encoded_paths(paths: Iterable[PathLike], name: str) -> Iterator[bytes]:
    for row, path in enumerate(paths):
        try:
            yield os.fsencode(path)
        except TypeError:
            raise _core.UsageError(
                f"{name}[{row}] is {path!r:.60}, which is not a path. Drop or mend that row."
            ) from None
