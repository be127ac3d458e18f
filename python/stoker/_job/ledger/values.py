"""Fingerprints of any tensors: at once for the host's, and a little later for a device's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from stoker import _core
from stoker._job.ledger import device

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_IN_DLPACK = {*_INTEGERS.values(), torch.float16, torch.float32, torch.float64, torch.complex128}


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides Stoker's own tensor operations from dispatch modes, from tensor subclasses, and from
    the transforms of torch.func, which would wrap each result in a tensor without storage."""
    core = torch._C  # noqa: SLF001
    with core._DisableTorchDispatch(), core.DisableTorchFunction(), core._DisableFuncTorch():  # noqa: SLF001
        yield


def is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def dense(tensor: Tensor) -> Tensor:
    """A plain tensor with this one's content: this rank's shard, or a sparse tensor's parts. It is
    empty where there is nothing to read, as after FSDP has freed a parameter."""
    if (flatten := getattr(type(tensor), "__tensor_flatten__", None)) is not None:
        inner = (getattr(tensor, name) for name in flatten(tensor)[0])
        return _joined([part for part in inner if isinstance(part, Tensor)])
    if tensor.is_nested:
        return _joined(tensor.unbind())
    if tensor.is_mkldnn:
        return dense(tensor.to_dense())
    if tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse().coalesce()
        return _joined([entries.indices(), entries.values()])
    if tensor.is_quantized:
        return dense(tensor.int_repr())
    try:
        readable = tensor.numel() == 0 or tensor.untyped_storage().data_ptr() != 0
    except (RuntimeError, NotImplementedError):
        readable = tensor.device.type == "xla"
    if tensor.is_meta or not readable:
        return torch.empty(0, device="cpu")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype not in _IN_DLPACK:
        tensor = tensor.detach().view(_INTEGERS[tensor.element_size()])
    return tensor


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    parts = [dense(tensor) for tensor in tensors]
    if len(parts) == 1:
        return parts[0]
    flat = [device.bytes_of(part.detach()) for part in parts if part.numel()]
    return torch.cat(flat) if flat else torch.empty(0, device="cpu")


class _Download:
    """Numbers on their way from a device."""

    def __init__(self, numbers: Tensor) -> None:
        backend = getattr(torch, numbers.device.type, None)
        self._event: torch.Event | None = getattr(backend, "Event", lambda: None)()
        select = getattr(backend, "device", lambda _: nullcontext())
        self._source = numbers  # MPS reads it only later, and does not keep it until then
        with select(numbers.device):
            self._numbers = numbers.to("cpu", non_blocking=self._event is not None)
            if self._event is not None:
                self._event.record()

    def ready(self) -> bool:
        return self._event is None or bool(self._event.query())

    def result(self) -> list[int]:
        if self._event is not None:
            self._event.synchronize()
        return [number % 2**64 for number in self._numbers.tolist()]


class Values:
    """A list of fingerprints. It holds none of the tensors."""

    def __init__(self, known: list[int]) -> None:
        self._known = known
        self._downloads: list[tuple[Sequence[int], _Download]] = []

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> "Values":
        tensors = [dense(tensor) for tensor in tensors]
        places: dict[torch.device | None, list[int]] = {}
        for place, tensor in enumerate(tensors):
            places.setdefault(None if is_on_host(tensor) else tensor.device, []).append(place)
        values = cls([0] * len(tensors))
        # Unlike numpy(), DLPack leaves a tensor's storage free to be resized.
        host = places.pop(None, [])
        values._fill(host, _core.fingerprints([to_dlpack(tensors[place]) for place in host]))
        for group in places.values():
            numbers = device.fingerprints([tensors[place].detach() for place in group])
            values._downloads.append((group, _Download(numbers)))
        return values

    @classmethod
    def of_rows(cls, tensor: Tensor) -> "Values":
        """A fingerprint for each row, or one for the whole of a sparse, nested or empty tensor."""
        plain = dense(tensor)
        if tensor.is_nested or plain.shape != tensor.shape or len(plain) == 0:
            return cls.of([plain])
        if is_on_host(plain):
            return cls(_core.row_fingerprints(to_dlpack(plain)))
        values = cls([0] * len(plain))
        numbers = device.row_fingerprints(plain.detach())
        values._downloads.append((range(len(plain)), _Download(numbers)))
        return values

    @classmethod
    def of_bytes(cls, contents: Sequence[bytes]) -> "Values":
        return cls(_core.fingerprints([np.frombuffer(content, np.uint8) for content in contents]))

    def ready(self) -> bool:
        return all(download.ready() for _, download in self._downloads)

    def result(self) -> list[int]:
        """The fingerprints. Unless ready(), it waits for the devices."""
        while self._downloads:
            places, download = self._downloads.pop()
            self._fill(places, download.result())
        return self._known

    def _fill(self, places: Sequence[int], numbers: list[int]) -> None:
        for place, number in zip(places, numbers, strict=True):
            self._known[place] = number
