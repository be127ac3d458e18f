"""The memory of this process and its descendants. Linux only."""

from contextlib import suppress
from pathlib import Path

import psutil

SUPPORTED = Path("/proc/self/smaps_rollup").exists()


def read_sizes(path: str) -> dict[str, int]:
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def shared_bytes() -> int:
    """Of the whole machine: a batch on its way from a worker is mapped by no process."""
    return read_sizes("/proc/meminfo")["Shmem"]


def tree_bytes() -> int:
    """The proportional set size without shared memory, so pages that forks share count once."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(ProcessLookupError, FileNotFoundError):
            sizes = read_sizes(f"/proc/{process.pid}/smaps_rollup")
            total += sizes.get("Pss", 0) - sizes.get("Pss_Shmem", 0)
    return total
