"""Prints the requirements of one extra of pyproject.toml, or those of the build.

pip installs an extra only along with the project, but the scripts fetch torch while it compiles.
"""

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def requirements(group: str) -> list[str]:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    if group == "build":
        return [*settings["build-system"]["requires"], *settings["project"]["dependencies"]]
    return list(settings["project"]["optional-dependencies"][group])


if __name__ == "__main__":
    print("\n".join(requirements(sys.argv[1])))
