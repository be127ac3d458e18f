"""`stoker.pack`: what the command does, for any dataset that the core reads."""

import json
import os
from dataclasses import dataclass, field

from stoker import _core
from stoker._base.arguments import count, flag, warn
from stoker._base.progress_bar import Progress
from stoker._base.types import Dataset
from stoker._data.adapters import Leaf
from stoker._data.cache import Cache
from stoker._data.datasets import ImageFolder, PathLike
from stoker._data.shards import Records, Shards
from stoker._data.sources import Source, resolve


@dataclass(frozen=True)
class PackReport:
    """What `pack` did. Printing it gives the command's summary."""

    samples: int
    shards: int
    bytes: int
    resumed: int
    """Samples that an interrupted run had packed already."""
    lossy: bool
    bad_files: list[str]
    """A sentence on each file whose place `keep_bad` has kept."""
    summary: str = field(repr=False)

    def __str__(self) -> str:
        return self.summary.rstrip("\n")


def pack(
    dataset: Dataset,
    path: PathLike,
    *,
    keep_original: bool = False,
    short_side: int | None = None,
    quality: int = 90,
    keep_bad: bool = False,
    shard_samples: int = 4096,
    threads: int | None = None,
    readers: int = 64,
) -> PackReport:
    """Writes the dataset's samples, untransformed, as a pack that `Shards` and `Records` open.

    The options are those of `stoker pack`. After an interruption, the same call goes on. Ranks of
    one job that call it share the work, and each returns once the pack is whole.
    """
    if isinstance(dataset, (str, bytes, os.PathLike)):
        raise _core.UsageError(
            f"{dataset!r:.60} is not a dataset. For a path, use ImageFolder, Shards or Records."
        )
    source = resolve(dataset, Cache())
    if source.native is None:
        raise _core.UsageError(
            f"Only a dataset that Stoker reads natively can be packed. {source.reason} "
            "Name its files and labels with ImageList."
        )
    leaves = source.leaves
    options = _core.PackOptions(
        keep_original=flag("keep_original", keep_original),
        short_side=0 if short_side is None else count("short_side", short_side, 1),
        quality=count("quality", quality, 1, 100),
        source_short_side=min(filter(None, (leaf.catalog.shrunk_to for leaf in leaves)), default=0),
        shard_samples=count("shard_samples", shard_samples, 1),
        keep_bad=flag("keep_bad", keep_bad),
        threads=0 if threads is None else count("threads", threads, 1, 4096),
        readers=count("readers", readers, 1, 4096),
    )
    _choose_fields(source, options)
    if any(leaf.target_transform is not None for leaf in leaves):
        warn("The pack holds the labels as they are before target_transform.")
    if any(getattr(leaf.dataset, "exif_transpose", False) for leaf in leaves):
        warn("A pack keeps each image's orientation unapplied: pass exif_transpose to Shards too.")

    place = os.path.expanduser(os.fsencode(path))
    with Progress("packed", "images") as show:
        facts = _core.write_pack(
            source.native, _classes(leaves), place, _folders(leaves), options, show
        )
    report = PackReport(**facts)
    if report.bad_files:
        warn(
            f"The pack marks {len(report.bad_files)} file(s) as bad, so its loader needs "
            f'on_error="replace". The first: {report.bad_files[0]}'
        )
    return report


def _choose_fields(source: Source, options: _core.PackOptions) -> None:
    """Makes Shards give the dataset's own images and labels from the pack."""
    leaves = source.leaves
    images = {leaf.catalog.choice()[0] for leaf in leaves}
    # A table of labels stands for a field only while the user has not edited it.
    labels = {leaf.catalog.choice()[1] if leaf.table.labels is None else b"" for leaf in leaves}
    in_fields = {leaf.table.label_at is None for leaf in leaves}
    if len(images) > 1 or len(in_fields) > 1 or (in_fields == {True} and len(labels) > 1):
        raise _core.UsageError(
            "The joined datasets take their images or their labels from different fields. Pack "
            "each by itself, and join the packs."
        )
    has_table = all(leaf.has_plain_labels for leaf in leaves)
    options.choose_fields(images.pop(), labels.pop() if len(labels) == 1 else b"", has_table)
    if not has_table and in_fields == {False}:
        places = map(source.locate, range(len(source.dataset)))
        _keep_labels([leaf.table.label(index, None) for leaf, index in places], options)


def _keep_labels(labels: list[object], options: _core.PackOptions) -> None:
    are_text = all(isinstance(label, str) for label in labels)
    try:
        texts = (str(label) if are_text else json.dumps(label) for label in labels)
        options.keep_labels([text.encode() for text in texts], are_text)
    except (TypeError, ValueError) as error:
        raise _core.UsageError(
            f"A pack's labels are numbers, arrays of one length, text or what JSON can hold "
            f"({error}). Assign such targets first."
        ) from None


def _classes(leaves: list[Leaf]) -> list[bytes]:
    """Empty unless all parts have the same."""
    names = [list(getattr(leaf.dataset, "classes", ())) for leaf in leaves]
    if any(other != names[0] for other in names):
        return []
    # torchvision's ImageNet has a tuple of synonyms for each class.
    return [os.fsencode(", ".join(n) if isinstance(n, tuple) else str(n)) for n in names[0]]


def _folders(leaves: list[Leaf]) -> list[bytes]:
    """Those in which a new subfolder would become a part of the dataset."""
    folders = []
    for dataset in (leaf.dataset for leaf in leaves):
        if isinstance(dataset, (ImageFolder, Shards, Records)) or "samples" in vars(dataset):
            folders += dataset.root if isinstance(dataset.root, list) else [dataset.root]
    return [*map(os.fsencode, folders)]
