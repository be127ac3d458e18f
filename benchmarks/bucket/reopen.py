"""How long thousands of tars in a bucket take to open again, once their indexes are kept.

.venv/bin/python -m benchmarks.bucket.reopen
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

import stoker
from benchmarks.bucket.server import BUCKET, Link, serving
from benchmarks.harness import report
from benchmarks.harness.trial import in_new_process
from benchmarks.storage.jobs import write_tars

COUNTS, SAMPLES, ROUNDS = (1_000, 10_000), 100, 3


def make_tars(scratch: Path, count: int) -> Path:
    """All are links to one tar of tiny images."""
    place = scratch / str(count)
    (place / "folder" / "0").mkdir(parents=True)
    for number in range(SAMPLES):
        Image.new("L", (8, 8)).save(place / "folder" / "0" / f"{number}.jpg")
    write_tars(place / "folder", place / "one")
    (place / f"tars-{count}").mkdir()
    for number in range(count):
        os.link(place / "one" / "0000.tar", place / f"tars-{count}" / f"{number:05}.tar")
    return place / f"tars-{count}"


def open_tars(url: str, count: int, variables: dict[str, str]) -> tuple[float, int]:
    """The seconds, and the bytes that the dataset keeps."""
    os.environ.update(variables)
    memory, start = psutil.Process().memory_info().rss, time.perf_counter()
    dataset = stoker.Shards(url, cache=False)
    seconds = time.perf_counter() - start
    assert len(dataset) == count * SAMPLES
    return seconds, psutil.Process().memory_info().rss - memory


def rows_for(scratch: Path, count: int) -> list[list[str]]:
    tars, rows = make_tars(scratch, count), []
    folder, indexes = f"s3://{BUCKET}/{tars.name}", {"XDG_CACHE_HOME": str(scratch / "indexes")}
    with serving(tars, Link(0)) as (variables, _):
        in_new_process(open_tars, folder, count, variables | indexes)
    for name, url in {
        "folder": folder,
        "pattern": f"{folder}/{{00000..{count - 1:05}}}.tar",
    }.items():
        with serving(tars, Link(30)) as (variables, counts):
            runs = [
                in_new_process(open_tars, url, count, variables | indexes) for _ in range(ROUNDS)
            ]
        seconds, size = map(statistics.median, zip(*runs, strict=True))
        figures = f"{seconds:.2f}", f"{counts['requests'] / ROUNDS:.0f}", f"{size / 1e6:.0f}"
        rows.append([f"{count:,} tars, named by a {name}", *figures])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.bucket.reopen", description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="replace the table in the docs")
    options = parser.parse_args()
    os.environ.pop("STOKER_CACHE", None)
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        rows = [row for count in COUNTS for row in rows_for(Path(scratch), count)]
    table = report.table(["Dataset", "Seconds", "Requests", "MB"], 1, rows)
    report.publish_table("reopen", table, options.update_docs)


if __name__ == "__main__":
    main()
