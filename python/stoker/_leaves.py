"""The datasets whose images the core reads itself: Stoker's own, and some of torchvision's."""

import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._cache import Cache
from stoker._datasets import NativeDataset, array_catalog
from stoker._labels import label_array
from stoker._pillow import foreign_extensions
from stoker._plan import Plan, plan


class NotNativeError(Exception):
    """One sentence on why a dataset's own `__getitem__` must run."""


@dataclass(frozen=True, eq=False)
class Leaf:
    dataset: Any
    catalog: _core.Catalog
    labels: NDArray[Any] | None
    """In place of the catalog's."""
    label_at: Callable[[int], Any]
    plan: Plan
    target_transform: Any = None
    has_plain_labels: bool = True
    """Whether the core's table holds what torch would collate."""

    @property
    def is_native(self) -> bool:
        return self.has_plain_labels and not self.python_steps

    @property
    def python_steps(self) -> list[Any]:
        return self.plan.python + ([] if self.target_transform is None else [self.target_transform])

    def native(self) -> _core.Dataset:
        turns = isinstance(self.dataset, NativeDataset) and bool(self.dataset.exif_transpose)
        return self.catalog.dataset(self.plan.native, self.labels, turns)

    def finish(self, index: int, image: Any) -> tuple[Any, Any]:
        for step in self.plan.python:
            image = step(image)
        label = self.label_at(index)
        return image, label if self.target_transform is None else self.target_transform(label)


def leaf_of(dataset: Any) -> Leaf:
    kind, name = type(dataset), type(dataset).__qualname__
    if isinstance(dataset, NativeDataset):
        for method in ("__getitem__", "__getitems__", "__len__"):
            if getattr(kind, method, None) is not getattr(NativeDataset, method, None):
                raise NotNativeError(f"{name} overrides {method}.")
        labels = dataset._edited_labels()
        return Leaf(dataset, dataset._catalog, labels, dataset._label_at, plan(dataset.transform))

    library = sys.modules.get("torchvision.datasets")
    for base_name, read in _TORCHVISION.items():
        base = getattr(library, base_name, None)
        if base is None or not isinstance(dataset, base):
            continue
        if not kind.__module__.startswith("torchvision.datasets."):
            parent = next(one for one in kind.__mro__ if one.__module__.startswith("torchvision."))
            raise NotNativeError(
                f"{name} is a subclass of torchvision's, and may compute anything. Use "
                f"{parent.__name__} itself, with your code in its transform."
            )
        if not (_is_torchvisions(kind.__getitem__) and _is_torchvisions(kind.__len__)):
            raise NotNativeError(f"{name} has been patched, and may compute anything.")
        if kind.__getitem__ is base.__getitem__ and kind.__len__ is base.__len__:
            return _torchvision_leaf(dataset, *read(dataset))
    raise NotNativeError(f"Stoker does not know how {name} makes its samples.")


def _is_torchvisions(function: Any) -> bool:
    """Unlike __module__, a function's globals are not copied by functools.wraps."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("torchvision.")


def _torchvision_leaf(dataset: Any, catalog: _core.Catalog, targets: Any) -> Leaf:
    try:
        labels = label_array(targets)
        # torch collates a label that is a list into a list of columns.
        plain = labels.ndim == 1 or not isinstance(targets[0], (list, tuple))
    except _core.UsageError:
        labels, plain = None, False
    if labels is not None and len(labels) != len(catalog):
        raise NotNativeError(f"It has {len(catalog)} images but {len(labels)} targets.")
    steps = plan(dataset.transform)
    return Leaf(
        dataset, catalog, labels, targets.__getitem__, steps, dataset.target_transform, plain
    )


# A million paths take a second to hand to the core, and a hundredth of that to compare.
_folders: "weakref.WeakKeyDictionary[Any, tuple[list[Any], Cache, _core.Catalog]]" = (
    weakref.WeakKeyDictionary()
)


def _read_folder(dataset: Any) -> tuple[_core.Catalog, Any]:
    torchvision = sys.modules["torchvision"]
    folder = torchvision.datasets.folder
    loaders = [folder.pil_loader]
    if torchvision.get_image_backend() == "PIL":
        loaders.append(folder.default_loader)
    if not any(dataset.loader is loader for loader in loaders) or not all(
        map(_is_torchvisions, loaders)
    ):
        raise NotNativeError(f"It has a custom loader, {dataset.loader!r:.80}.")

    paths = [sample[0] for sample in dataset.samples]
    cache = Cache.choose()
    if dataset not in _folders or _folders[dataset][:2] != (paths, cache):
        foreign = foreign_extensions()
        for path in paths:
            if os.fsdecode(path).lower().endswith(foreign):
                raise NotNativeError(f"Stoker does not decode the format of {os.fsdecode(path)!r}.")
        catalog = _core.Catalog.of_list(map(os.fsencode, paths), np.zeros(len(paths), np.int64))
        _folders[dataset] = paths, cache, cache.serve(catalog)
    return _folders[dataset][2], [sample[1] for sample in dataset.samples]


def _read_array(images: Any) -> _core.Catalog:
    try:
        return array_catalog(images, np.zeros(len(images), np.int64))
    except _core.UsageError as error:
        raise NotNativeError(str(error)) from None


def _read_cifar(dataset: Any) -> tuple[_core.Catalog, Any]:
    return _read_array(dataset.data), dataset.targets


def _read_mnist(dataset: Any) -> tuple[_core.Catalog, Any]:
    return _read_array(dataset.data), np.asarray(dataset.targets).astype(np.int64).tolist()


_TORCHVISION = {"DatasetFolder": _read_folder, "CIFAR10": _read_cifar, "MNIST": _read_mnist}
