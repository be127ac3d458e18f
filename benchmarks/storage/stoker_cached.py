"""The second epoch and later, of a run that began with an empty cache."""

import os
from dataclasses import replace
from pathlib import Path

from benchmarks.harness.steady import Stream
from benchmarks.storage.stoker_filling import cached_loader, scratch


def stream(data: Path, batch_size: int, workers: None) -> Stream:
    loader = cached_loader(data, batch_size, scratch() / "cache")
    for _ in loader:
        pass
    # The local pack that it is compared with has been written back too.
    os.sync()
    return replace(Stream.of_epochs(loader), warm_up_bursts=0)
