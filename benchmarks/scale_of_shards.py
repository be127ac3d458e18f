"""The time to open thousands of tars or tables again, and the memory. Linux only.

.venv/bin/python -m benchmarks.scale_of_shards
"""

import argparse
import io
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
from PIL import Image
from pyarrow import parquet

import stoker
from benchmarks.harness import report
from benchmarks.harness.data import add_sample
from benchmarks.harness.memory import read_sizes
from benchmarks.harness.trial import in_new_process

SHARD_SAMPLES, SHARD_COUNTS, ROUNDS = 1000, (1_000, 10_000), 5
CAPTION = "A photograph of nothing much, taken on a walk in the early morning"


def tiny_jpeg() -> bytes:
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "JPEG")
    return file.getvalue()


def write_tar(path: Path) -> None:
    fields = {"jpg": tiny_jpeg(), "txt": CAPTION.encode()}
    with tarfile.open(path, "w") as tar:
        for number in range(SHARD_SAMPLES):
            add_sample(tar, f"{number:09}", fields)


def write_table(path: Path) -> None:
    table = pa.table({"jpg": [tiny_jpeg()] * SHARD_SAMPLES, "txt": [CAPTION] * SHARD_SAMPLES})
    parquet.write_table(table, path, compression="none", use_dictionary=False)


def first_batch(folder: Path) -> tuple[float, int]:
    os.environ["XDG_CACHE_HOME"] = str(folder.parent)
    before, start = read_sizes("/proc/self/status")["VmRSS"], time.perf_counter()
    dataset = stoker.Records(folder, lambda sample: len(sample["txt"]), cache=False)
    next(iter(stoker.DataLoader(dataset, 256, shuffle=True, seed=0, output="numpy")))
    return time.perf_counter() - start, read_sizes("/proc/self/status")["VmHWM"] - before


def measure(write: Callable[[Path], None], ending: str, shards: int) -> tuple[float, float, int]:
    """The seconds of the first opening, the least of later ones, and their highest peak."""
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        write(one := Path(scratch, "one"))
        (folder := Path(scratch, "shards")).mkdir()
        for number in range(shards):
            os.link(one, folder / f"{number:05}.{ending}")
        first, _ = in_new_process(first_batch, folder)
        later = [in_new_process(first_batch, folder) for _ in range(ROUNDS)]
    return first, min(seconds for seconds, _ in later), max(size for _, size in later)


def rows() -> Iterator[list[str]]:
    for name, write, ending in (("tars", write_tar, "tar"), ("tables", write_table, "parquet")):
        for shards in SHARD_COUNTS:
            first, again, size = measure(write, ending, shards)
            samples = shards * SHARD_SAMPLES
            figures = f"{first:.1f}", f"{again:.2f}", f"{size / samples:.0f}"
            yield [f"{shards:,} {name}", f"{samples:,}", *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update-docs", action="store_true", help="put the results in the docs")
    options = parser.parse_args()
    header = ["Shards", "Samples", "Seconds at first", "Seconds again", "Bytes per sample"]
    report.publish_table("shards", report.table(header, 1, list(rows())), options.update_docs)


if __name__ == "__main__":
    main()
