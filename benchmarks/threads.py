"""What more threads gain, and how many of them the loader's serial part can serve.

.venv/bin/python -m benchmarks.threads FOLDER_OF_JPEGS
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

import stoker
from benchmarks.harness import report
from benchmarks.harness.data import copy_jpegs, write_pack
from benchmarks.harness.machine import usable_cores
from benchmarks.harness.steady import Stream, Timing, measure
from benchmarks.harness.trial import in_new_process
from benchmarks.jobs.photos.stoker_folder import TRANSFORM
from stoker import transforms as T

FILES, BATCH_SIZE = 4000, 256
# Too small to be any work, so what remains is the cost of passing a sample through the loader.
TINY_SIDE, TINY_FILES = 2, 64 * BATCH_SIZE
WAYS = {"From a pack": ("pack", stoker.Shards), "In place": ("folder", stoker.ImageFolder)}


def make_data(source: Path, place: Path, count: int) -> Path:
    copy_jpegs(source, place / "folder", count)
    write_pack(place / "folder", place / "pack")
    return place


def make_tiny_data(place: Path) -> Path:
    (place / "source").mkdir(parents=True)
    for shade in range(256):
        Image.new("L", (TINY_SIDE, TINY_SIDE), shade).save(place / "source" / f"{shade}.jpg")
    return make_data(place / "source", place, TINY_FILES)


def trial(way: str, place: Path, is_tiny: bool, threads: int, seconds: float) -> Timing:
    """Its CPU time is that of the thread that takes the batches."""
    name, open_dataset = WAYS[way]
    dataset = open_dataset(place / name, T.ToTensor() if is_tiny else TRANSFORM)
    loader = stoker.DataLoader(dataset, BATCH_SIZE, True, drop_last=True, seed=0, threads=threads)
    return measure(Stream.of_epochs(loader), seconds, time.thread_time)


def scaling_table(counts: list[int], rates: dict[Any, float]) -> str:
    def cell(way: str, threads: int) -> str:
        rate = rates[way, False, threads]
        return f"{rate:,.0f} ({rate / rates[way, False, 1]:.2f}×)"

    rows = ([str(threads), *(cell(way, threads) for way in WAYS)] for threads in counts)
    return report.table(["Threads", *(f"{way}, images/s" for way in WAYS)], 0, rows)


def serial_table(most: int, rates: dict[Any, float], timings: dict[Any, list[Timing]]) -> str:
    def column(way: str) -> list[str]:
        one, tiny = rates[way, False, 1], rates[way, True, most]
        each = statistics.median(t.cpu_seconds / t.images for t in timings[way, False, most])
        return [
            way,
            f"{1e6 * each * BATCH_SIZE:,.0f} µs",
            f"{1 / each:,.0f} images/s, or {1 / each / one:,.0f} threads",
            f"{tiny:,.0f} images/s, or {tiny / one:,.0f} threads",
        ]

    names = [
        "",
        "Main thread's CPU time per batch",
        "Limit set by the main thread",
        "Rate with tiny images",
    ]
    header, *rows = map(list, zip(names, *map(column, WAYS), strict=True))
    return report.table(header, 1, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--rounds", type=int, default=3, help="measurements of each case (default: 3)")
    add("--seconds", type=float, default=2, help="least length of a measurement (default: 2)")
    add("--update-docs", action="store_true", help="put the results in the docs")
    options = parser.parse_args()

    most = usable_cores()
    counts = sorted({*(2**power for power in range(most.bit_length())), most})
    cases = [(way, False, threads) for way in WAYS for threads in counts]
    cases += [(way, True, most) for way in WAYS]
    timings: dict[Any, list[Timing]] = {case: [] for case in cases}
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        photos = make_data(options.folder, Path(scratch, "photos"), FILES)
        tiny = make_tiny_data(Path(scratch, "tiny"))
        os.sync()
        for way, is_tiny, threads in cases * options.rounds:
            arguments = way, tiny if is_tiny else photos, is_tiny, threads, options.seconds
            timings[way, is_tiny, threads].append(in_new_process(trial, *arguments))

    rates = {case: statistics.median(t.rate for t in timings[case]) for case in cases}
    text = f"{scaling_table(counts, rates)}\n\n{serial_table(most, rates, timings)}"
    report.publish_table("threads", text, options.update_docs)


if __name__ == "__main__":
    main()
