"""Compares the two loaders on users' own datasets. The method is in docs/benchmarks/own-code.md."""

import argparse
import json
from typing import Any

from benchmarks.harness import report
from benchmarks.own_code.jobs import JOBS, LOADERS
from benchmarks.run import parse_options, run


def row_of(job: dict[str, Any]) -> list[str]:
    results = {row["name"]: row for row in job["contenders"]}
    rows = [results.get(name) for name in LOADERS]
    first = job["contenders"][0]["images_per_second"]
    rates = [row and row["images_per_second"] for row in rows]
    return [
        job["title"],
        *(f"{rate:,.0f} ({rate / first:.1f}×)" if rate else "-" for rate in rates),
        ", ".join(str(row["workers"]) for row in rows if row),
        ", ".join(f"{row['peak_bytes'] / 1e6:.0f}" for row in rows if row and row["peak_bytes"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.own_code", description=__doc__)
    options = parse_options(parser, JOBS)
    if options.update_docs and options.jobs:
        parser.error("--update-docs replaces the whole table, so it needs all jobs")
    results = json.loads(options.results.read_text()) if options.results else run(JOBS, options)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "own-code.json").write_text(json.dumps(results, indent=2) + "\n")
    header = ["Samples a second", *LOADERS.values(), "Workers", "Peak MB"]
    table = report.table(header, 1, map(row_of, results["jobs"]))
    rounds = f"Medians of {results['rounds']} rounds of at least {results['seconds']:g} s."
    report.publish_table("own code", f"{table}\n\n{rounds}", options.update_docs, versions=True)
    if options.update_docs:
        # Imported late, so that matplotlib is no part of the trials' memory.
        from benchmarks.harness import chart

        chart.draw_ratios(results, report.DOCS / "headline.svg")


if __name__ == "__main__":
    main()
