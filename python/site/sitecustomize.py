"""`stoker run` puts this folder on PYTHONPATH, so every Python of the job starts here, of whatever
version. It leaves sys.path as it would have been and runs the sitecustomize that it hides.
"""

import os
import sys


def _start():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    try:
        if sys.version_info >= (3, 8) and "_stoker_agent" not in sys.modules:
            import _stoker_agent

            _stoker_agent.start()
    except Exception:
        pass
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if (getattr(error, "name", None) or str(error).split()[-1]) != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()
