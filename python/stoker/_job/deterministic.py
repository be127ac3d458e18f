"""Sets every seed and switch, and saves and restores the global generators."""

import gc
import os
import random
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from stoker._base.arguments import integer, warn
from stoker._base.optional import optional_module
from stoker._core import UsageError
from stoker._order.seed_sources import environment
from stoker._order.seeds import Seeds

_STATE_VERSION = 1
_CUBLAS = "CUBLAS_WORKSPACE_CONFIG"
_CUBLAS_CHOICES = (":4096:8", ":16:8")


def deterministic(seed: int = 0, *, warn_only: bool = False) -> list[str]:
    """Seeds `random`, NumPy, torch and Stoker's loaders, and chooses deterministic kernels.

    Call it first. It warns of each thing that it came too late for, and returns those sentences.
    An operator with no deterministic kernel then raises, or with `warn_only` warns.
    """
    seed = integer("seed", seed)
    if not 0 <= seed < 2**64:
        raise UsageError(f"seed must be from 0 to 2**64 - 1, not {seed}.")
    torch = optional_module("torch")
    late = _too_late(torch)
    _apply(seed, torch, warn_only)
    for sentence in late:
        warn(sentence)
    return late


def start() -> None:
    """`stoker run --deterministic` calls this in each process, once torch is imported."""
    _apply(int(os.environ["STOKER_SEED"]), sys.modules["torch"], warn_only=False)


def _apply(seed: int, torch: Any, warn_only: bool) -> None:
    environment.set(seed, torch_has_it=torch is not None)
    if not os.environ.get("PYTHONHASHSEED", "").isdigit():
        os.environ["PYTHONHASHSEED"] = "0"  # for the processes that this one starts
    if os.environ.get(_CUBLAS) not in _CUBLAS_CHOICES:
        os.environ[_CUBLAS] = _CUBLAS_CHOICES[0]
    random.seed(seed)
    np.random.seed(seed if seed < 2**32 else divmod(seed, 2**32))
    if torch is not None:
        torch.manual_seed(seed)
        torch.use_deterministic_algorithms(True, warn_only=warn_only)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False


def _too_late(torch: Any) -> list[str]:
    late = []
    if not _hash_seed_is_fixed():
        late.append(
            "Python chose its hash seed at its start, so the order of a set of strings still "
            "differs between runs. Start with PYTHONHASHSEED=0, or `stoker run --deterministic`."
        )
    if torch and torch.cuda.is_initialized() and os.environ.get(_CUBLAS) not in _CUBLAS_CHOICES:
        late.append(
            f"CUDA is in use already, so {_CUBLAS} may have no effect. Call stoker.deterministic() "
            "before any tensor is on a GPU."
        )
    kinds = (Seeds, torch.nn.Module) if torch else Seeds
    made = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    if names := {type(item).__name__ for item in made if vars(item).get("_parameters")}:
        late.append(
            f"Modules exist already ({', '.join(sorted(names)[:3])}), and their weights were not "
            "drawn from this seed. Call stoker.deterministic() before the model is built."
        )
    if any(isinstance(item, Seeds) and item.fixed and item.argument is None for item in made):
        late.append(
            "A stoker.DataLoader has chosen its seed already. Call stoker.deterministic() before "
            "its first pass, or give it seed=."
        )
    return late


def _hash_seed_is_fixed() -> bool:
    """The variable may have been set since the start, so a new interpreter shows what it gives."""
    if not sys.flags.hash_randomization:
        return True
    wanted = os.environ.get("PYTHONHASHSEED", "0")
    if wanted == "0" or not wanted.isdigit():
        return False
    try:
        command = [sys.executable, "-S", "-c", "print(hash('stoker'))"]
        return int(subprocess.check_output(command, timeout=60)) == hash("stoker")
    except (OSError, ValueError, subprocess.SubprocessError):
        return False


def rng_state() -> dict[str, Any]:
    """The states of `random`, NumPy, torch and its accelerators, for a checkpoint.

    They are this process's, so each rank saves its own. `torch.load` takes them with weights_only.
    """
    state = {
        "version": _STATE_VERSION,
        "random": random.getstate(),
        "numpy": _plain(np.random.get_state(legacy=False)),
    }
    if (torch := sys.modules.get("torch")) is not None:
        state["torch"] = torch.get_rng_state()
        for name in ("cuda", "xpu"):
            if hasattr(torch, name) and getattr(torch, name).is_initialized():
                state[name] = getattr(torch, name).get_rng_state_all()
        if torch.backends.mps.is_available():
            state["mps"] = torch.mps.get_rng_state()
    return state


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Restores what `rng_state` gave. Call it last of all before training goes on."""
    if not isinstance(state, Mapping) or state.get("version") != _STATE_VERSION:
        raise UsageError("This is not a state from stoker.rng_state(), or it is a newer Stoker's.")
    version, words, spare = state["random"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(state["numpy"])
    if "torch" not in state:
        return
    import torch

    # torch.load's map_location may have moved them.
    torch.set_rng_state(state["torch"].cpu())
    for name in filter(state.__contains__, ("cuda", "xpu")):
        backend = getattr(torch, name)
        backend.set_rng_state_all([saved.cpu() for saved in state[name][: backend.device_count()]])
    if "mps" in state and torch.backends.mps.is_available():
        torch.mps.set_rng_state(state["mps"].cpu())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
