"""What a loader tells about itself: which parts run where, and what a batch looks like."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stoker import _core
from stoker._base.types import Batch
from stoker._data.adapters import Leaf, RecordsLeaf
from stoker._data.sources import Source, nested_datasets
from stoker._order.order import Order


class Text(str):
    """Shows as itself at a prompt too."""

    def __repr__(self) -> str:
        return str(self)


def explanation(
    source: Source, order: Order | None, collation: str | None, workers: int, deferred: list[str]
) -> Text:
    """`order` is None for an iterable dataset. `collation` is why Python does that, or None.

    `deferred` tells what became of the Python steps' pixel work.
    """
    lines = list(_dataset_lines(source))
    if order is not None and order.foreign is not None:
        name = type(order.foreign).__qualname__
        lines += _step(f"the sampler {name}", "It is not one of torch's that Stoker computes.")
    if collation is not None:
        lines += _step("collation", collation)
    if source.is_native and collation is None:
        what = "The images of every batch are" if source.has_python_labels else "Every batch is"
        summary, deferred = f"{what} made natively, on threads, with no worker process.", []
    elif workers > 0:
        summary = f"Python steps run in {workers} worker process(es)."
    else:
        summary = "Python steps run in the trainer's process. Set num_workers to spread them."
    return Text("\n".join([summary, *lines, *deferred]))


def _dataset_lines(source: Source) -> Iterator[str]:
    if source.native is None:
        yield from _step(f"the dataset {type(source.dataset).__qualname__}", source.reason)
    leaves = {id(leaf.dataset): leaf for leaf in source.leaves}.values()
    if source.native is not None and len(source.native) != sum(len(one.catalog) for one in leaves):
        yield from _step(f"taking {len(source.native):,} samples from the images below")
    for leaf in leaves:
        yield from _leaf_lines(leaf)


def _leaf_lines(leaf: Leaf) -> Iterator[str]:
    things = "samples" if isinstance(leaf, RecordsLeaf) else "images"
    yield from _step(f"reading {type(leaf.dataset).__qualname__}, {len(leaf.catalog):,} {things}")
    if side := leaf.catalog.shrunk_to:
        yield f"          The pack is lossy: larger images were shrunk to a short side of {side}."
    for step in leaf.plan.steps:
        yield from _step(step.text, step.reason)
    if isinstance(leaf, RecordsLeaf):
        yield from _step(
            "the fields and their transform", "A sample is a dict of Python's objects."
        )
    elif leaf.target_transform is not None:
        yield from _step("target_transform", "It is Python code, which runs for each label.")
    elif not leaf.has_plain_labels:
        yield from _step("the labels", "They are not numbers, or arrays of one length.")


def _step(text: str, reason: str | None = None) -> list[str]:
    name = " ".join(text.split())
    return [f"  native  {name}"] if reason is None else [f"  Python  {name}", f"          {reason}"]


def write_preview(batch: Batch, source: Source, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".png":
        raise _core.UsageError(f"A preview is a PNG, so {os.fspath(path)!r} must end in .png.")
    images = _first_images(batch)
    if images is None:
        raise _core.UsageError("A preview needs a batch with images: a tensor of four dimensions.")
    is_bytes = "uint8" in str(images.dtype)
    values: Any = np.asarray(images.float().cpu() if hasattr(images, "cpu") else images, np.float32)
    if values.shape[1] not in (1, 3) and values.shape[3] in (1, 3):
        values = values.transpose(0, 3, 1, 2)
    values = values / 255 if is_bytes else _unnormalized(values, source)
    Path(path).write_bytes(_core.contact_sheet(np.ascontiguousarray(values, np.float32)))


def _first_images(batch: Batch) -> Any:
    if isinstance(batch, (Mapping, list, tuple)):
        found = map(_first_images, batch.values() if isinstance(batch, Mapping) else batch)
        return next((images for images in found if images is not None), None)
    return batch if getattr(batch, "ndim", 0) == 4 else None


def _unnormalized(values: Any, source: Source) -> Any:
    """Undoes the transform's Normalize. Where there is none to be seen, stretches each channel."""
    transforms = (getattr(part, "transform", None) for part in nested_datasets(source.dataset))
    steps = getattr(next(filter(None, transforms), None), "transforms", [])
    normalizations = [step for step in steps if type(step).__name__ == "Normalize"]
    if len(normalizations) == 1 and not hasattr(normalizations[0], "max_pixel_value"):
        mean, std = (np.reshape(getattr(normalizations[0], n), (-1, 1, 1)) for n in ("mean", "std"))
        return values * std + mean
    low, high = (f(values, axis=(0, 2, 3), keepdims=True) for f in (np.min, np.max))
    if low.min() >= 0 and high.max() <= 1:
        return values
    return (values - low) / np.maximum(high - low, 1e-9)
