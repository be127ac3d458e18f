"""Runs a job's contenders in interleaved rounds and takes the medians."""

import os
import statistics
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.harness.data import total_size
from benchmarks.harness.job import Contender, Job, Prepared
from benchmarks.harness.machine import usable_cores
from benchmarks.harness.trial import Request, Trial, in_new_process, run_trial


@dataclass
class Runner:
    job: Job
    data: Prepared
    seconds: float

    def trial(self, contender: Contender, workers: int | None, inspect: bool) -> Trial:
        shape = (self.job.batch_size, *self.job.sample_shape)
        data = self.data.paths[contender.data]
        request = Request(
            contender,
            data,
            shape,
            workers,
            self.seconds,
            inspect,
            self.job.dtype,
            self.job.largest_value,
        )
        trial = run_trial(request)
        setting = f"{workers} workers" if workers else ""
        print(
            f"  {contender.name:20}{setting:12}{trial.images_per_second:9,.0f} {self.job.unit}s/s"
        )
        return trial

    def tune(self, contender: Contender, inspect: bool) -> list[Trial]:
        """Starts at a worker a core and adds half as many again for as long as that helps."""
        if not contender.rival or contender.workers is not None:
            return [self.trial(contender, contender.workers, inspect)]
        cores = usable_cores()
        trials: list[Trial] = []
        for workers in range(cores, 3 * cores + 1, (cores + 1) // 2):
            trials.append(self.trial(contender, workers, inspect))
            if trials[-1] is not fastest(trials):
                break
        return trials

    def run(self, contenders: list[Contender], rounds: int) -> list[dict[str, Any]]:
        print(f"Round 1 of {rounds}, which also finds the best worker counts")
        tuning = [self.tune(contender, inspect=rounds == 1) for contender in contenders]
        trials = [[fastest(tried)] for tried in tuning]
        for number in range(2, rounds + 1):
            print(f"Round {number} of {rounds}")
            for contender, done in zip(contenders, trials, strict=True):
                done.append(self.trial(contender, done[0].workers, inspect=number == rounds))
        return [summarize(*row) for row in zip(contenders, tuning, trials, strict=True)]


def fastest(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.images_per_second)


def summarize(contender: Contender, tuning: list[Trial], trials: list[Trial]) -> dict[str, Any]:
    rates = [trial.images_per_second for trial in trials]
    note = trials[0].note
    return {
        "name": contender.name,
        "label": f"{contender.label} ({note})" if note else contender.label,
        "rival": contender.rival,
        "other_pixels": contender.other_pixels,
        "workers": trials[0].workers,
        "images_per_second": statistics.median(rates),
        "cpu_ms_per_image": statistics.median(trial.cpu_ms_per_image for trial in trials),
        "peak_bytes": trials[-1].peak_bytes,
        "rounds": rates,
        "tuning": [[trial.workers, trial.images_per_second] for trial in tuning],
    }


def prepare(job: Job, source: Path, scratch: Path, contenders: list[Contender]) -> Prepared:
    data = job.prepare(source, scratch)
    sizes = []
    for name, form in job.forms.items():
        if any(contender.data == name for contender in contenders):
            folder, path = data.paths["folder"], data.paths.setdefault(name, scratch / name)
            in_new_process(form.write, folder, path)
            data.figures[name] = total_size(path)
            sizes.append(f"{form.label} {data.figures[name] / total_size(folder):.2f}×")
    if sizes:
        data = replace(data, description=f"{data.description} Relative sizes: {', '.join(sizes)}.")
    print(data.description)
    # Writing the new files back would otherwise slow the first contenders.
    os.sync()
    return data


def run_job(
    job: Job, source: Path, contenders: list[Contender], rounds: int, seconds: float
) -> dict[str, Any]:
    print(f"\n{job.title}")
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        data = prepare(job, source, Path(scratch), contenders)
        results = Runner(job, data, seconds).run(contenders, rounds)
    return job_result(job, data, results)


def job_result(job: Job, data: Prepared, results: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "name": job.name,
        "title": job.title,
        "unit": job.unit,
        "description": data.description,
        "data": data.figures,
        "contenders": results,
    }
