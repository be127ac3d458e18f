"""A short run of soak.py, which makes and ends loaders of every kind."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="It counts what /proc shows")
def test_loaders_leave_nothing_behind_however_they_end():
    script = Path(__file__).with_name("soak.py")
    # A sample to a shard, so there are more shards than descriptors.
    command = [sys.executable, script, "--rounds=2", "--samples=300", "--descriptors=256"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "20 forks" in result.stdout
