"""botocore, which the core runs in a helper process to get the credentials of a role."""

import os

from stoker import _core
from stoker._base.pillow import interpreter


def use_this_botocore() -> None:
    """Without importing it. The helper looks for it only when a bucket has no plain keys."""
    _core.set_botocore_python(os.fsencode(interpreter()))
