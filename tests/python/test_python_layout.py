"""Which of the package's modules may import which. ruff's SLF001 guards their private members."""

import ast
import graphlib
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "python"
# A part may import from those before it. The modules directly in `stoker` are its public faces.
PARTS = ["_base", "transforms", "_data", "_random", "_order", "_defer", "_execute", "_loader"]
MAY_IMPORT = {part: {"_core", *PARTS[: place + 1]} for place, part in enumerate(PARTS)} | {
    part: {"_core", *PARTS, part} for part in ("_frameworks", "_job")
}


def name_of(path):
    return ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in (SOURCES / "stoker").rglob("*.py")}


def imported(text):
    """Stoker's modules that the text imports anywhere: for types, or inside a function too."""
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            parts = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in (*MODULES, "stoker._core") else node.module for name in parts}
    return {name for name in names if name.partition(".")[0] == "stoker"}


IMPORTS = {name: imported(path.read_text("utf-8")) for name, path in MODULES.items()}


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) > len(MODULES)


def test_a_part_imports_only_from_those_before_it():
    def part_of(name):
        return [*name.split("."), "stoker"][1]

    faults = [
        f"{name} imports {other}"
        for name, others in IMPORTS.items()
        for other in others
        if MODULES[name].parent.name != "stoker" and part_of(other) not in MAY_IMPORT[part_of(name)]
    ]
    assert faults == []


def test_no_module_imports_anothers_private_name():
    faults = [
        f"{name} imports {alias.name} from {node.module}"
        for name, path in MODULES.items()
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module in MODULES
        for alias in node.names
        if alias.name.startswith("_")
        and f"{node.module}.{alias.name}" not in (*MODULES, "stoker._core")
    ]
    assert faults == []


@pytest.mark.parametrize(
    "text",
    [
        "if TYPE_CHECKING:\n    from stoker._loader.loader import DataLoader",
        "def late():\n    from stoker._loader import loader",
        "import stoker._loader.loader",
    ],
)
def test_a_hidden_import_is_noticed(text):
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(IMPORTS | {"stoker._order.order": imported(text)}).prepare()
