"""`stoker.pack`: what the command does, for any dataset that the core reads."""

import os
from dataclasses import dataclass, field

from stoker import _core
from stoker._base.arguments import count, flag, warn
from stoker._base.progress_bar import Progress
from stoker._base.types import Dataset
from stoker._data.adapters import Leaf
from stoker._data.cache import Cache
from stoker._data.datasets import ImageFolder, PathLike, Shards
from stoker._data.sources import resolve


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
    """Writes the dataset's images and labels, untransformed, as a pack that `Shards` opens.

    The options are those of `stoker pack`. After an interruption, the same call goes on. Ranks of
    one job that call it share the work, and each returns once the pack is whole.
    """
    if isinstance(dataset, (str, bytes, os.PathLike)):
        raise _core.UsageError(
            f"{dataset!r:.60} is not a dataset. For a path, use ImageFolder(path) or Shards(path)."
        )
    source = resolve(dataset, Cache())
    if source.native is None:
        raise _core.UsageError(
            f"Only a dataset that Stoker reads natively can be packed. {source.reason} "
            "Name its files and labels with ImageList."
        )
    leaves = source.leaves
    if not all(leaf.has_plain_labels for leaf in leaves):
        raise _core.UsageError(
            "A pack's labels are numbers, or arrays of one length. Assign such targets first."
        )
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
        if isinstance(dataset, (ImageFolder, Shards)) or "samples" in vars(dataset):
            folders += dataset.root if isinstance(dataset.root, list) else [dataset.root]
    return [*map(os.fsencode, folders)]
