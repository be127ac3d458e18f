"""Three throw-away hosts, h1, h2 and h3: network namespaces with no route out."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[3] / "shared" / "tools" / "three_hosts.sh"
MPIRUN = "mpirun --mca plm_rsh_agent $RSH --mca plm_rsh_no_tree_spawn 1"


def executable():
    """The command itself, which starts faster than its Python entry point."""
    from stoker import _core

    return str(Path(_core.__file__).parent / "bin" / "stoker")


@cache
def _what_is_missing():
    if not SCRIPT.exists():
        return "../shared/tools/three_hosts.sh is missing"
    for tool in ("ip", "nft", "unshare", "mpirun"):
        if not shutil.which(tool):
            return f"{tool} is missing"
    if subprocess.run([SCRIPT, "firewall", "true"], capture_output=True, timeout=120).returncode:
        return "network namespaces need root"
    return None


def in_lab(fault, script, folder):
    """Runs a shell script on h1, in `folder`. `$RSH h2 COMMAND` stands in for ssh."""
    if missing := _what_is_missing():
        pytest.skip(missing)
    return subprocess.run(
        [SCRIPT, fault, "bash", "-c", script],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
