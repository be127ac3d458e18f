"""Checks of the loader's arguments."""

import contextlib
import operator
import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from stoker._core import UsageError

if TYPE_CHECKING:
    from stoker._loader.loader import DataLoader

# A few megabytes of photographs: a disk then spends longer reading than seeking.
_BLOCK_SIZE = 16


def integer(name: str, value: Any) -> int:
    """Any integer of Python, NumPy or torch, but no bool."""
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise UsageError(f"{name} must be an integer, not {value!r:.60}.")


def count(name: str, value: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    number = integer(name, value)
    if number < least:
        raise UsageError(f"{name} must be at least {least}, not {number}.")
    if number > most:
        raise UsageError(f"{name} must be at most {most}, not {number}.")
    return number


def flag(name: str, value: Any) -> bool:
    """None counts as False. A string, which would always be true, is refused."""
    if value not in (None, False, True):
        raise UsageError(f"{name} must be True or False, not {value!r:.60}.")
    return bool(value)


def shuffling(shuffle: Any, block_size: Any) -> tuple[bool | Literal["blocks"], int]:
    if isinstance(shuffle, str) and shuffle == "blocks":
        return "blocks", _BLOCK_SIZE if block_size is None else count("block_size", block_size, 1)
    if shuffle not in (None, False, True):
        raise UsageError(f'shuffle must be True, False or "blocks", not {shuffle!r:.60}.')
    if block_size is not None:
        raise UsageError('block_size applies to shuffle="blocks". Pass that, or leave it out.')
    return bool(shuffle), _BLOCK_SIZE


def check_combination(loader: "DataLoader", iterable: bool) -> None:
    """Refuses what torch's loader refuses, and what has no meaning in Stoker's."""
    dataset, timeout, generator = loader.dataset, loader.timeout, loader.generator
    if isinstance(dataset, (str, bytes)) or not (iterable or hasattr(dataset, "__getitem__")):
        raise UsageError(
            f"{dataset!r:.60} is not a dataset. For a path, use ImageFolder(path) or Shards(path)."
        )
    if not isinstance(timeout, (int, float)) or not timeout >= 0:
        raise UsageError(f"timeout must be 0 or more seconds, not {timeout!r}.")
    if generator is not None and not hasattr(generator, "initial_seed"):
        raise UsageError(
            f"generator must be a torch.Generator, not {generator!r:.60}. Or pass seed."
        )
    for name in ("collate_fn", "worker_init_fn"):
        if getattr(loader, name) is not None and not callable(getattr(loader, name)):
            raise UsageError(f"{name} must be a function, not {getattr(loader, name)!r:.60}.")
    if loader._output != "torch" and (loader.device is not None or loader.pin_memory):
        raise UsageError('device and pin_memory need tensors. Leave out output="numpy".')
    _check_sampling(loader, iterable)


def _check_sampling(loader: "DataLoader", iterable: bool) -> None:
    sampler, batch_sampler = loader._sampler, loader._batch_sampler
    sampled = sampler is not None or batch_sampler is not None
    if iterable and (sampled or loader.shuffle or loader._sharding.distributed):
        raise UsageError(
            "An iterable dataset makes its own order, so shuffle, sampler, batch_sampler, "
            "distributed and rank do not apply. Shuffle and shard in its __iter__."
        )
    for name, value in (("sampler", sampler), ("batch_sampler", batch_sampler)):
        if value is not None and not isinstance(value, Iterable):
            raise UsageError(f"{name} must be iterable, and {value!r:.60} is not.")
    if sampler is not None and loader.shuffle:
        raise UsageError("sampler decides the order. Leave out shuffle.")
    batching = loader.batch_size != 1 or loader.shuffle or loader.drop_last
    if batch_sampler is not None and (batching or sampler is not None):
        raise UsageError(
            "batch_sampler decides the batches. "
            "Leave out batch_size, shuffle, sampler and drop_last."
        )
    if loader.batch_size is None and loader.drop_last:
        raise UsageError("With batch_size=None there are no batches. Leave out drop_last.")
    if sampled and loader._sharding.distributed:
        order = loader._unsharded_order()
        if order.foreign is not None and order.share is None:
            warn(
                f"The loader takes the indices of {type(order.foreign).__qualname__} as this "
                "rank's own, and does not divide them. Give each rank other indices."
            )


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and _is_ours(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "stoker"
