"""Whether memory grows from epoch to epoch. Linux only.

.venv/bin/python -m benchmarks.memory_over_epochs FOLDER_OF_JPEGS
"""

import argparse
import gc
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import stoker
from benchmarks.harness import memory, report
from benchmarks.harness.data import copy_jpegs, write_pack
from benchmarks.harness.trial import in_new_process
from benchmarks.jobs.recipe.torch_loader import TRANSFORM
from stoker import transforms as T

EPOCHS = 100
# The first fifth fills the pools and the cache of filter weights.
EARLY, LATE = slice(20, 40), slice(80, 100)


def from_pack(pack: Path) -> Any:
    return stoker.DataLoader(stoker.Shards(pack, TRANSFORM), 64, shuffle=True)


def from_array(pack: Path) -> Any:
    images = np.full((10_000, 32, 32, 3), 1, np.uint8)
    transform = T.Compose([T.RandomCrop(32, padding=4), T.ToTensor()])
    return stoker.DataLoader(stoker.ImageArray(images, range(10_000), transform), 64, shuffle=True)


def with_workers(pack: Path) -> Any:
    dataset = stoker.Shards(pack, T.Compose([T.RandomResizedCrop(64), np.array]))
    return stoker.DataLoader(dataset, 64, shuffle=True, num_workers=2, persistent_workers=True)


CASES = {
    "A pack, with RandAugment": from_pack,
    "An array": from_array,
    "A pack with a Python step, 2 persistent workers": with_workers,
}


def megabytes_after_each_epoch(make: Callable[[Path], Any], pack: Path) -> list[float]:
    shared_before, loader, sizes = memory.shared_bytes(), make(pack), []
    for epoch in range(EPOCHS):
        for _batch in loader:
            pass
        if epoch == 0:
            # Python's first full collection copies, once, the pages shared with forked workers.
            gc.collect()
        sizes.append((memory.tree_bytes() + memory.shared_bytes() - shared_before) / 1e6)
    return sizes


def row_of(name: str, pack: Path) -> list[str]:
    sizes = in_new_process(megabytes_after_each_epoch, CASES[name], pack)
    early, late = statistics.median(sizes[EARLY]), statistics.median(sizes[LATE])
    return [name, f"{early:.0f}", f"{late:.0f}", f"{late / early:.3f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--update-docs", action="store_true", help="put the results in the docs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        folder, pack = Path(scratch, "folder"), Path(scratch, "pack")
        copy_jpegs(options.folder, folder, 400)
        write_pack(folder, pack)
        header = ["Loader", "MB, epochs 21-40", "MB, epochs 81-100", "Ratio"]
        text = report.table(header, 1, [row_of(name, pack) for name in CASES])
    report.publish_table("memory", text, options.update_docs)


if __name__ == "__main__":
    main()
