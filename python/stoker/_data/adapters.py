"""The datasets whose images the core reads itself: Stoker's own, and some of torchvision's."""

import copy
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker import _core
from stoker._base.pillow import foreign_extensions
from stoker._base.types import Dataset, Step
from stoker._data.cache import Cache
from stoker._data.datasets import (
    CoreDataset,
    FileColumns,
    ImageFolder,
    NativeDataset,
    packed_images,
)
from stoker._data.fields import MakeImage, Record
from stoker._data.plan import Plan, plan
from stoker._data.shards import Records
from stoker._data.tables import Columns, Rows, Table, as_array, pick, rows_within, table_of


class NotNativeError(Exception):
    """One sentence on why a dataset's own `__getitem__` must run."""


@dataclass(frozen=True, eq=False)
class Leaf:
    dataset: Dataset
    table: Table
    plan: Plan
    target_transform: Step | None = None

    @property
    def catalog(self) -> _core.Catalog:
        return self.table.catalog

    @property
    def has_plain_labels(self) -> bool:
        return self.table.has_plain_labels

    @property
    def has_native_images(self) -> bool:
        """Whether the core can stack them."""
        return not self.plan.python

    @property
    def python_steps(self) -> list[Step]:
        return self.plan.python + ([] if self.target_transform is None else [self.target_transform])

    def native(self) -> _core.Dataset:
        turns = isinstance(self.dataset, NativeDataset) and bool(self.dataset.exif_transpose)
        return self.table.labelled.dataset(self.plan.native, turns)

    def label(self, index: int, record: Record | None) -> Any:
        label = self.table.label(index, record)
        return label if self.target_transform is None else self.target_transform(label)

    def finish(self, index: int, image: object, record: Record | None, make: MakeImage) -> Any:
        for step in self.plan.python:
            image = step(image)
        return image, self.label(index, record)


class RecordsLeaf(Leaf):
    """The core reads the fields, and all else is Python."""

    @property
    def has_native_images(self) -> bool:
        return False

    @property
    def python_steps(self) -> list[Step]:
        return [] if self.dataset.transform is None else [self.dataset.transform]

    def finish(self, index: int, image: object, record: Record | None, make: MakeImage) -> Any:
        return self.dataset.finish(index, record, make)


def leaf_of(dataset: Dataset, indices: Rows, cache: Cache) -> Leaf:
    """Only the samples of `indices` are sure to be as the dataset has them now.

    `cache` is the loader's. Stoker's own datasets have chosen by the environment already.
    """
    kind, name = type(dataset), type(dataset).__qualname__
    if isinstance(dataset, CoreDataset):
        own = next(one for one in (ImageFolder, NativeDataset, Records) if isinstance(dataset, one))
        for method in ("__getitem__", "__getitems__", "__len__"):
            if getattr(kind, method, None) is not getattr(own, method, None):
                raise NotNativeError(f"{name} overrides {method}.")
        table = dataset.core_table(rows_within(indices, len(dataset)))
        table = table.behind(cache) if cache.is_given else table
        if not isinstance(dataset, NativeDataset):
            return RecordsLeaf(dataset, table, plan(None))
        return Leaf(dataset, table, plan(dataset.transform), dataset.target_transform)

    library = sys.modules.get("torchvision.datasets")
    for base_name, read in _TORCHVISION.items():
        base = getattr(library, base_name, None)
        if base is None or not isinstance(dataset, base):
            continue
        if not kind.__module__.startswith("torchvision.datasets."):
            raise NotNativeError(
                f"{name} is a subclass of torchvision's, and may compute anything."
            )
        if not (_is_torchvisions(kind.__getitem__) and _is_torchvisions(kind.__len__)):
            raise NotNativeError(f"{name} has been patched, and may compute anything.")
        if kind.__getitem__ is base.__getitem__ and kind.__len__ is base.__len__:
            columns = read(dataset)
            table = table_of(dataset, columns, rows_within(indices, len(columns))).behind(cache)
            return Leaf(dataset, table, plan(dataset.transform), dataset.target_transform)
    raise NotNativeError(f"Stoker does not know how {name} makes its samples.")


def _is_torchvisions(function: object) -> bool:
    """Unlike __module__, a function's globals are not copied by functools.wraps."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("torchvision.")


class _TorchvisionFiles(FileColumns):
    def catalog_of(self, paths: list[Any]) -> _core.Catalog:
        foreign = foreign_extensions()
        for path in paths:
            if os.fsdecode(path).lower().endswith(foreign):
                raise NotNativeError(f"Stoker does not decode the format of {os.fsdecode(path)!r}.")
        return super().catalog_of(paths)


@dataclass(frozen=True)
class _Arrays:
    """The attributes `data` and `targets`."""

    data: Any
    labels: Any

    def __post_init__(self) -> None:
        if len(self.data) != len(self.labels):
            raise NotNativeError(f"It has {len(self.data)} images but {len(self.labels)} targets.")

    def __len__(self) -> int:
        return len(self.data)

    def container(self) -> Any:
        return self.data

    def targets(self, rows: Rows) -> Any:
        chosen = pick(self.labels, rows)
        return chosen.detach().clone() if hasattr(chosen, "detach") else copy.copy(chosen)

    def copy_images(self) -> tuple[_core.Catalog, Any]:
        try:
            images = packed_images(self.data)
            return _core.Catalog.of_array(images, np.zeros(len(images), np.int64)), images
        except _core.UsageError as error:
            raise NotNativeError(str(error)) from None

    def has_images(self, copied: Any, rows: Rows) -> bool:
        """The core mostly reads the dataset's own memory, and then there is nothing to compare."""
        if not isinstance(self.data, Sequence):
            own = as_array(self.data)
            own = own[..., None] if own.ndim == 3 else own
            if own.__array_interface__ == copied.__array_interface__:
                return True
        try:
            return np.array_equal(packed_images(pick(self.data, rows)), pick(copied, rows))
        except _core.UsageError:
            return False


class _Digits(_Arrays):
    def targets(self, rows: Rows) -> list[int]:
        targets: list[int] = as_array(pick(self.labels, rows)).astype(np.int64).tolist()
        return targets


def _read_folder(dataset: Dataset) -> Columns:
    torchvision = sys.modules["torchvision"]
    folder = torchvision.datasets.folder
    loaders = [folder.pil_loader]
    if torchvision.get_image_backend() == "PIL":
        loaders.append(folder.default_loader)
    if not any(dataset.loader is loader for loader in loaders) or not all(
        map(_is_torchvisions, loaders)
    ):
        raise NotNativeError(f"It has a custom loader, {dataset.loader!r:.80}.")
    return _TorchvisionFiles(dataset.samples, Cache())


def _read_cifar(dataset: Dataset) -> Columns:
    return _Arrays(dataset.data, dataset.targets)


def _read_mnist(dataset: Dataset) -> Columns:
    return _Digits(dataset.data, dataset.targets)


_TORCHVISION = {"DatasetFolder": _read_folder, "CIFAR10": _read_cifar, "MNIST": _read_mnist}
