"""Finds the modules that hold an optimizer's parameters, for their names and buffers."""

import gc
import hashlib
import re
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stoker._base.text import storable
from stoker._job.ledger.device import bytes_of, is_capturing
from stoker._job.ledger.values import dense, unobserved

Named = list[tuple[str, Tensor]]
_T = TypeVar("_T")

_MOST_MODELS = 64
# A search looks at every object. A job that makes new parameters all the time gets numbers instead.
_MOST_SEARCHES = 64
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class _Slot(NamedTuple):
    """Where a module keeps a tensor, which it may replace."""

    name: str
    holder: Mapping[str, Tensor | None]
    key: str
    is_parameter: bool
    is_saved: bool = True


def _as_dict(members: Mapping[str, _T]) -> Mapping[str, _T]:
    """Those of a TorchScript module have little more than items()."""
    return members if isinstance(members, dict) else dict(members.items())


def _children_of(module: nn.Module) -> Mapping[str, nn.Module | None]:
    """Unlike named_children(), this lists a child under each of its names."""
    return _as_dict(module._modules)  # noqa: SLF001


def slots_of(module: nn.Module, prefix: str = "") -> Iterator[_Slot]:
    """A module's tensors in the order of state_dict(), named without any wrapper such as DDP."""
    parameters, buffers = _as_dict(module._parameters), _as_dict(module._buffers)  # noqa: SLF001
    for key in parameters:
        yield _Slot(prefix + key, parameters, key, is_parameter=True)
    for key in buffers:
        saved = key not in module._non_persistent_buffers_set  # noqa: SLF001
        yield _Slot(prefix + key, buffers, key, is_parameter=False, is_saved=saved)
    for key, child in _children_of(module).items():
        wraps = key == "module" and isinstance(module, _PARALLEL)
        if child is not None:
            yield from slots_of(child, prefix if wraps else prefix + _WRAPPERS.sub("", f"{key}."))


def named(slots: list[_Slot], parameters: bool) -> Named:
    """The parameters or the buffers among `slots`. A tensor that is shared comes once."""
    found: dict[int, tuple[str, Tensor]] = {}
    for slot in slots:
        tensor = slot.holder.get(slot.key)
        if tensor is not None and slot.is_parameter == parameters:
            found.setdefault(id(tensor), (storable(slot.name), tensor))
    return list(found.values())


class Model:
    """A root module's tensors, or those of an optimizer's that no module holds.

    It keeps them no longer than their owner does, and takes their SHA-256 when that goes.
    """

    def __init__(
        self, owner: nn.Module | Optimizer, prefix: str, loose: dict[str, Tensor] | None = None
    ) -> None:
        self.owner = weakref.ref(owner)
        self.is_new = True
        self._prefix = prefix
        self._slots = [_Slot(name, loose or {}, name, is_parameter=True) for name in loose or ()]
        self._digest = ""
        self.finalizer = weakref.finalize(owner, self._retire)
        self.finalizer.atexit = False
        self.refresh()

    def refresh(self) -> None:
        if isinstance(owner := self.owner(), nn.Module):
            self._slots = list(slots_of(owner, self._prefix))

    def parameters(self) -> Named:
        return named(self._slots, parameters=True)

    def buffers(self) -> Named:
        return named(self._slots, parameters=False)

    def tensor_ids(self) -> set[int]:
        return {id(slot.holder.get(slot.key)) for slot in self._slots}

    def sha256(self) -> str:
        """The hash of state_dict()'s tensors, in its order. Empty if they cannot be read."""
        self.finalizer()
        return self._digest

    def _retire(self) -> None:
        slots, self._slots = self._slots, []
        digest = hashlib.sha256()
        if is_capturing():
            return
        try:
            with unobserved():
                for slot in slots:
                    tensor = slot.holder.get(slot.key)
                    if tensor is not None and slot.is_saved and (plain := dense(tensor)).numel():
                        digest.update(np.from_dlpack(bytes_of(plain.detach()).cpu()).data)
        except Exception:  # as after a device's fault, which is the job's to report
            return
        self._digest = digest.hexdigest()


class Models:
    """The models that this process has trained, up to the latest 64."""

    def __init__(self) -> None:
        self._models: deque[Model] = deque()
        self._roots = 0
        self._searches = 0

    def holding(self, optimizer: Optimizer, label: str, wanted: list[Tensor]) -> list[Model]:
        """The models that hold the wanted parameters. `label` names any that no module holds."""
        missing, found = {id(tensor) for tensor in wanted}, []

        def claim(model: Model) -> None:
            held = missing & {id(tensor) for _, tensor in model.parameters()}
            if held:
                missing.difference_update(held)
                found.append(model)

        for model in self._models:
            model.refresh()
            claim(model)
        rest = [tensor for tensor in wanted if id(tensor) in missing]
        if any(isinstance(t, nn.Parameter) for t in rest) and self._searches < _MOST_SEARCHES:
            self._searches += 1
            for root in _roots_of(rest):
                claim(self._add(Model(root, f"model{self._roots}." if self._roots else "")))
                self._roots += 1
        if missing:
            loose = {f"{label}.{i}": t for i, t in enumerate(wanted) if id(t) in missing}
            claim(self._add(Model(optimizer, "", loose)))
        return found

    def tensor_ids(self) -> set[int]:
        return set().union(*(model.tensor_ids() for model in self._models))

    def sha256(self) -> str:
        """The hash of the final weights. For several models, the hash of their hex digests."""
        digests = [model.sha256() for model in self._models]
        if len(digests) == 1 or not all(digests):
            return min(digests)
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    def forget(self) -> None:
        for model in self._models:
            model.finalizer.detach()
        self._models.clear()

    def _add(self, model: Model) -> Model:
        if len(self._models) == _MOST_MODELS:
            self._models.popleft().finalizer.detach()
        self._models.append(model)
        return model


def all_modules() -> list[nn.Module]:
    """By a search of all objects."""
    # isinstance() would ask proxies for their class, and some of them warn or fail.
    return [item for item in gc.get_objects() if issubclass(type(item), nn.Module)]


def outermost(modules: list[nn.Module]) -> list[nn.Module]:
    """Those that no other of them holds, where a wrapper such as DDP does not count."""
    whole = [one for one in modules if "_modules" in vars(one) and not _is_wrapper(one)]
    inner = {id(child) for module in whole for child in _children_of(module).values()}
    return [module for module in whole if id(module) not in inner]


def _roots_of(wanted: list[Tensor]) -> Iterator[nn.Module]:
    """Finds the outermost modules that hold the wanted parameters."""
    candidates = [
        (module, {id(tensor) for _, tensor in named(list(slots_of(module)), parameters=True)})
        for module in outermost(all_modules())
    ]
    missing = {id(tensor) for tensor in wanted}
    for tensor in wanted:
        if id(tensor) not in missing:
            continue
        holders = [(module, held) for module, held in candidates if id(tensor) in held]
        if holders:
            root, held = max(holders, key=lambda pair: (len(pair[1] & missing), len(pair[1])))
            missing -= held
            yield root


def _is_wrapper(module: nn.Module) -> bool:
    """Whether a script may drop this module, and go on with the one that it wraps."""
    return isinstance(module, (*_PARALLEL, torch.fx.GraphModule)) or "_orig_mod" in _children_of(
        module
    )
