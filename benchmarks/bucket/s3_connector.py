"""Amazon's S3 Connector for PyTorch, on plain files."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from s3torchconnector import S3ClientConfig, S3MapDataset

from benchmarks.bucket.rivals import label_of, tensor_of
from benchmarks.harness.steady import Stream
from benchmarks.harness.torch_stream import torch_stream


class Prefetching(torch.utils.data.Dataset):
    """Makes all of a batch's requests at once. By itself it would wait for each in turn."""

    def __init__(self, objects: S3MapDataset) -> None:
        self.objects, self.count = objects, len(objects)
        self.threads: ThreadPoolExecutor | None = None

    def __len__(self) -> int:
        return self.count

    def __getitems__(self, indices: list[int]) -> list[tuple[Any, int]]:
        # A reader's prefetch() sends nothing until it is read from.
        self.threads = self.threads or ThreadPoolExecutor(len(indices))
        readers = [self.objects[index] for index in indices]
        jpegs = zip(readers, self.threads.map(lambda reader: reader.read(), readers), strict=True)
        return [(tensor_of(jpeg), label_of(reader.key)) for reader, jpeg in jpegs]


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    objects = S3MapDataset.from_prefix(
        f"s3://{data}/",
        region=os.environ["AWS_REGION"],
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        s3client_config=S3ClientConfig(force_path_style=True),
    )
    return torch_stream(Prefetching(objects), batch_size, workers)
