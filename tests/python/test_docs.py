"""The manual's code runs as it is printed, its links resolve, and its reference is whole."""

import dataclasses
import functools
import inspect
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import captioned
import pages
import pytest
from launch import OFFLINE, TIMEOUT
from pages import PAGES, ROOT, read
from pictures import draw_folder, draw_image
from watched import STOKER, RankServer

import stoker

HERE = Path(__file__).parent / "manual"
REFERENCE = ROOT / "docs" / "reference"
# The pages that hold each command's options.
COMMANDS = {
    "": "README",
    "bench": "stats",
    "check": "hosts",
    "diff": "diff",
    "pack": "packs",
    "repro": "repro",
    "run": "run",
    "verify": "bad-files",
}
# The JSON that a page's commands write, and the pages that hold its fields.
REPORTS = {
    "bad-files/report.json": ["bad-files"],
    "diff/diff.json": ["diff"],
    "hosts/check.json": ["hosts"],
    "packs/packs/train/manifest.json": ["../formats/pack"],
    "repeat/certificate.json": ["repro"],
    "repro/repro.json": ["repro", "diff"],
    "run/report.json": ["run"],
    "stats/bench.json": ["stats"],
    "stats/profile.json": ["stats", "run"],
}
KEYED_BY_DATA = {"formats", "gloo", "nccl", "setup"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def names_on(*stems):
    return set().union(*(pages.names(read(REFERENCE / f"{stem}.md")) for stem in stems))


def whole_reference():
    return names_on(*(page.stem for page in REFERENCE.glob("*.md")))


@functools.cache
def help_of(command):
    return subprocess.check_output([STOKER, *command.split(), "--help"], text=True, timeout=TIMEOUT)


def flags_of(command):
    listed = re.findall(r"^ +(-[\w,-]+(?:, +--[\w-]+)*)", help_of(command), re.MULTILINE)
    return {flag for line in listed for flag in re.split(r", *", line) if flag}


def tracked_files():
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True)
    if listing.returncode != 0:
        pytest.skip("this is no git checkout")
    return [Path(name) for name in listing.stdout.split("\0")[:-1] if (ROOT / name).is_file()]


def broken_links(page, text):
    for link in pages.links(text):
        path, _, anchor = link.partition("#")
        if "://" in link:
            continue
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in pages.anchors(read(target))):
            yield link


@each_page
def test_links_and_anchors_resolve(page):
    assert list(broken_links(page, read(page))) == []


def test_a_broken_link_is_noticed():
    text = "[a](docs/limits.md#sizes), [b](docs/limits.md#size), [c](doc/limits.md), [d](#none)"
    broken = ["docs/limits.md#size", "doc/limits.md", "#none"]
    assert list(broken_links(PAGES[0], text)) == broken


def test_every_page_can_be_reached_from_the_readme():
    reached = [PAGES[0]]
    for page in reached:
        targets = {(page.parent / link.split("#")[0]).resolve() for link in pages.links(read(page))}
        reached += targets.intersection(PAGES).difference(reached)
    assert set(PAGES) - set(reached) == set()


def test_the_code_map_names_every_folder():
    """The product's at any depth, the tests' kinds, and all at the top."""
    depths = {"src": 9, "python": 9, "tests": 2}
    folders = {
        folder
        for path in tracked_files()
        for folder in path.parents[:-1]
        if len(folder.parts) <= depths.get(path.parts[0], 1)
    }
    named = set(re.findall(r"([\w.]+)/", " ".join(pages.spans(read(ROOT / "docs" / "code.md")))))
    assert sorted(str(folder) for folder in folders if folder.name not in named) == []


def unknown_flags(text):
    """In the commands of all blocks, run or not, and of the prose."""
    code = [block.code for block in pages.blocks(text) if block.language in ("sh", "console")]
    lines = "\n".join(code + pages.spans(text)).replace("\\\n", "")
    for command, rest in re.findall(r"(?<![\w/.-])stoker (?!import)([a-z]+)(.*)", lines):
        if command not in COMMANDS:
            yield command
            continue
        own = re.split(r" --(?: |$)| #", rest)[0]
        yield from set(re.findall(r" (--?[A-Za-z][\w-]*)", own)) - flags_of(command)


@each_page
def test_commands_use_only_flags_that_exist(page):
    assert list(unknown_flags(read(page))) == []


def test_an_unknown_flag_is_noticed():
    text = "`stoker lint`\n<!-- not run: no -->\n```sh\nsrun -N 2 stoker run --fast -- x --y\n```\n"
    assert sorted(unknown_flags(text)) == ["--fast", "lint"]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_every_flag(command):
    assert "--help" in flags_of(command)
    assert flags_of(command) - names_on(COMMANDS[command]) <= {"-h", "--help"}


def test_the_reference_has_every_command():
    listed = re.findall(r"^ {2}([a-z]+) ", help_of("").split("Example")[0], re.MULTILINE)
    assert {"", *listed} == set(COMMANDS)
    index = pages.spans(read(REFERENCE / "README.md"))
    assert [command for command in listed if f"stoker {command}" not in index] == []


def names_within(value):
    """A class's or function's arguments, and a class's fields, methods and properties."""
    if inspect.isclass(value):
        own = [kind for kind in value.__mro__ if kind.__module__.startswith("stoker")]
        yield from (name for kind in own for name in vars(kind))
        if any("__init__" in vars(kind) for kind in own):
            yield from inspect.signature(value).parameters
    elif inspect.isfunction(value):
        yield from inspect.signature(value).parameters


