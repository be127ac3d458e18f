"""Compares Stoker with its rivals on a bucket. The method is in docs/benchmarks/buckets.md."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.bucket.jobs import CACHED, GIGABIT, JOBS, LINKS
from benchmarks.bucket.server import BUCKET, Link, serving
from benchmarks.bucket.stoker_loader import fill_cache
from benchmarks.harness import machine, report
from benchmarks.harness.job import Contender, Job
from benchmarks.harness.runner import Runner, fastest, job_result, prepare
from benchmarks.harness.trial import Trial, in_new_process
from benchmarks.run import choose_contenders, parse_options


@dataclass
class ServingRunner(Runner):
    """Each trial gets a new server and an empty scratch folder, so that none inherits a read."""

    # The server's counts, of each contender's trials.
    counts: dict[str, list[dict[str, float]]] = field(default_factory=dict)

    def tune(self, contender: Contender, inspect: bool) -> list[Trial]:
        """Workers that wait for a server may be needed in larger numbers, so it doubles them."""
        if not contender.rival:
            return super().tune(contender, inspect)
        trials: list[Trial] = []
        while not trials or trials[-1] is fastest(trials):
            trials.append(self.trial(contender, machine.usable_cores() << len(trials), inspect))
        return trials

    def trial(self, contender: Contender, workers: int | None, inspect: bool) -> Trial:
        source = self.data.paths[contender.data]
        place = Path(BUCKET, source.name)
        with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
            own = contender.environment | {"BENCHMARK_SCRATCH": scratch}
            # The indexes of tars are kept from trial to trial, as from run to run.
            own |= {"XDG_CACHE_HOME": str(source.parent / "indexes")}
            if contender.name == CACHED.name:
                own |= {"STOKER_CACHE": scratch}
                with serving(source, Link(0)) as (variables, _):
                    in_new_process(fill_cache, place, own | variables)
            # A thin link takes two seconds to fill the read-ahead, which must not blur its share.
            seconds = self.seconds * (3 if self.job is GIGABIT else 1)
            runner = Runner(self.job, replace(self.data, paths={contender.data: place}), seconds)
            with serving(source, LINKS[self.job.name]) as (variables, counts):
                contender = replace(contender, environment=own | variables)
                trial = runner.trial(contender, workers, inspect)
        self.counts.setdefault(contender.name, []).append(counts)
        return trial


def run_job(job: Job, contenders: list[Contender], options: argparse.Namespace) -> dict[str, Any]:
    print(f"\n{job.title}")
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        data = prepare(job, options.imagenet, Path(scratch), contenders)
        runner = ServingRunner(job, data, options.seconds)
        rows = runner.run(contenders, options.rounds)

    remarks = []
    for contender, row in zip(contenders, rows, strict=True):
        counts = row["server"] = runner.counts[contender.name]
        if job is GIGABIT:
            # The bytes of the images that were delivered, not all that crossed the link.
            size = data.figures[contender.data] / data.figures["files"]
            share = row["images_per_second"] * size / LINKS[job.name].megabytes_per_second / 1e6
            remarks.append(f"{row['label']} uses {share:.0%} of the link.")
        if contender.name == CACHED.name:
            fetched = max(count["bytes"] for count in counts)
            requests = statistics.median(count["requests"] for count in counts)
            remarks.append(
                f"A new process on the full cache fetches {fetched:,} bytes of images, and makes "
                f"{requests:,.0f} requests in its whole trial."
            )
    return job_result(job, data, rows) | {"remarks": remarks}


def run(options: argparse.Namespace) -> dict[str, Any]:
    if not options.imagenet.is_dir():
        sys.exit(f"{options.imagenet} is not a folder. Name one with --imagenet.")
    chosen = [job for job in JOBS if not options.jobs or job.name in options.jobs]
    plan = [(job, choose_contenders(job, options.contenders)) for job in chosen]
    # The user's own cache would serve every contender, and their own settings lead elsewhere.
    for name in list(os.environ):
        if name.startswith(("STOKER_CACHE", "AWS_")):
            del os.environ[name]
    os.environ |= {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "NO_ALBUMENTATIONS_UPDATE": "1",
    }
    jobs = [run_job(job, contenders, options) for job, contenders in plan if contenders]
    settings = {"rounds": options.rounds, "seconds": options.seconds}
    return {"machine": machine.describe(), **settings, "jobs": jobs}


def remarks_of(job: dict[str, Any]) -> list[str]:
    return [" ".join(job["remarks"])] if job["remarks"] else []


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.bucket", description=__doc__)
    options = parse_options(parser, list(JOBS))
    results = json.loads(options.results.read_text()) if options.results else run(options)
    report.publish_jobs("bucket", results, options.output, options.update_docs, remarks_of)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
