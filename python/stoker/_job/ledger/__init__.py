"""Records a job's steps in a ledger. This is the torch glue; src/stoker/ledger/ does the rest."""

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker._job.ledger.recording import Recorder

recorder: "Recorder | None" = None
"""This process's recorder, once `record` has run."""


def record(folder: str | os.PathLike[str], every: int = 1, steps: int | None = None) -> "Recorder":
    """Starts to record. After `steps` steps the process exits, before it can save a model."""
    global recorder
    from stoker._job.ledger.recording import Recorder

    if recorder is None:
        recorder = Recorder(os.path.abspath(folder), every, steps)
    return recorder


def start() -> None:
    """`stoker run --record` calls this in each process, once torch is imported."""
    try:
        steps = os.environ.get("STOKER_RECORD_STEPS")
        every = int(os.environ.get("STOKER_RECORD_EVERY", "1"))
        record(os.environ["STOKER_RECORD"], every, None if steps is None else int(steps))
    except Exception as error:
        print(f"stoker: this process is not recorded: {error!r}", file=sys.stderr)
