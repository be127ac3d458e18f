"""Tells whether the trainer has changed anything of which persistent workers hold copies."""

import array
import dis
import functools
import gc
import hashlib
import io
import logging
import pathlib
import pickle
import random
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker import _core

# Of a larger array, only this much is read, at even steps.
_MOST_BYTES = 1 << 28
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# These change by themselves or by being used, and a worker is right to have its own.
_OPAQUE = (
    types.ModuleType,
    types.CodeType,
    types.FrameType,
    types.GeneratorType,
    io.IOBase,
    logging.Logger,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.memmap,
)
_OPAQUE_PACKAGES = ("multiprocessing", "threading", "queue", "concurrent", "weakref", "tqdm")


class Fingerprint:
    """Equal to an earlier one unless something has changed that the roots lead to."""

    def __init__(self, *roots: object) -> None:
        self._digest = hashlib.sha256()
        walk = _Walk(self)
        try:
            walk.dump(roots)
        except RecursionError:
            walk.identities.append(unequal := object())
            self._digest.update(str(id(unequal)).encode())
        # They count by their ids, which must not go to other objects.
        self._identities = walk.identities

    def write(self, data: bytes) -> None:
        self._digest.update(data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._digest.digest() == other._digest.digest()


class _Walk(pickle.Pickler):
    """A pickler walks Python's own containers at C's speed. It calls no method of the user's."""

    def __init__(self, sink: Fingerprint) -> None:
        super().__init__(sink, 5)
        self.identities: list[Any] = []

    def reducer_override(self, value: object) -> Any:
        if value is _node:
            return NotImplemented
        kind: type = type(value)
        if (plain := _plain_form(kind)) is not None:
            return _node, (plain(value),)
        contents = self._contents(value)
        known_by = type(value) if contents and not isinstance(value, type) else value
        self.identities.append(known_by)
        return _node, (id(known_by),), contents

    def _contents(self, value: Any) -> Any:
        """What counts of it; nothing where only its identity does."""
        kind: type = type(value)
        torch = sys.modules.get("torch")
        if _has_no_contents(kind):
            return None
        if issubclass(kind, type):
            return _class_contents(value)
        if kind is types.FunctionType:
            cells = [gc.get_referents(cell) for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, cells, _globals_of(value)]
        if issubclass(kind, np.ndarray):
            return _array_contents(np.asarray(value))
        if torch is not None and issubclass(kind, torch.Tensor):
            return _tensor_contents(torch, value)
        if issubclass(kind, (int, float, str, bytes)):
            return [
                next(b for b in (int, float, str, bytes) if issubclass(kind, b)).__repr__(value)
            ]
        if kind.__dictoffset__:
            object.__getattribute__(value, "__dict__")  # Python makes it on demand.
        parts = gc.get_referents(value)
        return [kind, parts] if any(part is not kind for part in parts) else None


@functools.lru_cache(4096)
def _plain_form(kind: type) -> Callable[[Any], object] | None:
    """For libraries' values that keep their content out of reach, or caches beside it."""
    if issubclass(kind, pathlib.PurePath):
        return str
    if issubclass(kind, (np.generic, array.array)):
        return lambda value: value.tobytes()
    base = next((one for one in kind.__mro__ if str(one.__module__) == "PIL.Image"), None)
    if base is not None and base.__name__ == "Image":
        return _pixels_of
    if str(kind.__module__).startswith("pandas") and hasattr(kind, "to_numpy"):
        return _columns_of
    return None


def _pixels_of(image: Any) -> object:
    """An image that is not loaded yet is left so, since its file may be shared or closed."""
    return id(image) if getattr(image, "tile", None) else hashlib.sha256(image.tobytes()).digest()


def _columns_of(table: Any) -> object:
    if getattr(table, "ndim", 1) == 2:
        return [(name, column.to_numpy()) for name, column in table.items()]
    return table.to_numpy()


def _node(*_: object) -> None:
    """Stands in the pickle for every object that is no plain value."""


def is_opaque(kind: type) -> bool:
    """Whether its objects' attributes are not what counts of them."""
    return _has_no_contents(kind) or _plain_form(kind) is not None


@functools.lru_cache(4096)
def _has_no_contents(kind: type) -> bool:
    packages = [str(base.__module__).partition(".")[0] for base in kind.__mro__]
    names = {
        f"{package}.{base.__name__}" for package, base in zip(packages, kind.__mro__, strict=True)
    }
    is_a_loader = not names.isdisjoint({"stoker.DataLoader", "torch.DataLoader"})
    return is_a_loader or issubclass(kind, _OPAQUE) or packages[0] in _OPAQUE_PACKAGES


def _is_the_users(module: object) -> bool:
    """Libraries keep caches in their classes and modules, and scripts keep settings."""
    path = getattr(sys.modules.get(str(module)), "__file__", None)
    return module == "__main__" or (path is not None and not path.startswith(_LIBRARY_FOLDERS))


def _class_contents(kind: type) -> Any:
    if not _is_the_users(kind.__module__):
        return None
    members = {name: one for name, one in vars(kind).items() if not _is_bookkeeping(name, one)}
    return [kind.__bases__, members]


def _is_bookkeeping(name: str, member: object) -> bool:
    return name == "_abc_impl" or (name[:2] == "__" and not isinstance(member, types.FunctionType))


def _globals_of(function: types.FunctionType) -> list[Any]:
    if not _is_the_users(function.__globals__.get("__name__")):
        return []
    values = [function.__globals__.get(name) for name in _global_names(function.__code__)]
    # Of a module of the user's, as in `config.SIZE`, the attributes that the function names.
    modules = [
        one for one in values if type(one) is types.ModuleType and _is_the_users(one.__name__)
    ]
    names = function.__code__.co_names
    return values + [vars(module).get(name) for module in modules for name in names]


@functools.lru_cache(4096)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    inner = (one for one in code.co_consts if isinstance(one, types.CodeType))
    return (*own, *(name for one in inner for name in _global_names(one)))


def _array_contents(values: Any) -> Any:
    base = values
    while isinstance(base, np.ndarray):
        base = base.base
    if base is not None and type(base).__module__ in ("mmap", "multiprocessing.sharedctypes"):
        return None  # Workers see the same memory, and it may be on remote storage.
    if values.dtype.hasobject:
        return [values.tolist()]
    some = values if values.nbytes <= _MOST_BYTES else values.flat[:: values.nbytes >> 20]
    raw = np.ascontiguousarray(some).reshape(-1).view(np.uint8)
    return [values.shape, values.dtype.str, _core.fingerprints([raw])]


def _tensor_contents(torch: Any, tensor: Any) -> Any:
    is_plain = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not is_plain or not tensor.is_cpu or tensor.is_shared():
        return None
    if tensor.nbytes > _MOST_BYTES:
        return [
            tensor.data_ptr(),
            list(tensor.shape),
            0 if tensor.is_inference() else tensor._version,  # noqa: SLF001
        ]
    raw = tensor.detach().resolve_conj().resolve_neg().contiguous().reshape(-1).view(torch.uint8)
    return [list(tensor.shape), str(tensor.dtype), _core.fingerprints([raw.numpy()])]
