"""LitData on plain files. It fetches all of a batch at once."""

from pathlib import Path
from typing import Any

import boto3
import litdata
import torch
from litdata.raw.indexer import BaseIndexer, FileMetadata

from benchmarks.bucket.litdata_chunks import allow_http
from benchmarks.bucket.rivals import label_of, scratch, tensor_of
from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream


class Indexer(BaseIndexer):
    """LitData's own needs s3fs, and writes to the bucket. The listing is not timed."""

    def discover_files(self, input_dir: str, *_: Any, **__: Any) -> list[FileMetadata]:
        bucket, _, prefix = input_dir.removeprefix("s3://").partition("/")
        pages = boto3.client("s3").get_paginator("list_objects_v2")
        objects = pages.paginate(Bucket=bucket, Prefix=prefix).search("Contents")
        return [FileMetadata(f"s3://{bucket}/{one['Key']}", one["Size"]) for one in objects]

    build_or_load_index = discover_files


class Labelled(torch.utils.data.Dataset):
    def __init__(self, files: litdata.StreamingRawDataset) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitems__(self, indices: list[int]) -> list[tuple[Any, int]]:
        jpegs = zip(indices, self.files.__getitems__(indices), strict=True)
        return [(tensor_of(jpeg), label_of(self.files.files[n].path)) for n, jpeg in jpegs]


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    allow_http()
    files = litdata.StreamingRawDataset(
        f"s3://{data}", str(scratch()), Indexer(), max_concurrent_downloads=batch_size
    )
    return torch_stream(Labelled(files), batch_size, workers)
