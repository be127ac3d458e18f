import warnings
from pathlib import Path

import torch
import webdataset

from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.torch_pillow import TRANSFORM


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    tars = sorted(map(str, data.glob("*.tar")))
    # Endless. It decodes only the two fields that are used.
    dataset = (
        webdataset.WebDataset(tars, resampled=True, shardshuffle=False)
        .shuffle(100)
        .decode("pil", only=["jpg", "txt"])
        .to_tuple("jpg", "txt")
        .map_tuple(TRANSFORM, None)
    )
    loader = torch.utils.data.DataLoader(dataset, batch_size, num_workers=workers)
    return Stream(iter(loader), burst=max(1, workers), warm_up_bursts=1)
