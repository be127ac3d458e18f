"""Compares Stoker with its rivals on slow storage. The method is in docs/benchmarks/storage.md."""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.harness import machine, report
from benchmarks.harness.job import Contender
from benchmarks.harness.runner import Runner, job_result, prepare
from benchmarks.harness.trial import Trial
from benchmarks.run import ROOT, choose_contenders, parse_options
from benchmarks.storage.jobs import CACHED, CASES, LOCAL, Case
from benchmarks.storage.mount import mounted

TOOL = ROOT.parent / "shared" / "tools" / "slowfs.sh"
# A thin link takes two seconds to fill the read-ahead, which must not blur its share.
LONGER = 4


@dataclass
class MountingRunner(Runner):
    """Each trial gets a new mount and an empty scratch folder, so that none inherits a read."""

    case: Case
    tool: Path
    # The storage's counts, of each contender's trials.
    counts: dict[str, list[dict[str, int]]] = field(default_factory=dict)

    def trial(self, contender: Contender, workers: int | None, inspect: bool) -> Trial:
        source = self.data.paths[contender.data]
        with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
            folders = {"BENCHMARK_SCRATCH": scratch, "XDG_CACHE_HOME": scratch}
            contender = replace(contender, environment=contender.environment | folders)
            if contender.name == LOCAL.name:
                return super().trial(contender, workers, inspect)
            point = Path(scratch) / "mount"
            with mounted(self.tool, source, point, self.case.link) as counts:
                data = replace(self.data, paths={contender.data: point})
                seconds = self.seconds * (LONGER if contender.name in self.case.fills_link else 1)
                trial = Runner(self.job, data, seconds).trial(contender, workers, inspect)
        self.counts.setdefault(contender.name, []).append(counts)
        return trial


def run_case(case: Case, contenders: list[Contender], options: argparse.Namespace) -> Any:
    job = case.job
    print(f"\n{job.title}")
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        data = prepare(job, getattr(options, job.source), Path(scratch), contenders)
        runner = MountingRunner(job, data, options.seconds, case, options.mount.resolve())
        rows = runner.run(contenders, options.rounds)

    remarks = []
    for contender, row in zip(contenders, rows, strict=True):
        row["storage"] = runner.counts.get(contender.name)
        size = data.figures[contender.data]
        if contender.name in case.fills_link:
            # The bytes of the images that were delivered, not all that crossed the link.
            rate = row["images_per_second"] * size / data.figures["files"] / 1e6
            share = rate / case.link.megabytes_per_second
            remarks.append(f"{row['label']} uses {share:.0%} of the link.")
        if contender.name == CACHED.name:
            again = max(counts["bytes"] for counts in row["storage"]) - size
            remarks.append(f"After the first epoch, the cache reads {again:,} bytes of the source.")
    return job_result(job, data, rows) | {"remarks": remarks}


def remarks_of(job: dict[str, Any]) -> list[str]:
    return [" ".join(job["remarks"])] if job["remarks"] else []


def run(options: argparse.Namespace) -> dict[str, Any]:
    if not os.access(options.mount, os.X_OK):
        sys.exit(f"{options.mount} is no program. For --mount, see docs/benchmarks/storage.md.")
    plan = []
    for case in CASES:
        job = case.job
        if options.jobs and job.name not in options.jobs:
            continue
        if contenders := choose_contenders(job, options.contenders):
            if not (source := getattr(options, job.source)).is_dir():
                sys.exit(f"{source} is not a folder. Name one with --{job.source}.")
            plan.append((case, contenders))
    if not plan:
        sys.exit("None of these contenders can run in these jobs.")

    # The user's own cache would serve every contender.
    for name in ("STOKER_CACHE", "STOKER_CACHE_SIZE"):
        os.environ.pop(name, None)
    start = time.perf_counter()
    jobs = [run_case(*entry, options) for entry in plan]
    print(f"\nMeasured in {time.perf_counter() - start:.0f} s\n")
    settings = {"rounds": options.rounds, "seconds": options.seconds}
    return {"machine": machine.describe(), **settings, "jobs": jobs}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.storage", description=__doc__)
    text = "a tool that mirrors a folder as slow storage; see docs/benchmarks/storage.md"
    parser.add_argument("--mount", type=Path, default=TOOL, metavar="TOOL", help=text)
    options = parse_options(parser, [case.job for case in CASES])
    results = json.loads(options.results.read_text()) if options.results else run(options)
    report.publish_jobs("storage", results, options.output, options.update_docs, remarks_of)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
