"""Which batch, if any, the calling thread is making with deferring on."""

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker._defer.batch import Batchwork


class _Current(threading.local):
    work: "Batchwork | None" = None


current = _Current()
