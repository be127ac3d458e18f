"""How far each loader's pixels are from Pillow's, for one fixed crop and resize.

.venv/bin/python -m benchmarks.pixels FOLDER_OF_JPEGS
"""

import argparse
import importlib
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import report, runner
from benchmarks.harness.job import Contender
from benchmarks.harness.trial import in_new_process
from benchmarks.jobs import photos
from benchmarks.run import choose_contenders

# A larger folder is thinned to about this many.
IMAGES = 200


def crops_of(contender: Contender, data: Path) -> Any:
    os.environ.update(contender.environment)
    return np.stack(list(importlib.import_module(contender.script).fixed_crops(data)))


def row_of(contender: Contender, crops: Any, reference: Any) -> list[str]:
    difference = np.abs(crops.astype(np.int16) - reference)
    if difference.any() != contender.other_pixels:
        print(f"other_pixels is wrong for {contender.name} on these images.", file=sys.stderr)
    equal = np.count_nonzero(~difference.any(axis=(1, 2, 3)))
    return [
        contender.label,
        f"{equal} of {len(crops)}",
        f"{np.mean(difference > 0):.2%}",
        f"{difference.mean():.3f}",
        f"{difference.max()}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--update-docs", action="store_true", help="put the results in the docs")
    options = parser.parse_args()
    job = replace(photos.IMAGENET, prepare=partial(photos.prepare, count=IMAGES))
    contenders = choose_contenders(job, None)
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        paths = runner.prepare(job, options.folder, Path(scratch), contenders).paths
        reference = crops_of(contenders[0], paths["folder"])
        rows = [
            row_of(contender, in_new_process(crops_of, contender, paths[contender.data]), reference)
            for contender in contenders[1:]
        ]
    header = ["Loader", "Equal images", "Values that differ", "Mean difference", "Largest"]
    text = report.table(header, 1, rows)
    report.publish_table("pixels", text, options.update_docs, versions=True)


if __name__ == "__main__":
    main()
