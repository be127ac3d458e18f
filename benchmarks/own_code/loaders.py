"""One of the recipes in one of the loaders, as the environment chooses."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import stoker
from benchmarks.harness.machine import usable_cores
from benchmarks.harness.steady import Stream
from benchmarks.harness.stoker_stream import stoker_stream
from benchmarks.harness.torch_stream import torch_stream
from benchmarks.own_code import recipes

RECIPE, LOADER = "BENCHMARK_RECIPE", "BENCHMARK_LOADER"


def _images_and_labels(batch: Any) -> tuple[Any, Any]:
    images, labels = batch.values() if isinstance(batch, dict) else batch
    return images[0] if isinstance(images, list) else images, labels


def stream(data: Path, batch_size: int, workers: int | None) -> Stream:
    dataset, loader = getattr(recipes, os.environ[RECIPE])(data), os.environ[LOADER]
    workers = workers or usable_cores()
    if loader == "cached":
        cache = data.parent / "cache"
        os.environ["STOKER_CACHE"] = str(cache)
        if not cache.exists():
            for _ in stoker.DataLoader(dataset, batch_size, num_workers=workers):
                pass
            os.sync()
    if loader == "fed":
        stoker.feed()
    make = torch_stream if loader in ("torch", "fed") else stoker_stream
    made = make(dataset, batch_size, workers)
    return replace(made, batches=map(_images_and_labels, made.batches))
