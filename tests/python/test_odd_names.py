"""A file's name is text wherever it is shown, and a command that holds it can be pasted."""

import json
import os
import pty
import re
import subprocess
import sys
import warnings

import pytest
from tars import COMMAND, picture, write_tar

import stoker
from stoker import transforms as T

# APFS refuses names that are not UTF-8.
STRAY, STRAY_SHOWN = ("\udcff", r"\xff") if sys.platform == "linux" else ("", "")
NAME = f"é \"'$(false)`\\\nFORGED\r\x1b[2J\x9b\u202e\u2066\u2028{STRAY}"
SHOWN = "é \"'$(false)`\\" + r"\x0aFORGED\x0d\x1b[2J\xc2\x9b\xe2\x80\xae\xe2\x81\xa6\xe2\x80\xa8"
SHOWN += STRAY_SHOWN


def check(text):
    assert SHOWN in text
    assert "\nFORGED" not in text
    assert all(line.isprintable() for line in text.split("\n")), ascii(text)


def on_terminal(*arguments, status):
    """All that the command shows, with its progress."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([COMMAND, *arguments], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        try:
            while piece := os.read(ours, 1 << 16):
                shown += piece
        except OSError:  # Linux's way to say that the other end is closed
            pass
    os.close(ours)
    assert process.returncode == status, shown
    return re.sub("\r+\n?", "\n", shown.decode())


def strings_in(value):
    if isinstance(value, (dict, list)):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return [text for part in parts for text in strings_in(part)]
    return [value] if isinstance(value, str) else []


def words_of(command):
    """As a shell takes it."""
    result = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True)
    return os.fsdecode(result.stdout).split("\0")[:-1]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Under it, a folder with every kind of problem and warning, and tars with theirs."""
    root = tmp_path_factory.mktemp("names") / NAME
    images = root / "images"
    for folder in (NAME, f".{NAME}", f"{NAME} is empty"):
        (images / folder).mkdir(parents=True)
    for name in (f"{NAME}.jpg", f"{NAME}/{NAME}.jpg", f"{NAME}/other.{NAME}"):
        (images / name).write_bytes(picture(0))
    (images / NAME / f"{NAME} is bad.jpg").write_bytes(os.fsencode(NAME))
    (images / NAME / f"{NAME} dangles.jpg").symlink_to(NAME)
    (images / NAME / f"{NAME} loops").symlink_to(images)
    os.mkfifo(images / NAME / f"{NAME} is a pipe.jpg")

    sample = {f"{NAME}.jpg": picture(0), f"{NAME}.cls": b"0", f"{NAME} is left out": b""}
    write_tar(root / "bad image.tar", sample | {f"{NAME}.jpg": b"<html>"})
    write_tar(root / "faults" / "label.tar", sample | {f"{NAME}.cls": os.fsencode(NAME)})
    write_tar(root / "faults" / "twice.tar", [*sample.items()] * 2)
    write_tar(root / "faults" / "field.tar", {f"0.{NAME}": b"", "0.cls": b"0"})
    os.truncate(write_tar(root / "faults" / "cut.tar", sample), 1600)
    (root / "faults" / "none.tar").write_bytes(os.fsencode(NAME))
    return root


@pytest.mark.parametrize(
    ("source", "status"), [("images", 1), ("bad image.tar", 1), ("faults", 1), ("missing", 2)]
)
def test_verify_and_pack(root, tmp_path, source, status):
    check(on_terminal("verify", root / source, status=status))
    check(on_terminal("pack", root / source, tmp_path / NAME, status=status))


def test_a_pack_keeps_the_bytes_and_shows_text(root, tmp_path):
    pack = tmp_path / NAME
    check(on_terminal("pack", root / "images", pack, "--keep-bad", status=0))
    check(on_terminal("pack", root / "images", pack, status=2))
    check(on_terminal("verify", pack, status=1))
    assert stoker.Shards(pack).classes == [NAME, f"{NAME} is empty"]
    (pack / "shard-000000.tar").unlink()
    check(on_terminal("verify", pack, status=1))


