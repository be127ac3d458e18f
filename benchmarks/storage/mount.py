"""A folder, mirrored as slow storage by a tool that the user names."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Link:
    latency_ms: float
    megabytes_per_second: float


@contextmanager
def mounted(tool: Path, folder: Path, point: Path, link: Link) -> Iterator[dict[str, int]]:
    """Gives a dict that holds the storage's counts of requests and bytes afterwards."""
    settings = {
        "SLOWFS_LATENCY_MS": str(link.latency_ms),
        "SLOWFS_MBPS": str(link.megabytes_per_second),
    }
    # The mount lasts as long as its command, which is until this process says so or ends.
    command = [tool, folder, point, "sh", "-c", "echo mounted; read -r _ || true"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    counts: dict[str, int] = {}
    with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as server:
        if server.stdout.readline() != "mounted\n" or not os.path.ismount(point):
            sys.exit(f"{tool} did not mount {point}. It may need root and FUSE.")
        yield counts
        output, _ = server.communicate("\n")
    counts.update(json.loads(output.splitlines()[-1]))
