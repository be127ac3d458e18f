import shlex
import warnings
from pathlib import Path

import torch
import webdataset

from benchmarks.harness.steady import Stream
from benchmarks.jobs.photos.torch_pillow import TRANSFORM


def stream(data: Path, batch_size: int, workers: int) -> Stream:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    # Given plain paths it would ask for 5 kB at a time, and be several times slower.
    paths = (shlex.quote(str(path)) for path in sorted(data.glob("*.tar")))
    tars = [f"pipe:dd if={path} bs=1M status=none" for path in paths]
    # Endless. The buffer is full at once: while one fills, it gives only half of what it reads.
    dataset = (
        webdataset.WebDataset(tars, resampled=True, shardshuffle=False)
        .shuffle(100)
        .decode("pil")
        .to_tuple("jpg", "cls")
        .map_tuple(TRANSFORM, None)
    )
    loader = torch.utils.data.DataLoader(dataset, batch_size, num_workers=workers)
    return Stream(iter(loader), burst=workers, warm_up_bursts=1)
