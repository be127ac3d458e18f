"""Prints the file that compiles each source, once: its folder's unity file, or else itself.

Usage: translation_units.py BUILD_FOLDER SOURCE...
"""

import json
import re
import sys
from pathlib import Path


def main(build: str, *sources: str) -> None:
    unit_of = {}
    for command in json.loads(Path(build, "compile_commands.json").read_text()):
        unit = Path(command["file"])
        if unit.parent.name == "Unity":
            for source in re.findall(r'#include "(.+)"', unit.read_text()):
                unit_of[source] = str(unit)
    print(*dict.fromkeys(unit_of.get(source, source) for source in sources), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
