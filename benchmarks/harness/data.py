"""Making a job's files."""

import io
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def total_size(path: Path) -> int:
    return sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file())


def labelled_files(folder: Path) -> list[tuple[str, int]]:
    """Of a folder that copy_jpegs filled, in ImageFolder's order."""
    return [(str(path), int(path.parent.name)) for path in sorted(folder.glob("*/*.jpg"))]


def copy_jpegs(source: Path, folder: Path, count: int) -> tuple[int, int]:
    """Fills class folders with whole copies of the source until they hold `count` files or more.

    A larger source is thinned evenly instead. Returns the numbers of originals and of copies.
    """
    originals = sorted(p for p in source.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not originals:
        sys.exit(f"{source} holds no JPEG files.")
    originals = originals[:: max(1, len(originals) // count)]
    classes = -(-count // len(originals))
    for label in range(classes):
        (folder / f"{label:04}").mkdir(parents=True)
        for number, original in enumerate(originals):
            shutil.copyfile(original, folder / f"{label:04}" / f"{number:06}.jpg")
    return len(originals), classes * len(originals)


def add_sample(tar: tarfile.TarFile, key: str, fields: Mapping[str, bytes]) -> None:
    """In WebDataset's layout."""
    for field, content in fields.items():
        member = tarfile.TarInfo(f"{key}.{field}")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))


def write_pack(folder: Path, pack: Path, *options: str) -> float:
    """Returns the seconds that the command took."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "stoker", "pack", str(folder), str(pack), *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start
