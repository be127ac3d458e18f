"""What the figures were measured on."""

import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = re.compile(
    "stoker|torch|torchvision|pillow|albumentations|opencv-.*|nvidia-dali.*|webdataset"
    "|ffcv|grain|spdl|litdata|mosaicml-streaming|s3torchconnector"
)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def processor() -> str:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def processor_has(flag: str) -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and flag in info.read_text().split()


def versions() -> dict[str, str]:
    names = sorted(package.name.lower() for package in metadata.distributions())
    return {name: metadata.version(name) for name in names if PACKAGES.fullmatch(name)}


def describe() -> dict[str, Any]:
    return {
        "processor": processor(),
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **versions()},
    }
