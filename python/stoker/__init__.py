"""A fast, repeatable data loader for PyTorch, with Pillow's exact pixels."""

import importlib
from types import ModuleType

from stoker import transforms
from stoker._base.botocore import use_this_botocore as _use_this_botocore
from stoker._base.pillow import use_this_pillow as _use_this_pillow
from stoker._base.worker_info import get_worker_info
from stoker._core import DataError, UsageError
from stoker._core import version as __version__
from stoker._data.datasets import ImageArray, ImageFolder, ImageList
from stoker._data.pack import PackReport, pack
from stoker._data.shards import Records, Shards
from stoker._frameworks.hooks import adapt_frameworks as _adapt_frameworks
from stoker._job.deterministic import deterministic, rng_state, set_rng_state
from stoker._job.feed import feed
from stoker._loader.info import BatchInfo
from stoker._loader.loader import DataLoader
from stoker._loader.stats import LoaderStats
from stoker._order.ranks import Ranks

__all__ = [
    "BatchInfo",
    "DataError",
    "DataLoader",
    "ImageArray",
    "ImageFolder",
    "ImageList",
    "LoaderStats",
    "PackReport",
    "Ranks",
    "Records",
    "Shards",
    "UsageError",
    "__version__",
    "deterministic",
    "feed",
    "get_worker_info",
    "pack",
    "rng_state",
    "set_rng_state",
    "transforms",
]

# Pickles name a class by its module, so they hold the public name.
for _class in (
    BatchInfo,
    DataLoader,
    ImageArray,
    ImageFolder,
    ImageList,
    LoaderStats,
    Ranks,
    Records,
    Shards,
):
    _class.__module__ = __name__

_use_this_pillow()
_use_this_botocore()
_adapt_frameworks()


def __getattr__(name: str) -> ModuleType:
    """These import torch or a framework, so they wait until they are used."""
    if name in ("accelerate", "ddp", "lightning"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
