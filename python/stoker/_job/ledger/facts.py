"""The part of a run's set-up that only Python knows. Nothing here starts or waits for a device."""

import os
import platform
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from stoker import _core
from stoker._base.text import storable
from stoker._loader.loader import DataLoader, view_of
from stoker._order.ranks import process_group

Facts = dict[str, object]

_MOST_WRAPPERS = 8
_LIBRARIES = ("numpy", "PIL", "torchvision", "albumentations", "cv2")
_FRAMEWORKS = ("lightning", "pytorch_lightning", "accelerate", "transformers")
_SWITCHES: dict[str, Callable[[], object]] = {
    "deterministic_algorithms": torch.are_deterministic_algorithms_enabled,
    "deterministic_warn_only": torch.is_deterministic_algorithms_warn_only_enabled,
    "cudnn_enabled": lambda: torch.backends.cudnn.enabled,
    "cudnn_deterministic": lambda: torch.backends.cudnn.deterministic,
    "cudnn_benchmark": lambda: torch.backends.cudnn.benchmark,
    "cudnn_tf32": lambda: torch.backends.cudnn.allow_tf32,
    "matmul_precision": torch.get_float32_matmul_precision,
    "mkldnn_enabled": lambda: torch.backends.mkldnn.enabled,
    "default_dtype": torch.get_default_dtype,
}


def encoded(facts: Facts) -> dict[str, bytes]:
    def encode(value: object) -> bytes:
        return value if isinstance(value, bytes) else storable(str(value)).encode()

    return {storable(key): encode(value) for key, value in facts.items()}


def rank_and_size() -> tuple[int, int]:
    if (group := process_group()) is not None:
        return group
    rank, size = _core.launcher_place()
    return (rank, size) if size else (0, 1)


def of_process(devices: set[torch.device]) -> Facts:
    """The facts that are taken once, at the first step, when the script has made its settings."""
    script = getattr(sys.modules["__main__"], "__file__", None) or ""
    # `stoker repro` gives each run a folder of its own, which is no difference in the set-up.
    own_folder = os.environ.get("STOKER_REPRO_FILES", "{run}")
    command = [os.fsencode(word.replace(own_folder, "{run}")) for word in sys.orig_argv]
    facts: Facts = {**_core.host_facts(command, os.fsencode(script))}
    facts["python.version"] = platform.python_version()
    # PYTHONHASHSEED may have been set too late; a string's hash tells what counts.
    facts["python.hash"] = f"{hash('stoker') % 2**64:016x}"
    facts["torch.version"] = torch.__version__
    facts["torch.seed"] = torch.initial_seed()
    facts["cpu.capability"] = torch.backends.cpu.get_cpu_capability()
    for kind, names in (("library", _LIBRARIES), ("framework", _FRAMEWORKS)):
        for name in filter(sys.modules.__contains__, names):
            facts[f"{kind}.{name}"] = getattr(sys.modules[name], "__version__", "unknown")
    if process_group() is not None:
        facts["distributed.backend"] = dist.get_backend()
    for device in devices:
        if device.type == "cuda":
            facts["gpu.model"] = torch.cuda.get_device_name(device)
            facts["gpu.cuda"] = torch.version.cuda or torch.version.hip
            facts["gpu.cudnn"] = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        elif device.type != "cpu":
            facts["gpu.model"] = device.type
    return facts


def of_switches() -> Facts:
    facts: Facts = {"torch.threads": torch.get_num_threads()}
    for name, read in _SWITCHES.items():
        try:
            facts[f"switch.{name}"] = read()
        except RuntimeError:  # torch's older switches refuse once its newer ones are in use
            facts[f"switch.{name}"] = "mixed"
    return facts


def of_optimizer(optimizer: Optimizer, label: str) -> Facts:
    """An optimizer's class and settings. A setting that all its groups share is given once."""

    def text(value: object) -> str:
        if isinstance(value, (tuple, list)):
            return f"({', '.join(map(text, value))})"
        if isinstance(value, torch.Tensor) and value.is_cpu and value.numel() == 1:
            return str(value.item())
        plain = value is None or isinstance(value, (int, float, str))
        return str(value) if plain else type(value).__name__

    facts: Facts = {f"{label}.class": type(optimizer).__qualname__}
    for key in optimizer.defaults:
        values = [text(group.get(key)) for group in optimizer.param_groups]
        facts[f"{label}.{key}"] = ", ".join(values if len(set(values)) > 1 else values[:1])
    return facts


def of_ddp(ddp: DistributedDataParallel) -> Facts:
    hooks = [getattr(hook, "__name__", "?") for hook, _ in getattr(ddp, "_comm_hooks", [])]
    facts: Facts = {"ddp.hook": ", ".join(hooks) or "none"}
    if hooks != ["fixed_order_hook"]:  # under which the buckets explain nothing
        facts["ddp.bucket_bytes"] = getattr(ddp, "bucket_bytes_cap", "unknown")
        facts["ddp.buckets_rebuilt"] = getattr(ddp, "_has_rebuilt_buckets", "unknown")
        facts["ddp.find_unused_parameters"] = ddp.find_unused_parameters
    return facts


def _batching_of(loader: Any) -> tuple[object, object]:
    """The batch size and the sampler, also within batch samplers that wrap others, as the one does
    with which Accelerate skips batches on resuming."""
    holders = [loader]
    while len(holders) < _MOST_WRAPPERS and not getattr(holders[-1], "batch_size", None):
        if (inner := getattr(holders[-1], "batch_sampler", None)) is None:
            break
        holders.append(inner)
    return getattr(holders[-1], "batch_size", None), getattr(holders[-1], "sampler", holders[-1])


def of_loader(loader: Any) -> Facts:
    if loader is None:
        return {}
    dataset, is_stokers = loader.dataset, isinstance(loader, DataLoader)
    batch_size, sampler = _batching_of(loader)
    facts: Facts = {
        "class": "stoker.DataLoader" if is_stokers else "torch.utils.data.DataLoader",
        "dataset": type(dataset).__qualname__,
        "batch_size": batch_size,
        "num_workers": loader.num_workers,
    }
    if not isinstance(dataset, torch.utils.data.IterableDataset) and hasattr(dataset, "__len__"):
        facts["dataset_size"] = len(dataset)
    while isinstance(dataset, torch.utils.data.Subset):  # as random_split() makes
        dataset = dataset.dataset
    for name in ("root", "path"):
        path = getattr(dataset, "__dict__", {}).get(name)
        if isinstance(path, (str, os.PathLike)) and b"://" not in os.fsencode(path):
            facts["dataset_path"] = os.fsencode(os.path.abspath(path))
    if is_stokers:
        seed = view_of(loader).progress.seeds.fixed
        facts["shuffle"], facts["seed"] = loader.shuffle, seed and seed.value
    else:
        facts["sampler"] = type(sampler).__qualname__
        if isinstance(seed := getattr(sampler, "seed", None), int):
            facts["seed"] = seed
    return facts
