"""The loader: torch's interface around the core's passes."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from stoker import _core
from stoker._arguments import count, flag, integer, refuse
from stoker._datasets import NativeDataset
from stoker._output import Converter, converter, image_dtype_name
from stoker._sharding import Sharding
from stoker._state import State
from stoker.transforms import native


@dataclass(frozen=True, eq=False)
class BatchInfo:
    """One entry for each row of a batch, in tensors or arrays as the batch is."""

    indices: Any
    """Each row's index in the dataset, as int64."""
    valid: Any
    """False for a row that pads the last batch and so repeats a sample."""


class DataLoader:
    """Batches of `[images, labels]` that depend only on the data, transform, seed and epoch.

    The arguments up to `in_order` are torch's; docs/loader.md describes them all. This is no
    subclass of torch's loader, because frameworks would rebuild it as a stock one.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Any = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Any = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        distributed: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        device: Any = None,
        dtype: Any = None,
        channels_last: bool = False,
        output: Literal["torch", "numpy"] = "torch",
    ) -> None:
        _check_dataset(dataset)
        use_order = "Use batch_size, shuffle and distributed=True."
        refuse("sampler", sampler is not None, use_order)
        refuse("batch_sampler", batch_sampler is not None, use_order)
        refuse("collate_fn", collate_fn is not None, "Call it on each batch in your loop.")
        no_workers = "Leave it out: the loader starts no processes."
        refuse("worker_init_fn", worker_init_fn is not None, no_workers)
        refuse("multiprocessing_context", multiprocessing_context is not None, no_workers)
        move_it = "Leave it out, and move each batch with .to(device)."
        refuse("pin_memory", bool(pin_memory or pin_memory_device), move_it)
        refuse("device", device is not None, move_it)
        if not isinstance(timeout, (int, float)) or not timeout >= 0:
            raise _core.UsageError(f"timeout must be 0 or more seconds, not {timeout!r}.")
        if generator is not None and not hasattr(generator, "initial_seed"):
            raise _core.UsageError(
                f"generator must be a torch.Generator, not {generator!r:.60}. Or pass seed."
            )

        self.dataset = dataset
        self.batch_size = count("batch_size", batch_size, least=1)
        self.shuffle = flag("shuffle", shuffle)
        self.drop_last = flag("drop_last", drop_last)
        self.num_workers = count("num_workers", num_workers)
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self.timeout = timeout
        self.generator = generator
        self.prefetch_factor = (
            2 if prefetch_factor is None else count("prefetch_factor", prefetch_factor, least=1)
        )
        self.threads = None if threads is None else count("threads", threads, least=1, most=4096)
        self._dtype = image_dtype_name(dtype)
        self._channels_last = flag("channels_last", channels_last)
        self._output = output
        converter(output, self._dtype)  # A missing library is reported here, not at first use.

        self._sharding = Sharding.of(distributed, rank, world_size)
        self._seed_argument = None if seed is None else integer("seed", seed) % 2**64
        self._stream = _core.next_stream() if self.shuffle and seed is None else 0
        self._seed: int | None = None  # fixed at first use
        self._position = _core.Position()
        self._pool = _core.BufferPool(self.prefetch_factor)

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a resume."""
        return len(self._schedule())

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self, with_info=False)

    def with_info(self) -> Iterator[tuple[Any, BatchInfo]]:
        """One pass, like `iter(loader)`, that gives `(batch, info)`."""
        return _Batches(self, with_info=True)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. A restored position within that epoch is kept."""
        self._position.set_epoch(count("epoch", epoch, most=2**63 - 1))

    def state_dict(self) -> dict[str, Any]:
        """The position, as a few plain values that are equal on all ranks."""
        return self._state(self._fixed_seed()).to_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position, with its seed."""
        saved = State.from_dict(state_dict)
        self._position.restore(saved.native(), self._state(saved.seed).native())
        self._seed, self._stream = saved.seed, saved.stream

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pool"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._pool = _core.BufferPool(self.prefetch_factor)

    def _state(self, seed: int) -> State:
        catalog = self.dataset._catalog
        epoch, delivered = self._position.current()
        return State(
            seed, self._stream, epoch, delivered, self.shuffle, len(catalog), catalog.identity()
        )

    def _schedule(self) -> _core.Schedule:
        shard = self._sharding.resolve()
        return _core.Schedule(
            len(self.dataset), self.batch_size, self.shuffle, self.drop_last, shard
        )

    def _fixed_seed(self) -> int:
        if self._seed is None:
            source = sys.modules.get("torch") if self.generator is None else self.generator
            trainer = None if source is None else source.initial_seed() % 2**64
            sharded = bool(self._sharding.distributed)
            seed = _core.choose_seed(self._seed_argument, trainer, sharded)
            if seed is None and sharded and self.shuffle:
                _warn(
                    "This sharded loader uses seed 0, because all ranks need the same one and "
                    "torch's may differ between them. Pass seed=, or set STOKER_SEED."
                )
            self._seed = seed or 0
        return self._seed

    def _begin(self) -> _core.Pass:
        _check_dataset(self.dataset)
        if self.shuffle:
            self._sharding.check_chosen()
        started = _core.Pass(
            self.dataset._catalog,
            native(self.dataset.transform),
            self._schedule(),
            (self._fixed_seed(), self._stream),
            self._position,
            self._pool,
            self.threads or 0,
            self.prefetch_factor,
            self._dtype,
            self._channels_last,
        )
        if started.repeats:
            _warn(
                "The last two passes over this sharded loader were left early, so this one "
                "repeats their batches. Call loader.set_epoch(epoch) before each pass."
            )
        return started


class _Batches:
    """One pass. Frameworks make iterators and drop them, so it begins at the first next()."""

    def __init__(self, loader: DataLoader, with_info: bool) -> None:
        self._loader = loader
        self._with_info = with_info
        self._convert: Converter = converter(loader._output, loader._dtype)
        self._pass: _core.Pass | None = None
        self._ended = False

    def __iter__(self) -> "_Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._ended:
            raise StopIteration
        if self._pass is None:
            self._pass = self._loader._begin()
        arrays = self._pass.next(self._loader.timeout, self._with_info)
        if arrays is None:
            self._ended, self._pass = True, None
            raise StopIteration
        batch = self._convert(arrays)
        return (batch[:2], BatchInfo(*batch[2:])) if self._with_info else batch


def _check_dataset(dataset: Any) -> None:
    kind = type(dataset)
    if not isinstance(dataset, NativeDataset):
        raise TypeError(
            "stoker.DataLoader takes stoker.ImageFolder, ImageList or Shards, not "
            f"{kind.__module__}.{kind.__qualname__}. Use one of them, or torch's DataLoader."
        )
    for method in ("__getitem__", "__len__"):
        if getattr(kind, method) is not getattr(NativeDataset, method):
            raise TypeError(
                f"{kind.__qualname__} overrides {method}, which stoker.DataLoader would not call. "
                "Use torch's DataLoader for it."
            )


def _warn(message: str) -> None:
    """Blames the first caller outside this module."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
