import os
from pathlib import Path

import torch
import webdataset

from benchmarks.bucket.rivals import tensor_of
from benchmarks.harness.steady import Stream
from benchmarks.storage.jobs import FILES, TAR_SAMPLES


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    # It streams such URLs through curl, which starts far sooner than `aws s3 cp` would.
    folder = f"{os.environ['AWS_ENDPOINT_URL']}/{data}"
    tars = [f"{folder}/{number:04}.tar" for number in range(FILES // TAR_SAMPLES)]
    # Endless. The buffer is full at once: while one fills, it gives only half of what it reads.
    dataset = (
        webdataset.WebDataset(tars, resampled=True, shardshuffle=False)
        .shuffle(100)
        .to_tuple("jpg", "cls")
        .map_tuple(tensor_of, int)
    )
    loader = torch.utils.data.DataLoader(dataset, batch_size, num_workers=workers)
    return Stream(iter(loader), burst=workers, warm_up_bursts=1)
