"""The `stoker` command, which is an executable inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from stoker import _core
from stoker._base import pillow as _pillow


def main() -> NoReturn:
    # Beside the module: an editable install keeps the Python files elsewhere.
    executable = Path(_core.__file__).parent / "bin" / "stoker"
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Only for these, since the others pass their environment on to a job.
    if sys.argv[1:2] in (["pack"], ["verify"], ["bench"]):
        for name in ("STOKER_PILLOW_PYTHON", "STOKER_BOTOCORE_PYTHON"):
            os.environ[name] = os.environ.get(name) or _pillow.interpreter()
    os.execv(executable, ["stoker", *sys.argv[1:]])


if __name__ == "__main__":
    main()
