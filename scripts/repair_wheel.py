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
    "curl": Library("libcurl4-openssl-dev", "curl", "libcurl", ("curl",)),
    "Expat": Library("libexpat1-dev", "expat", "expat", ("expat",)),
    "fmt": Library("libfmt-dev", "fmt", "fmt", ("fmt",)),
    "Highway": Library("libhwy-dev", "highway", "libhwy", ("hwy",)),
    "libjpeg-turbo": Library("libjpeg-dev", "jpeg-turbo", "libjpeg-turbo", ("jpeg",)),
    "libpng": Library("libpng-dev", "libpng", "libpng", ("png16",)),
    "libwebp": Library("libwebp-dev", "webp", "libwebp-base", ("webp", "webpdemux", "sharpyuv")),
    "nlohmann-json": Library("nlohmann-json3-dev", "nlohmann-json", "nlohmann_json"),
    "OpenSSL": Library("libssl-dev", "openssl@3", "openssl", ("crypto", "ssl")),
    "utf8proc": Library("libutf8proc-dev", "utf8proc", "libutf8proc", ("utf8proc",)),
    "xxHash": Library("libxxhash-dev", "xxhash", "xxhash", ("xxhash",)),
}
NOTICE = """\
This wheel holds the libraries named by the folders here, each under its own licence.
Each shared library is a file of its own, which may be replaced by another build of it. The source
of one under the GPL or the LGPL is that of the package and version in its folder's file ORIGIN.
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
    if library.debian and path.exists():
        yield path
        # Debian keeps the texts of common licences apart. The LGPL builds on the GPL.
        text = path.read_text("utf-8")
        for name in sorted(set(re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", text))):
            yield Path("/usr/share/common-licenses", name)
            if name in ("LGPL", "LGPL-3"):
                yield Path("/usr/share/common-licenses/GPL-3")


def from_homebrew(library: Library) -> Iterator[Path]:
    if library.brew and shutil.which("brew"):
        keg = Path(subprocess.check_output(["brew", "--prefix", library.brew], text=True).strip())
        yield from (*keg.glob("LICEN[CS]E*"), *keg.glob("COPYING*"))


def prefixes() -> list[Path]:
    listed = filter(None, map(os.environ.get, ("hwy_ROOT", "CMAKE_PREFIX_PATH", "CONDA_PREFIX")))
    return [Path(one) for several in listed for one in several.split(":")]


def output_of(*command: str) -> str:
    """Empty if the program is missing."""
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def owner_of(bundled: str) -> tuple[str, Library]:
    """The package and version that a library came from, which only another library needs.

    These are libcurl's own dependencies, which differ from system to system.
    """
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", bundled)  # auditwheel adds a hash
    for record in (one for prefix in prefixes() for one in prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text("utf-8"))
        if f"lib/{name}" in package["files"]:
            return f"conda-forge {record.stem}", Library("", "", package["name"])
    if debian := output_of("dpkg-query", "--search", f"*/lib/*/{name}", f"/lib/*/{name}").split(
        ":"
    )[0]:
        source = output_of("dpkg-query", "-W", "-f=${source:Package} ${source:Version}\n", debian)
        return f"Debian {source.splitlines()[0]}", Library(debian, "", debian)
    if cellar := output_of("brew", "--cellar"):
        for path in Path(cellar).glob(f"*/*/lib/{name}"):
            formula, version = path.parts[-4:-2]
            return f"Homebrew {formula} {version}", Library("", formula, formula)
    sys.exit(f"The wheel would hold {bundled} without its licence. Add it to LIBRARIES.")


def licence_files(name: str, library: Library) -> list[Path]:
    """Looks in the order in which CMake does."""
    places = [from_prefix(library, prefix) for prefix in prefixes()]
    for place in (*places, from_debian(library), from_homebrew(library)):
        if files := [path for path in place if path.is_file()]:
            return files
    sys.exit(
        f"The licence of {name} is in no package of apt, Homebrew or conda here. Copy it to "
        f"PREFIX/share/licenses/{library.conda}/, and name that PREFIX in CMAKE_PREFIX_PATH."
    )


def further_libraries(tree: Path) -> dict[Library, str]:
    """Those in the wheel that LIBRARIES lacks, with their origins."""
    known = {stem for library in LIBRARIES.values() for stem in library.stems}
    names = [path.name for path in (*tree.glob("stoker.libs/*"), *tree.glob("stoker/.dylibs/*"))]
    others = [name for name in names if re.split(r"[-.]", name.removeprefix("lib"))[0] not in known]
    return {library: origin for origin, library in map(owner_of, sorted(others))}


def licences(tree: Path) -> Iterator[tuple[str, bytes]]:
    """Each one's path among the licences, and its text."""
    yield "NOTICE", NOTICE.encode()
    further = further_libraries(tree)
    for library, origin in further.items():
        yield f"{library.conda}/ORIGIN", f"{origin}\n".encode()
    for name, library in (LIBRARIES | {library.conda: library for library in further}).items():
        for path in licence_files(name, library):
            yield f"{name}/{path.name}", path.read_bytes()
    nanobind = {path.name: path for path in importlib.metadata.files("nanobind") or ()}
    yield "nanobind/LICENSE", nanobind["LICENSE"].read_binary()
    # nanobind's hash table has its licence in its first comment.
    yield "robin-map/LICENSE", nanobind["robin_map.h"].read_binary().partition(b"*/")[0] + b"*/\n"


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
        (folder,) = tree.glob("*.dist-info/licenses")
        for name, text in licences(tree):
            path = folder / "bundled" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
        Path(destination).mkdir(parents=True, exist_ok=True)
        run("wheel", "pack", "--dest-dir", destination, tree)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
