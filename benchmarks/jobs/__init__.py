"""Every module or package here lists its jobs in JOBS."""

import importlib
import pkgutil

from benchmarks.harness.job import Job


def all_jobs() -> list[Job]:
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [job for module in modules for job in importlib.import_module(module).JOBS]
