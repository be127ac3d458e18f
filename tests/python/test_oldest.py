"""The oldest versions that the project names are the ones that scripts/oldest tries."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NAMES = {"torch": "torch", "torchvision": "torchvision", "pillow": "Pillow", "numpy": "NumPy"}


@pytest.mark.parametrize("package", NAMES)
def test_the_manual_and_every_extra_for_users_name_one_floor(package):
    settings = (ROOT / "pyproject.toml").read_text()
    lists = re.findall(r"^(?:dependencies|accelerate|lightning|demo) = .*", settings, re.MULTILINE)
    (floor,) = set(re.findall(rf'"{package}>=([\d.]+)"', " ".join(lists)))
    assert f"| {NAMES[package]} | {floor} |" in (ROOT / "docs/install.md").read_text()
