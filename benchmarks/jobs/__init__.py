"""Every module or package here lists its jobs in JOBS."""

import importlib
import pkgutil

from benchmarks.harness.job import Job

# These lead the report.
FIRST = ("photos", "recipe", "cifar", "training")


def all_jobs() -> list[Job]:
    names = dict.fromkeys([*FIRST, *(module.name for module in pkgutil.iter_modules(__path__))])
    modules = (f"{__name__}.{name}" for name in names)
    return [job for module in modules for job in importlib.import_module(module).JOBS]
