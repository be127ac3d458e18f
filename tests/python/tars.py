"""Writes WebDataset tars as other programs do, and runs the command."""

import io
import subprocess
import tarfile
from pathlib import Path

from pictures import draw_image

from stoker import _core

# Without the Python wrapper, whose start costs more than most of these runs.
COMMAND = Path(_core.__file__).parent / "bin" / "stoker"


def picture(seed, kind="JPEG", size=(24, 20), **options):
    file = io.BytesIO()
    draw_image(*size, seed).save(file, kind, **options)
    return file.getvalue()


def write_tar(path, members, mode="w", **options):
    """`members` are pairs of a name and its bytes, or a dict of them."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def numbered(numbers):
    """An image and a class for each number."""
    return {
        f"{n}.{field}": content
        for n in numbers
        for field, content in (("jpg", picture(n)), ("cls", b"%d" % n))
    }


def tars_of(dataset, folder, samples_in_each, ending="tar", mode="w"):
    """An ImageFolder's files under their own names, with their labels."""
    for first in range(0, len(dataset), samples_in_each):
        members = {}
        for path, label in dataset.samples[first : first + samples_in_each]:
            name = Path(path).relative_to(dataset.root)
            members[str(name)] = Path(path).read_bytes()
            members[str(name.with_suffix(".cls"))] = b"%d" % label
        write_tar(folder / f"{first // samples_in_each:03}.{ending}", members, mode)
    return folder


def stoker_pack(*arguments, status=0, **options):
    command = [COMMAND, "pack", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert result.returncode == status, result.stderr
    return result


def content_of(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
