import random
from pathlib import Path
from typing import Any

import streaming
from streaming.base.util import clean_stale_shared_memory

from benchmarks.bucket.rivals import after_downloads, scratch, tensor_of
from benchmarks.harness.data import labelled_files
from benchmarks.harness.steady import Stream


def write(folder: Path, shards: Path) -> None:
    """The JPEGs as they are, shuffled, in shards of Mosaic's default size."""
    files = labelled_files(folder)
    random.Random(0).shuffle(files)
    with streaming.MDSWriter(out=str(shards), columns={"jpeg": "bytes", "label": "int"}) as writer:
        for path, label in files:
            writer.write({"jpeg": Path(path).read_bytes(), "label": label})


class Images(streaming.StreamingDataset):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        sample = super().__getitem__(index)
        return tensor_of(sample["jpeg"]), sample["label"]


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    local = str(scratch() / "shards")
    dataset = Images(remote=f"s3://{data}", local=local, shuffle=True, batch_size=batch_size)
    # Forked workers would share the connection that fetched the index, and mix up its bytes.
    dataset.streams[0]._downloader.clean_up()  # noqa: SLF001
    loader = streaming.StreamingDataLoader(
        dataset, batch_size=batch_size, num_workers=workers, drop_last=True
    )
    return after_downloads(loader, workers, clean_stale_shared_memory)
