import multiprocessing
import os
import random
import signal
from pathlib import Path
from typing import Any

import litdata
from litdata.streaming import downloader

from benchmarks.bucket.rivals import after_downloads, scratch, tensor_of
from benchmarks.harness.data import labelled_files
from benchmarks.harness.steady import Stream


def allow_http() -> None:
    """LitData's fast client refuses an endpoint without TLS, and has no setting for it."""
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # noqa: SLF001


def item_of(file: tuple[str, int]) -> tuple[bytes, int]:
    return Path(file[0]).read_bytes(), file[1]


def write(folder: Path, chunks: Path) -> None:
    """The JPEGs as they are, shuffled, in chunks of the size that LitData advises."""
    files = labelled_files(folder)
    random.Random(0).shuffle(files)
    for name in ("DATA_OPTIMIZER_CACHE_FOLDER", "DATA_OPTIMIZER_DATA_CACHE_FOLDER"):
        os.environ[name] = str(chunks.with_name(name))
    options = {"num_workers": 1, "start_method": "fork", "verbose": False}
    litdata.optimize(item_of, files, output_dir=str(chunks), chunk_bytes="64MB", **options)


def sample_of(item: tuple[bytes, int]) -> tuple[Any, int]:
    return tensor_of(item[0]), item[1]


def remove_shared_memory() -> None:
    """The harness kills the workers, which would leave their batches in /dev/shm."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
        for path in Path("/dev/shm").glob(f"ldshm_{worker.pid}_*"):
            path.unlink(missing_ok=True)


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    allow_http()
    dataset = litdata.StreamingDataset(
        f"s3://{data}", str(scratch() / "chunks"), shuffle=True, drop_last=True, transform=sample_of
    )
    loader = litdata.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers)
    return after_downloads(loader, workers, remove_shared_memory)
