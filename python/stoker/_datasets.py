"""Datasets that the loader reads natively. They are ordinary map-style datasets too."""

import contextlib
import importlib
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, SupportsIndex, cast

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker._arguments import flag
from stoker._cache import Cache, CacheInfo, CachePlace, CacheSize
from stoker._images import draw_key, wrap_sample
from stoker._labels import label_array, python_label
from stoker._plan import plan
from stoker._progress import Progress

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class NativeDataset:
    """Images and labels that the core holds, and a transform. Both may be reassigned.

    With `exif_transpose`, the transform gets each image as `ImageOps.exif_transpose` turns it.
    """

    def __init__(
        self, catalog: _core.Catalog, transform: Any, exif_transpose: bool = False
    ) -> None:
        self._catalog = catalog
        self._labels: NDArray[Any] | None = None  # in place of the catalog's
        self._targets: list[Any] | None = None  # once the user has seen them
        self.transform = transform
        self.exif_transpose = flag("exif_transpose", exif_transpose)

    def __len__(self) -> int:
        return len(self._catalog)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        """The image and its label. The image is Pillow's until ToTensor or PILToTensor."""
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"There is no sample {number} in a dataset of {len(self)}.")
        number %= len(self)
        steps, key = plan(self.transform), 0 if self.transform is None else draw_key()
        turns = bool(self.exif_transpose)
        image = wrap_sample(*self._catalog.sample(number, steps.native, key, turns))
        for step in steps.python:
            image = step(image)
        return image, self._label_at(number)

    def __add__(self, other: Any) -> Any:
        return importlib.import_module("torch.utils.data").ConcatDataset([self, other])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images, transform={self.transform!r}>"

    def cache_info(self) -> CacheInfo | None:
        """What the cache has done so far; None without one."""
        counts = self._catalog.cache_counts()
        return None if counts is None else CacheInfo(**counts)

    @property
    def targets(self) -> list[Any]:
        """Each sample's label. You may edit the list, or assign labels as ImageList takes them."""
        if self._targets is None:
            self._targets = self._label_table().tolist()
        return self._targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        self._relabel(label_array(targets).copy())
        self._targets = None

    def _relabel(self, labels: NDArray[Any]) -> None:
        if len(labels) != len(self):
            raise _core.UsageError(
                f"There are {len(self)} images but {len(labels)} targets. To choose some of the "
                "images, use torch's Subset."
            )
        self._labels = labels
        vars(self).pop("_samples", None)

    def _label_table(self) -> NDArray[Any]:
        return self._catalog.labels() if self._labels is None else self._labels

    def _edited_labels(self) -> NDArray[Any] | None:
        """The labels, unless they are still the catalog's. Notices edits of `targets`."""
        if self._targets is not None:
            old, new = self._label_table(), label_array(self._targets)
            if not np.array_equal(old, new, equal_nan=True):
                # A list has forgotten the dtype.
                fits = old.dtype.kind == "f" or np.array_equal(new.astype(old.dtype), new)
                self._relabel(new.astype(old.dtype) if fits else new)
        return self._labels

    def _label_at(self, index: int) -> Any:
        label = self._catalog.label(index)[0] if self._labels is None else self._labels[index]
        if self._targets is not None and not np.array_equal(label, self._targets[index], True):
            self._edited_labels()
            label = self._label_table()[index]
        return python_label(label.copy())


class ImageFolder(NativeDataset):
    """A folder for each class, with torchvision's sample order and labels.

    `classes` names the labels in order, such as `train.classes` for a validation set that lacks
    some. `cache` is a folder on a local disk that keeps the listing and up to `cache_size` bytes of
    images for later epochs and runs.
    """

    def __init__(
        self,
        root: PathLike,
        transform: Any = None,
        *,
        classes: Iterable[str | int] | None = None,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
        exif_transpose: bool = False,
    ) -> None:
        self.root = os.path.expanduser(os.fsdecode(root))
        chosen = Cache.choose(cache, cache_size)
        names = None if classes is None else _class_names(classes)
        catalog, problems = _core.Catalog.of_folder(os.fsencode(self.root), names, chosen.folder)
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
        super().__init__(chosen.serve(catalog), transform, exif_transpose)
        self.classes = catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    @property
    def samples(self) -> list[tuple[str, int]]:
        """Each sample's path and label. The list is a copy: changing it changes no sample."""
        self._edited_labels()
        return self._samples

    imgs = samples

    @cached_property
    def _samples(self) -> list[tuple[str, int]]:
        paths = (os.path.join(self.root, path) for path in self._catalog.relative_paths())
        return list(zip(paths, self._label_table().tolist(), strict=True))


