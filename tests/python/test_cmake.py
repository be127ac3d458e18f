"""Stoker as a CMake project: the installed package, the sdist, a build that lacks a library."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import stoker

ROOT = Path(__file__).parents[2]
BUILD = os.environ.get("STOKER_BUILD_DIR")

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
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


@pytest.mark.skipif(not BUILD, reason="needs STOKER_BUILD_DIR, which scripts/test sets")
def test_only_a_trainers_headers_are_installed(tmp_path):
    run("cmake", "--install", BUILD, "--component", "development", "--prefix", tmp_path)
    top = tmp_path / "include" / "stoker"
    installed = {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}

    example = (ROOT / "examples" / "cpp" / "nearest_colour.cc").read_text("utf-8")
    documented = {"loader/pass.h", "loader/advice.h", "loader/pipeline/bad_file_log.h"}
    assert documented | set(re.findall(r'#include "stoker/(.+)"', example)) <= installed

    steps = {
        f"transform/{path.name}"
        for path in (ROOT / "src" / "stoker" / "transform").glob("*.h")
        if re.search(r"final : public \w*Transform\b", path.read_text("utf-8"))
    }
    assert steps
    assert steps <= installed

    private = ("watch/", "check/", "profile/", "ledger/", "repro/", "inspect/", "net/")
    private += ("image/jpeg/", "image/tiles/", "dataset/pack/", "loader/workers/")
    assert [header for header in installed if header.startswith(private)] == []


def test_the_sdist_holds_all_that_a_wheel_is_made_from(tmp_path):
    make = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", make, tmp_path, cwd=ROOT)
    with tarfile.open(tmp_path / f"stoker-{stoker.__version__}.tar.gz") as sdist:
        held = {ROOT.joinpath(*Path(name).parts[1:]) for name in sdist.getnames()}
    needed = {ROOT / name for name in ("CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml")}
    for folder in ("cli", "cmake", "python", "src"):
        kinds = (".cc", ".cmake", ".h", ".py", ".pyi", ".txt", ".typed")
        needed |= {path for path in (ROOT / folder).rglob("*") if path.suffix in kinds}
    assert needed - held == set()
    assert not any(path.is_relative_to(ROOT / name) for path in held for name in (".venv", "build"))


def test_what_the_thread_sanitizer_leaves_out_starts_no_thread():
    """scripts/test builds for it with STOKER_TOOLS=OFF."""
    starts = re.compile(r"ThreadGroup|std::(j?thread|async)\b|pthread_create|os/(jobs|parallel)")
    files = [
        path
        for top in ("src/stoker", "tests/cpp")
        for folder in ("watch", "check", "profile", "ledger", "repro")
        for path in (ROOT / top / folder).rglob("*.cc")
    ]
    assert files
    assert [path for path in files if starts.search(path.read_text("utf-8"))] == []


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
