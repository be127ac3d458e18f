"""The small collectives that ranks use to agree. Without a process group they do nothing."""

import io
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stoker._core import UsageError
from stoker._order.ranks import process_group


class Group:
    """The ranks that train one model, whose parameters are on `device`."""

    def __init__(self, handle: "dist.ProcessGroup | None", device: torch.device) -> None:
        self.handle, self.rank, self.size = handle, 0, 1
        self._model_device = self._device = device
        if handle is None and process_group() is None:
            return
        self.rank, self.size = dist.get_rank(handle), dist.get_world_size(handle)
        if self.rank < 0:
            raise UsageError("This rank is not in `group`. Make MicroBatches only on its members.")
        if "cpu:" in dist.get_backend_config(handle):  # which spares a wait for the device
            self._device = torch.device("cpu")

    def gather(self, numbers: Sequence[int]) -> list[list[int]]:
        """Every rank's numbers. They are equally many, and fit an int64."""
        if self.size == 1:
            return [list(numbers)]
        own = self._tensor(numbers)
        gathered = own.new_empty(self.size, len(own))
        dist.all_gather(list(gathered), own, group=self.handle)
        return gathered.tolist()

    def largest(self, numbers: Sequence[int]) -> list[int]:
        """For each place, the largest of the ranks' numbers."""
        if self.size == 1:
            return list(numbers)
        values = self._tensor(numbers)
        dist.all_reduce(values, dist.ReduceOp.MAX, group=self.handle)
        return values.tolist()

    def broadcast(self, tensor: Tensor, source: int) -> None:
        """Gives the tensor the content that it has on that rank, whatever its dtype and strides."""
        if self.size == 1 or tensor.numel() == 0:
            return
        target = tensor.detach()
        plain = target.contiguous()
        rank = source if self.handle is None else dist.get_global_rank(self.handle, source)
        content = plain.as_strided((plain.numel(),), (1,)).view(torch.uint8)
        dist.broadcast(content, rank, group=self.handle)
        if plain is not target:
            target.copy_(plain)

    def exchange(self, parcels: Sequence[object]) -> list[Any]:
        """Sends `parcels[r]` to rank r, and returns what each rank has sent here.

        A tensor is sent with all of its storage. One on a device arrives on the model's.
        """
        if self.size == 1:
            return list(parcels)
        stream, ends = io.BytesIO(), [0]
        for parcel in parcels:
            if parcel is not None:
                stream.write(_packed(parcel))
            ends.append(stream.tell())
        stream.write(b"\0")  # torch.frombuffer() takes no empty buffer
        sent_sizes = self._tensor(ends).diff()
        sizes = torch.empty_like(sent_sizes)
        dist.all_to_all_single(sizes, sent_sizes, group=self.handle)
        sent = torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)[:-1].to(self._device)
        received = sent.new_empty(int(sizes.sum()))
        dist.all_to_all_single(
            received, sent, sizes.tolist(), sent_sizes.tolist(), group=self.handle
        )
        contents = received.cpu().split_with_sizes(sizes.tolist())
        return [self._unpacked(content) if len(content) else None for content in contents]

    def _tensor(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int64, device=self._device)

    def _unpacked(self, content: Tensor) -> Any:
        def place(storage: Any, origin: str) -> Any:
            return storage if origin == "cpu" else storage.to(device=self._model_device)

        return torch.load(io.BytesIO(content.numpy().data), place, weights_only=False)


def _packed(parcel: object) -> memoryview:
    stream = io.BytesIO()
    torch.save(parcel, stream)
    return stream.getbuffer()