class ImageList(NativeDataset):
    """Any image files, in the given order. A label is a number, or a vector of a fixed size."""

    def __init__(
        self,
        paths: Iterable[PathLike],
        labels: Any,
        transform: Any = None,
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
        catalog = _core.Catalog.of_list(_encoded(paths), label_array(labels))
        super().__init__(Cache.choose(cache, cache_size).serve(catalog), transform, exif_transpose)


class ImageArray(NativeDataset):
    """uint8 images in memory: N x H x W x C with one or three channels, or N x H x W.

    They are not copied if they are contiguous, as N x H x W x C or as N x C x H x W.
    """

    def __init__(self, images: Any, labels: Any, transform: Any = None) -> None:
        self._images = _packed(images)
        super().__init__(array_catalog(self._images, label_array(labels)), transform)

    @property
    def data(self) -> NDArray[np.uint8]:
        return self._images

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_catalog": self._catalog.labels()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        images = _packed(state["_images"])
        vars(self).update(state, _images=images, _catalog=array_catalog(images, state["_catalog"]))


class Shards(NativeDataset):
    """A pack that `stoker pack` wrote, or WebDataset tars, read in place.

    For tars, `path` is a file, a folder, a pattern such as "train-{000..099}.tar", or a list of
    those. `image_field` and `label_field` say which of a sample's members to take, as "left.jpg"
    and "json:label" do; with `label_field=None` every label is -1. `classes` names the labels in
    order; tars that hold only folders of images then get their labels as in ImageFolder.
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        transform: Any = None,
        *,
        image_field: str | None = None,
        label_field: str | None = "cls",
        classes: Iterable[str | int] | None = None,
        cache: CachePlace = None,
        cache_size: CacheSize = None,
        exif_transpose: bool = False,
    ) -> None:
        several = not isinstance(path, (str, bytes)) and isinstance(path, Iterable)
        paths = [
            os.path.expanduser(part) for part in _encoded(cast(Any, path if several else [path]))
        ]
        self.root = [*map(os.fsdecode, paths)] if several else os.fsdecode(paths[0])
        image = b"" if image_field is None else _field("image_field", image_field)
        label = None if label_field is None else _field("label_field", label_field)
        chosen = Cache.choose(cache, cache_size)
        names = None if classes is None else _class_names(classes)
        with Progress("indexed", "tars") as show:
            catalog, problems = _core.Catalog.of_shards(
                paths, image, b"" if label == b"cls" else label, names, chosen.folder, show
            )
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
        super().__init__(chosen.serve(catalog), transform, exif_transpose)
        self.classes = self._catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}


def array_catalog(images: Any, labels: NDArray[Any]) -> _core.Catalog:
    return _core.Catalog.of_array(_packed(images), labels)


def _packed(images: Any) -> NDArray[np.uint8]:
    """Four dimensions, in one of the two layouts that the core reads."""
    try:
        array = np.asarray(images.detach().cpu() if hasattr(images, "detach") else images)
    except ValueError:
        raise _core.UsageError("The images differ in size. Use ImageList on files.") from None
    if array.dtype != np.uint8 or array.ndim not in (3, 4):
        raise _core.UsageError(
            f"The images are {array.dtype} of shape {list(array.shape)}. They must be uint8 from "
            "0 to 255, N x H x W x C or N x H x W."
        )
    array = array if array.ndim == 4 else array[..., None]
    return array if array.transpose(0, 3, 1, 2).flags.c_contiguous else np.ascontiguousarray(array)


def _field(name: str, value: Any) -> bytes:
    if not isinstance(value, str) or not value:
        raise _core.UsageError(
            f'{name} must be the end of a member\'s name, such as "jpg", not {value!r:.60}.'
        )
    return os.fsencode(value)


def _class_names(classes: Any) -> list[bytes]:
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


def _encoded(paths: Iterable[PathLike]) -> Iterator[bytes]:
    for row, path in enumerate(paths):
        try:
            yield os.fsencode(path)
        except TypeError:
            raise _core.UsageError(
                f"paths[{row}] is {path!r:.60}, which is not a path. Drop or mend that row."
            ) from None
