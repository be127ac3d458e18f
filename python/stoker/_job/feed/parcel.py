"""A worker's answer, pickled as torch's own queue does it, but for the memory of new tensors.

torch moves each tensor's storage to /dev/shm. That makes a difference only if the worker keeps the
storage, since both processes then see each other's writes. So such a storage still goes torch's
way, and all others go through Stoker's transport.
"""

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker._execute.workers.transport import LEAST_SHARED_BYTES

# Some of torch's kernels round otherwise where their input is not aligned.
_ALIGNMENT = 64

# A pickle, and for each of its storages either the bytes or torch's own pickle of it.
Sealed = tuple[bytes, list[NDArray[np.uint8] | bytes]]


class Parcel:
    def __init__(self, value: object) -> None:
        storages: list[torch.UntypedStorage] = []

        def set_aside(storage: torch.UntypedStorage) -> Any:
            storages.append(storage)
            return _storage_at, (len(storages) - 1,)

        stream = io.BytesIO()
        pickler: Any = ForkingPickler(stream)
        pickler.dispatch_table[torch.UntypedStorage] = set_aside
        pickler.dump(value)
        self._pickle, self._storages = stream.getvalue(), storages

    def seal(self) -> Sealed:
        """Call it once the value has been dropped, when it shows which storages are kept."""
        return self._pickle, list(map(_content_of, self._storages))


def open_parcel(sealed: Sealed) -> Any:
    return _Opener(sealed).load()


def _content_of(storage: torch.UntypedStorage) -> NDArray[np.uint8] | bytes:
    # Builds of torch 2.6 without CUDA cannot count a storage's owners, so all go torch's way.
    owners_of = getattr(torch._C, "_storage_Use_Count", None)  # noqa: SLF001
    is_kept = owners_of is None or owners_of(storage._cdata) > 1  # noqa: SLF001
    if is_kept or storage.device.type != "cpu" or storage.is_shared() or storage.nbytes() == 0:
        return bytes(ForkingPickler.dumps(storage))
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _storage_at(place: int) -> None:
    """Only its name is used."""


class _Opener(pickle.Unpickler):
    def __init__(self, sealed: Sealed) -> None:
        super().__init__(io.BytesIO(sealed[0]))
        self._storages = list(map(_storage_of, sealed[1]))

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _storage_at.__name__):
            return self._storages.__getitem__
        return super().find_class(module, name)


def _storage_of(content: NDArray[np.uint8] | bytes) -> Any:
    if isinstance(content, bytes):
        return pickle.loads(content)
    tensor = torch.from_numpy(content)
    is_fit = len(content) >= LEAST_SHARED_BYTES and tensor.data_ptr() % _ALIGNMENT == 0
    return (tensor if is_fit else tensor.clone()).untyped_storage()
