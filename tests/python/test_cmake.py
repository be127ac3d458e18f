"""Stoker as a CMake project: the installed package, and a build that lacks a library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stoker

ROOT = Path(__file__).parents[2]
BUILD = os.environ.get("STOKER_BUILD_DIR")

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.skipif(not BUILD, reason="needs STOKER_BUILD_DIR, which scripts/test sets")
def test_a_program_builds_against_the_installed_package(tmp_path):
    run("cmake", "--install", BUILD, "--component", "development", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    build = tmp_path / "build"
    run("cmake", "-S", ROOT / "tests" / "package", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "consumer").strip() == stoker.__version__


def test_missing_libraries_stop_cmake_with_the_line_that_installs_them(tmp_path):
    hide = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("WebP", "hwy")]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, *hide]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "sudo apt-get install libwebp-dev libhwy-dev\n" in result.stderr
    assert "brew install webp highway\n" in result.stderr
    assert "conda install -c conda-forge libwebp-base libhwy\n" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="uses GNU nm")
def test_the_module_exports_only_its_entry_point():
    symbols = run("nm", "--dynamic", "--defined-only", stoker._core.__file__)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["PyInit__core"]
