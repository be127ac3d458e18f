"""How a job describes itself to the harness."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness.machine import processor_has


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    # A module with `stream(data: Path, batch_size: int, workers: int | None) -> Stream`.
    script: str
    # Which of the job's prepared paths it reads.
    data: str = "folder"
    # A rival is tuned to its best worker count. Stoker runs with its defaults.
    rival: bool = True
    # A worker count that is not tuned.
    workers: int | None = None
    # It is left out where this module is not installed.
    needs: str = "torch"
    # It is left out where the processor lacks this flag of /proc/cpuinfo.
    needs_flag: str | None = None
    # Its pixels are not Pillow's, as benchmarks.pixels checks.
    other_pixels: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    def available(self) -> bool:
        if self.needs_flag and not processor_has(self.needs_flag):
            return False
        try:
            return importlib.util.find_spec(self.needs) is not None
        except ModuleNotFoundError:
            return False


@dataclass(frozen=True)
class Prepared:
    paths: dict[str, Path]
    # Sentences for the report, and the figures behind them for the JSON file.
    description: str
    figures: dict[str, float]


@dataclass(frozen=True)
class Form:
    """A folder of JPEGs in another format."""

    label: str
    # Takes the folder and the path to make.
    write: Callable[[Path, Path], object]


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    # The folder of the data directory that it starts from; also an option of the command.
    # None for a job that makes up its data.
    source: str | None
    # Makes the data from the source folder, in an empty scratch folder.
    prepare: Callable[[Path, Path], Prepared]
    batch_size: int
    # Every contender's batches are checked against this shape.
    sample_shape: tuple[int, ...]
    # The first is the baseline of the ratios.
    contenders: tuple[Contender, ...]
    # What the report calls one sample.
    unit: str = "image"
    # The samples' dtype. float32 samples must be normalized.
    dtype: str = "float32"
    largest_value: float = 3
    # More paths, each made from the prepared "folder" only if a chosen contender reads it.
    forms: dict[str, Form] = field(default_factory=dict)