def test_the_reference_has_every_public_python_name():
    public = set()
    for module in (stoker, stoker.transforms):
        for name in module.__all__:
            public |= {name, *names_within(getattr(module, name))}
    public = {name for name in public if not name.startswith("_")}
    # Importing these would take seconds.
    for name in ("accelerate", "ddp", "lightning"):
        source = read(Path(stoker.__file__).with_name(f"{name}.py"))
        public |= {name, *re.findall(r'"(\w+)"', re.search(r"__all__ = \[.*?\]", source, re.S)[0])}
    assert {"with_info", "cache_size", "fixed_order_hook", "pause_seconds"} < public
    assert public - whole_reference() == set()


def test_the_reference_has_every_environment_variable():
    sources = [
        path
        for folder in ("src", "cli", "python")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cc", ".h", ".py")
    ]
    used = {name for path in sources for name in re.findall(r'"(\w*STOKER_\w+)', read(path))}
    assert "STOKER_SEED" in used
    assert used == {name for name in names_on("README") if "STOKER_" in name}


def write_tar(path, fields):
    with tarfile.open(path, "w") as tar:
        for key in range(3):
            for field, content in fields.items():
                member = tarfile.TarInfo(f"{path.stem}-{key}.{field}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


def make_readers_folder(root):
    """The data and the script that the manual takes as the reader's own."""
    draw_folder(root / "data" / "train", 12)
    draw_folder(root / "data" / "val", 2, classes=2)
    for name in ("data/digits/2/a.jpg", "data/digits/10/a.jpg", "photos/a.jpg", "photos/b.jpg"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        draw_image(40, 30, 0).save(root / name)
    jpeg = (root / "photos" / "a.jpg").read_bytes()
    (root / "tars").mkdir()
    for number in range(4):
        write_tar(root / "tars" / f"train-{number:03}.tar", {"jpg": jpeg, "cls": b"1"})
    for name in ("a.tar", "b.tar"):
        write_tar(root / name, {"left.jpg": jpeg, "right.jpg": jpeg, "json": b'{"label": 2}'})
    (root / "captioned").mkdir()
    fields = {"jpg": jpeg, "txt": b"a dog", "json": b'{"caption": "a dog"}'}
    write_tar(root / "captioned" / "00000.tar", fields)
    (root / "hub" / "data").mkdir(parents=True)
    captioned.hub_dataset(captioned.samples(3)).remove_columns("mask").to_parquet(
        root / "hub" / "data" / "train-00000.parquet"
    )
    shutil.copy(HERE / "train.py", root)
    (root / "examples").symlink_to(ROOT / "examples")


def make_programs(folder, server):
    """`python` and `torchrun` fork their processes from a server that has imported torch."""
    folder.mkdir()
    (folder / "stoker").symlink_to(STOKER)
    launch = shlex.join(map(str, server.command("SIZE", "script")))
    scripts = {
        "python": f'exec {launch.replace(" SIZE ", " 1 ")} "$@"',
        "torchrun": '[ "$1" = --nproc-per-node ] || exit 2\nsize=$2\nshift 2\n'
        f'exec {launch.replace(" SIZE ", " $size ")} "$@"',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)


def fields_in(value):
    if isinstance(value, list):
        for item in value:
            yield from fields_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            if key not in KEYED_BY_DATA or isinstance(item, list):
                yield from fields_in(item)


@pytest.fixture
def follow(tmp_path):
    """Runs blocks as a page's, in a folder of that page's name. Gives what went wrong, or ""."""
    server = RankServer(tmp_path)
    make_readers_folder(tmp_path / "own")
    make_programs(tmp_path / "bin", server)
    variables = os.environ | OFFLINE | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    variables |= {"JOB_MARK": str(tmp_path / "mark"), "NO_ALBUMENTATIONS_UPDATE": "1"}
    variables |= {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "GRACE": "1"}

    def follow(page, blocks):
        folder = shutil.copytree(tmp_path / "own", tmp_path / page.stem, symlinks=True)
        listed = json.dumps([dataclasses.asdict(block) for block in blocks])
        command = [tmp_path / "bin" / "python", HERE / "reader.py", page, listed]
        result = subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, text=True, timeout=TIMEOUT
        )
        return f"{page}:\n{result.stderr[-3000:]}" if result.returncode != 0 else ""

    yield follow
    server.close()


def test_the_code_runs_as_printed_and_its_json_is_in_the_reference(follow, tmp_path):
    """One test, so that one process imports torch for all pages however tests are shared out."""
    failures = []
    for page in PAGES:
        blocks = pages.blocks(read(page))
        assert 2 * len(blocks) == read(page).count("```"), f"{page} has an indented or open fence"
        code = [one for one in blocks if one.language not in pages.OUTPUT and not one.excuse]
        if code and (failure := follow(page, code)):
            failures.append(failure)
    assert not failures, "\n".join(failures)

    missing = {
        name: set(fields_in(json.loads(read(tmp_path / name)))) - names_on(*stems)
        for name, stems in REPORTS.items()
    }
    assert {name: fields for name, fields in missing.items() if fields} == {}

    wrong = pages.blocks("```console\n$ stoker --version\nstoker ... beta\n```")
    assert "wrong.md:2 printed" in follow(Path("wrong.md"), wrong)
