"""Finds the modules that no optimizer trains, such as an average of the weights or a teacher."""

import gc
import itertools
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

from stoker._base.text import storable
from stoker._job.ledger.models import Model, Named, all_modules, outermost, slots_of
from stoker._job.ledger.values import dense

_MOST_MODULES = 64
_MOST_COLLECTIONS = 64
_SAVING_METHODS = ("get_extra_state", "_save_to_state_dict", "state_dict")


def watch_modules(made: Callable[[nn.Module], None], saved: Callable[[nn.Module], None]) -> None:
    """Calls `made` for each module that is built or copied, and `saved` before a state_dict()."""

    def registered(module: nn.Module, name: str, value: object) -> None:
        if value is not None and not torch.compiler.is_compiling():
            made(module)

    set_state, state_dict = nn.Module.__setstate__, nn.Module.state_dict

    @wraps(set_state)
    def set_state_noted(module: nn.Module, state: dict[str, object]) -> None:
        set_state(module, state)  # type: ignore[no-untyped-call]
        registered(module, "", state)

    @wraps(state_dict)
    def state_dict_noted(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            saved(module)
        return state_dict(module, *args, **kwargs)

    module_hooks.register_module_parameter_registration_hook(registered)
    module_hooks.register_module_buffer_registration_hook(registered)
    module_hooks.register_module_module_registration_hook(registered)
    nn.Module.__setstate__ = set_state_noted  # type: ignore[method-assign]
    nn.Module.state_dict = state_dict_noted  # type: ignore[method-assign, assignment]


class Untrained:
    """The outermost modules that have a tensor which no trained model has.

    Each is named by its class, with "#2" and so on where a living module has that name already.
    Only `note` and `note_extra_state` may be called from any thread.
    """

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._new: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._models: dict[str, Model] = {}
        self._unread: set[str] = set()
        self._with_extra_state: set[str] = set()
        self._has_searched = False
        self._collections = 0

    def note(self, module: nn.Module) -> None:
        if id(module) not in self._known:
            self._known[id(module)] = self._new[id(module)] = module
            self.note_extra_state(module)

    def note_extra_state(self, module: nn.Module) -> None:
        """Names a class that may save more than its parameters and buffers, trained or not.

        That state is not read, because the methods that give it are free to change the module.
        """
        kind = type(module)
        adds = any(getattr(kind, name) is not getattr(nn.Module, name) for name in _SAVING_METHODS)
        if adds and len(self._with_extra_state) < _MOST_MODULES:
            self._with_extra_state.add(storable(f"{kind.__name__}._extra_state"))

    def has_news(self) -> bool:
        return len(self._new) > 0 or not self._has_searched

    def update(self, trained: set[int]) -> None:
        """`trained` has the ids of the trained models' tensors."""
        if not self._has_searched:  # for those that came by no hook, as TorchScript's do
            self._has_searched = True
            for module in all_modules():
                self.note(module)
        elif self._collections < _MOST_COLLECTIONS and self._has_rival():
            # A name must not depend on when a dropped copy happens to be collected.
            self._collections += 1
            gc.collect()
        self._new.clear()
        held = set(trained)
        for name, model in list(self._models.items()):
            if not isinstance(owner := model.owner(), nn.Module):
                continue
            if self._has_more(owner, trained):
                held |= model.tensor_ids()
            else:
                self._models.pop(name).finalizer.detach()
        followed = {id(model.owner()) for model in self._models.values()}
        for root in outermost(_living(self._known)):
            if id(root) not in followed and self._has_more(root, held):
                held |= self._follow(root)

    def tensors(self, trained: Callable[[], set[int]]) -> tuple[Named, Named]:
        """The parameters and the buffers."""
        models = [model for model in self._models.values() if model.owner() is not None]
        taken = trained() if models else set()
        for model in models:
            model.refresh()

        def own(tensors: Callable[[Model], Named]) -> Named:
            return [entry for one in models for entry in tensors(one) if id(entry[1]) not in taken]

        return own(Model.parameters), own(Model.buffers)

    def sha256(self) -> dict[str, str]:
        """Each module's hash, as it is now or was when it was freed. Empty if it cannot be read."""
        hashes = {name: model.sha256() for name, model in self._models.items()}
        return hashes | dict.fromkeys(self._unread | self._with_extra_state, "")

    def forget(self) -> None:
        for model in self._models.values():
            model.finalizer.detach()
        self._models.clear()

    def _has_rival(self) -> bool:
        followed = {type(model.owner()) for model in self._models.values()}
        return any(type(module) in followed for module in outermost(_living(self._new)))

    def _has_more(self, module: nn.Module, held: set[int]) -> bool:
        try:
            tensors = (slot.holder.get(slot.key) for slot in slots_of(module))
            return any(_has_content(tensor) and id(tensor) not in held for tensor in tensors)
        except Exception:  # a class that keeps its tensors in a way of its own
            self._give_up_on(module)
            return False

    def _follow(self, module: nn.Module) -> set[int]:
        kind = storable(type(module).__name__)
        names = (kind if number == 1 else f"{kind}#{number}" for number in itertools.count(1))
        name = next(n for n in names if n not in self._models or self._models[n].owner() is None)
        if name not in self._models and len(self._models) == _MOST_MODULES:
            self._give_up_on(module)
            return set()
        self._models[name] = Model(module, f"{name}.")
        return self._models[name].tensor_ids()

    def _give_up_on(self, module: nn.Module) -> None:
        if len(self._unread) < _MOST_MODULES:
            kind = storable(type(module).__name__)
            self._unread.add(f"{kind}#more" if kind in self._models else kind)


def _living(modules: "weakref.WeakValueDictionary[int, nn.Module]") -> list[nn.Module]:
    """In the order of their making. Unlike values(), it lets another thread add one meanwhile."""
    return [module for reference in modules.valuerefs() if (module := reference()) is not None]


def _has_content(tensor: Tensor | None) -> bool:
    return tensor is not None and dense(tensor).numel() > 0
