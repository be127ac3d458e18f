"""Puts into a wheel the libraries that it needs, and the licences of all code that is not ours.

Usage: repair_wheel.py WHEEL FOLDER

Each licence is taken from the package that the library came from, so it is that version's own.
"""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Library(NamedTuple):
    debian: str
    brew: str
    conda: str
    # The stems of its shared libraries. Those with none are compiled in from their headers.
    stems: tuple[str, ...] = ()


LIBRARIES = {
    "CLI11": Library("libcli11-dev", "cli11", "cli11"),
    "fmt": Library("libfmt-dev", "fmt", "fmt", ("fmt",)),
    "Highway": Library("libhwy-dev", "highway", "libhwy", ("hwy",)),
    "libjpeg-turbo": Library("libjpeg-dev", "jpeg-turbo", "libjpeg-turbo", ("jpeg",)),
    "libpng": Library("libpng-dev", "libpng", "libpng", ("png16",)),
    "libwebp": Library("libwebp-dev", "webp", "libwebp-base", ("webp", "webpdemux", "sharpyuv")),
    "nlohmann-json": Library("nlohmann-json3-dev", "nlohmann-json", "nlohmann_json"),
    "OpenSSL": Library("libssl-dev", "openssl@3", "openssl", ("crypto",)),
    "utf8proc": Library("libutf8proc-dev", "utf8proc", "libutf8proc", ("utf8proc",)),
    "xxHash": Library("libxxhash-dev", "xxhash", "xxhash", ("xxhash",)),
}
NOTICE = """\
This wheel holds the libraries named by the folders here, each under its own licence.
This software is based in part on the work of the Independent JPEG Group.
"""


def from_prefix(library: Library, prefix: Path) -> Iterator[Path]:
    """In a conda environment, or put in share/licenses by whoever built the library."""
    yield from prefix.glob(f"share/licenses/{library.conda}/*")
    for record in prefix.glob(f"conda-meta/{library.conda}-[0-9]*.json"):
        package = Path(json.loads(record.read_text("utf-8"))["extracted_package_dir"])
        yield from package.glob("info/licenses/*")


def from_debian(library: Library) -> Iterator[Path]:
    path = Path("/usr/share/doc", library.debian, "copyright")
    apache = Path("/usr/share/common-licenses/Apache-2.0")
    if path.exists():
        yield path
        if str(apache) in path.read_text("utf-8"):
            yield apache


def from_homebrew(library: Library) -> Iterator[Path]:
    if shutil.which("brew"):
        keg = Path(subprocess.check_output(["brew", "--prefix", library.brew], text=True).strip())
        yield from (*keg.glob("LICEN[CS]E*"), *keg.glob("COPYING*"))


def licence_files(name: str) -> list[Path]:
    """Looks in the order in which CMake does."""
    library = LIBRARIES[name]
    prefixes = filter(None, map(os.environ.get, ("hwy_ROOT", "CMAKE_PREFIX_PATH", "CONDA_PREFIX")))
    places = [from_prefix(library, Path(one)) for listed in prefixes for one in listed.split(":")]
    for place in (*places, from_debian(library), from_homebrew(library)):
        if files := [path for path in place if path.is_file()]:
            return files
    sys.exit(
        f"The licence of {name} is in no package of apt, Homebrew or conda here. Copy it to "
        f"PREFIX/share/licenses/{library.conda}/, and name that PREFIX in CMAKE_PREFIX_PATH."
    )


def licences() -> Iterator[tuple[str, bytes]]:
    """Each one's path among the licences, and its text."""
    yield "NOTICE", NOTICE.encode()
    for name in LIBRARIES:
        for path in licence_files(name):
            yield f"{name}/{path.name}", path.read_bytes()
    nanobind = {path.name: path for path in importlib.metadata.files("nanobind") or ()}
    yield "nanobind/LICENSE", nanobind["LICENSE"].read_binary()
    # nanobind's hash table has its licence in its first comment.
    yield "robin-map/LICENSE", nanobind["robin_map.h"].read_binary().partition(b"*/")[0] + b"*/\n"


def refuse_unknown_libraries(tree: Path) -> None:
    known = {stem for library in LIBRARIES.values() for stem in library.stems}
    for path in (*tree.glob("stoker.libs/*"), *tree.glob("stoker/.dylibs/*")):
        if re.split(r"[-.]", path.name.removeprefix("lib"))[0] not in known:
            sys.exit(f"The wheel would hold {path.name} without its licence. Add it to LIBRARIES.")


def run(*arguments: str | Path) -> None:
    """Runs a module, and shows its output only if it fails."""
    done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stdout + done.stderr)


def main(wheel: str, destination: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if sys.platform == "darwin":
            run("delocate.cmd.delocate_wheel", "--wheel-dir", scratch, wheel)
        else:
            run("auditwheel", "repair", "--wheel-dir", scratch, wheel)
        (repaired,) = Path(scratch).glob("*.whl")
        run("wheel", "unpack", "--dest", Path(scratch, "unpacked"), repaired)
        (tree,) = Path(scratch, "unpacked").iterdir()
        refuse_unknown_libraries(tree)
        (folder,) = tree.glob("*.dist-info/licenses")
        for name, text in licences():
            path = folder / "bundled" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        Path(destination).mkdir(parents=True, exist_ok=True)
        run("wheel", "pack", "--dest-dir", destination, tree)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
