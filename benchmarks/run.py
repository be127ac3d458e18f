"""Compares Stoker with its rivals. docs/benchmarks.md explains the method."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import machine, report
from benchmarks.harness.data import DATA
from benchmarks.harness.job import Contender, Job
from benchmarks.harness.runner import run_job
from benchmarks.jobs import all_jobs

ROOT = Path(__file__).resolve().parents[1]
CHARTED_JOB = "imagenet"


def parse_options(parser: argparse.ArgumentParser, jobs: list[Job]) -> argparse.Namespace:
    add = parser.add_argument
    for source in sorted({job.source for job in jobs if job.source}):
        text = "the JPEG files for the jobs of that name"
        add(f"--{source}", type=Path, default=DATA / source, metavar="FOLDER", help=text)
    for option, names in (
        ("--jobs", [job.name for job in jobs]),
        ("--contenders", sorted({contender.name for job in jobs for contender in job.contenders})),
    ):
        add(option, nargs="+", choices=names, metavar="NAME", help=f"only: {', '.join(names)}")
    add("--rounds", type=int, default=3, help="measurements of each contender (default: 3)")
    add("--seconds", type=float, default=3, help="least length of a measurement (default: 3)")
    text = "for the files of results (default: build/benchmark)"
    add("--output", type=Path, default=ROOT / "build" / "benchmark", metavar="FOLDER", help=text)
    add("--results", type=Path, metavar="FILE", help="report an earlier run instead of measuring")
    add("--update-docs", action="store_true", help="replace these jobs' results in the docs")

    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    if options.update_docs and options.contenders:
        parser.error("--update-docs replaces a job's whole table, so it needs all its contenders")
    return options


def choose_contenders(job: Job, names: list[str] | None) -> list[Contender]:
    chosen = []
    for contender in job.contenders:
        if names and contender.name not in names:
            continue
        if contender.available():
            chosen.append(contender)
        else:
            print(f"Leaving out {contender.name}, which cannot run here")
    return chosen


def run(jobs: list[Job], options: argparse.Namespace) -> dict[str, Any]:
    plan = []
    for job in jobs:
        if options.jobs and job.name not in options.jobs:
            continue
        source = getattr(options, job.source) if job.source else ROOT
        if not source.is_dir():
            sys.exit(f"{source} is not a folder. Name one with --{job.source}, or choose --jobs.")
        if contenders := choose_contenders(job, options.contenders):
            plan.append((job, source, contenders))
    if not plan:
        sys.exit("None of these contenders can run in these jobs.")

    start = time.perf_counter()
    results = [run_job(*entry, options.rounds, options.seconds) for entry in plan]
    print(f"\nMeasured in {time.perf_counter() - start:.0f} s\n")
    settings = {"rounds": options.rounds, "seconds": options.seconds}
    return {"machine": machine.describe(), **settings, "jobs": results}


def main() -> None:
    jobs = all_jobs()
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    options = parse_options(parser, jobs)
    results = json.loads(options.results.read_text()) if options.results else run(jobs, options)

    report.publish_jobs("results", results, options.output, options.update_docs)
    # Imported late, so that matplotlib is no part of the trials' memory.
    from benchmarks.harness import chart

    chart.draw(results, options.output / "results.svg")
    charted = [job for job in results["jobs"] if job["name"] == CHARTED_JOB]
    if charted and options.update_docs:
        chart.draw(results | {"jobs": charted}, report.DOCS / "benchmarks" / "rivals.svg")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