def test_bench_and_wrong_usage(root):
    check(on_terminal("bench", root / "images", "--seconds=0.1", "--size=8", status=0))
    check(on_terminal("bench", root / "faults" / "none.tar", status=2))
    check(on_terminal("verify", root, f"--threads={NAME}", status=2))
    check(on_terminal("verify", root / "bad image.tar", f"--label-field=json:{NAME}", status=1))


@pytest.mark.parametrize(
    "arguments",
    [("verify", "images"), ("verify", "faults"), ("bench", "images", "--seconds=0.1", "--size=8")],
)
def test_json(root, arguments):
    command, source, *options = arguments
    result = subprocess.run(
        [COMMAND, command, root / source, "--json", *options], capture_output=True, timeout=240
    )
    assert all(line.isprintable() for line in result.stdout.decode().split("\n"))
    texts = strings_in(json.loads(result.stdout))
    check("\n".join(texts))
    assert not any("\ufffd" in text for text in texts)


def messages_of(action):
    """Its warnings, its result and its error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = action()
        except (OSError, ValueError) as error:
            outcome = error
    return "\n".join([*(str(warning.message) for warning in caught), str(outcome)])


def loader_of(dataset, **options):
    return stoker.DataLoader(dataset, 2, output="numpy", **options)


@pytest.fixture(scope="module")
def dataset(root):
    with pytest.warns(UserWarning):
        return stoker.ImageFolder(root / "images", T.CenterCrop(8))


def replaced(dataset):
    loader = loader_of(dataset, on_error="replace")
    list(loader)
    return "\n".join(strings_in(loader.bad_files))


ACTIONS = {
    "listing": lambda root, dataset: stoker.ImageFolder(root / "images"),
    "no folder": lambda root, dataset: stoker.ImageFolder(root / "missing"),
    "classes": lambda root, dataset: stoker.ImageFolder(root / "images", classes=["a"]),
    "cache": lambda root, dataset: stoker.ImageList([], [], cache=root / "bad image.tar"),
    "tars": lambda root, dataset: stoker.Shards(root / "faults"),
    "pattern": lambda root, dataset: stoker.Shards(root / "*.tgz"),
    "sample": lambda root, dataset: stoker.Shards(root / "bad image.tar")[0],
    "no file": lambda root, dataset: stoker.ImageList([root / "missing"], [0])[0],
    "batch": lambda root, dataset: list(loader_of(dataset)),
    "worker": lambda root, dataset: list(loader_of(dataset, num_workers=1, collate_fn=list)),
    "replaced": lambda root, dataset: replaced(dataset),
    "trace": lambda root, dataset: list(loader_of(dataset, trace=root / "missing" / "trace")),
    "pack": lambda root, dataset: stoker.pack(dataset, root / "pack", keep_bad=True),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_the_loaders_errors_and_warnings(root, dataset, name):
    check(messages_of(lambda: ACTIONS[name](root, dataset)))


def test_suggested_commands_can_be_pasted(root, dataset, tmp_path):
    error = messages_of(lambda: list(loader_of(dataset)))
    command = re.search("with `(.*)`, or pass", error)[1]
    assert words_of(command) == ["stoker", "verify", str(root / "images")]

    mixed = tmp_path / NAME
    write_tar(mixed / "0.tar", {"0.jpg": picture(0)})
    (mixed / "a").mkdir()
    (mixed / "a" / "0.jpg").write_bytes(picture(0))
    pattern = re.search("name them: (.*)\\.\n", on_terminal("verify", mixed, status=0))[1]
    assert words_of(pattern) == [str(mixed / "*.tar")]


def test_names_that_show_alike_share_no_entry_of_the_cache(tmp_path):
    members = {"\n.jpg": picture(1), "\\x0a.jpg": picture(2)}
    tar = write_tar(tmp_path / "a.tar", members)
    cached = stoker.Shards(tar, label_field=None, cache=tmp_path / "cache")
    plain = stoker.Shards(tar, label_field=None)
    assert [cached[i][0].tobytes() for i in (0, 1)] == [plain[i][0].tobytes() for i in (0, 1)]
