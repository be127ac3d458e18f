"""The rules on what may include what."""

import re
from pathlib import Path

import pytest

CORE = Path(__file__).parents[2] / "src" / "stoker"

PIPELINE = ["base", "image", "transform", "storage", "dataset", "loader"]
MAY_INCLUDE = {folder: {*PIPELINE[: place + 1]} for place, folder in enumerate(PIPELINE)} | {
    "watch": {"base", "watch"},
    "ledger": {"base", "ledger"},
    "repro": {*PIPELINE, "watch", "ledger", "repro"},
}
NOT_IN_THE_CORE = {"Python.h", "nanobind", "pybind11", "torch", "ATen", "c10"}


def forbidden_includes(folder, text):
    for bracket, header in re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', text, re.MULTILINE):
        top, *rest = header.split("/")
        if top == "stoker":
            allowed = rest[0] in MAY_INCLUDE[folder] and ".." not in rest
        else:
            allowed = top not in NOT_IN_THE_CORE and (bracket == "<" or top == "hwy")
        if not allowed:
            yield header


def test_a_folder_includes_only_from_those_above_it():
    files = [path for path in CORE.rglob("*") if path.suffix in (".h", ".cc")]
    assert files
    faults = [
        f"{path.relative_to(CORE)} includes {header}"
        for path in files
        for header in forbidden_includes(path.relative_to(CORE).parts[0], path.read_text("utf-8"))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("image", '#include "stoker/loader/order.h"'),
        ("watch", "#include <stoker/image/image.h>"),
        ("base", '#include "../image/image.h"'),
        ("loader", "#include <nanobind/nanobind.h>"),
    ],
)
def test_a_fault_is_noticed(folder, line):
    assert list(forbidden_includes(folder, line))
