"""Datasets that the loader reads natively. They are ordinary map-style datasets too."""

import operator
import os
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, SupportsIndex

from stoker import _core
from stoker._images import draw_key, wrap_sample
from stoker._labels import label_array, python_label
from stoker.transforms import native

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class NativeDataset:
    """Images and labels that the core holds, and a transform that may be reassigned."""

    def __init__(self, catalog: _core.Catalog, transform: Any) -> None:
        self._catalog = catalog
        self.transform = transform

    def __len__(self) -> int:
        return len(self._catalog)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        """The image and its label. The image is Pillow's until ToTensor or PILToTensor."""
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise IndexError(f"There is no sample {number} in a dataset of {len(self)}.")
        key = 0 if self.transform is None else draw_key()
        pixels, is_tensor, labels = self._catalog.sample(
            number % len(self), native(self.transform), key
        )
        return wrap_sample(pixels, is_tensor), python_label(labels[0])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} images, transform={self.transform!r}>"

    @property
    def targets(self) -> list[Any]:
        """Each sample's label. The list is a copy: changing it changes no sample."""
        return self._targets

    @cached_property
    def _targets(self) -> list[Any]:
        return list(self._catalog.labels().tolist())


class ImageFolder(NativeDataset):
    """A folder for each class, with torchvision's sample order and labels."""

    def __init__(self, root: PathLike, transform: Any = None) -> None:
        self.root = os.path.expanduser(os.fsdecode(root))
        catalog, problems = _core.Catalog.of_folder(os.fsencode(self.root))
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
        super().__init__(catalog, transform)
        self.classes = catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    @property
    def samples(self) -> list[tuple[str, int]]:
        """Each sample's path and label. The list is a copy: changing it changes no sample."""
        return self._samples

    imgs = samples

    @cached_property
    def _samples(self) -> list[tuple[str, int]]:
        paths = (os.path.join(self.root, path) for path in self._catalog.relative_paths())
        return list(zip(paths, self._catalog.labels().tolist(), strict=True))


class ImageList(NativeDataset):
    """Any image files, in the given order. A label is a number, or a vector of a fixed size."""

    def __init__(self, paths: Iterable[PathLike], labels: Any, transform: Any = None) -> None:
        if isinstance(paths, (str, bytes, os.PathLike)):
            raise _core.UsageError(
                f"paths must list the images, but it is the one path {paths!r}. "
                "For a folder of classes, use ImageFolder."
            )
        super().__init__(_core.Catalog.of_list(_encoded(paths), label_array(labels)), transform)


class Shards(NativeDataset):
    """A pack that `stoker pack` wrote. It gives the same batches as its source."""

    def __init__(self, path: PathLike, transform: Any = None) -> None:
        self.root = os.path.expanduser(os.fsdecode(path))
        super().__init__(_core.Catalog.of_pack(os.fsencode(self.root)), transform)
        self.classes = self._catalog.classes()
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}


def _encoded(paths: Iterable[PathLike]) -> Iterator[bytes]:
    for row, path in enumerate(paths):
        try:
            yield os.fsencode(path)
        except TypeError:
            raise _core.UsageError(
                f"paths[{row}] is {path!r:.60}, which is not a path. Drop or mend that row."
            ) from None
