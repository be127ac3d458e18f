"""The fingerprint in torch operations, for tensors that are not in host memory.

It gives the values of ledger/fingerprint.h, as int64 on the tensors' device. Nothing here waits for
the device, and small tensors share their kernels' launches.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor

BLOCK_BYTES = 4096
# The bytes that are fingerprinted at once. That takes three times as much of the device's memory.
CHUNK_BYTES = 16 << 20

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def is_capturing() -> bool:
    """Whether this thread captures a CUDA graph. Any event or wait would then spoil the graph."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]


def fingerprints(tensors: Sequence[Tensor]) -> Tensor:
    """One fingerprint for each tensor. They must be dense, and on one device."""
    device = tensors[0].device
    sizes = tuple(tensor.numel() * tensor.element_size() for tensor in tensors)
    starts, counts, size_terms = _layout(sizes, device)
    sums = [_block_sums(chunk.view(-1, BLOCK_BYTES)) for chunk in _chunks(tensors)]
    if not sums:
        return size_terms
    blocks = torch.cat(sums)
    numbers = torch.arange(1, len(blocks) + 1, device=device)
    numbers -= starts.repeat_interleave(counts, output_size=len(blocks))
    totals = torch.cat([blocks.new_zeros(1), _mix(blocks + numbers * _GOLDEN).cumsum(0)])
    return totals[starts + counts] - totals[starts] + size_terms


def row_fingerprints(tensor: Tensor) -> Tensor:
    """The fingerprints of `tensor[0]`, `tensor[1]` and so on. There must be at least one row."""
    width = tensor[0].numel() * tensor.element_size()
    size_term = _layout((width,), tensor.device)[2]
    if width == 0:
        return size_term.expand(len(tensor))
    block = min(BLOCK_BYTES, width + -width % 4)
    blocks = -(-width // block)
    offsets = torch.arange(1, blocks + 1, device=tensor.device) * _GOLDEN
    values = []
    for rows in tensor.split(max(1, CHUNK_BYTES // width)):  # type: ignore[no-untyped-call]
        padded = rows.new_zeros((len(rows), blocks * block), dtype=torch.uint8)
        padded[:, :width] = bytes_of(rows).view(-1, width)
        sums = _block_sums(padded.view(-1, block)).view(-1, blocks)
        values.append(_mix(sums + offsets).sum(1))
    return torch.cat(values) + size_term


def bytes_of(tensor: Tensor) -> Tensor:
    """The tensor's bytes, in row-major order."""
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def _mix(x: Tensor) -> Tensor:
    def fold(x: Tensor, bits: int) -> Tensor:
        folded: Tensor = x ^ ((x >> bits) & (2 ** (64 - bits) - 1))  # the shift copies the sign
        return folded

    x = fold(x, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    x = fold(x, 27) * (0x94D049BB133111EB - 2**64)
    return fold(x, 31)


@cache
def _keys(device: torch.device) -> Tensor:
    return _mix(torch.arange(1, BLOCK_BYTES // 4 + 1, device=device) * _GOLDEN) | 1


@lru_cache(maxsize=256)
def _layout(sizes: tuple[int, ...], device: torch.device) -> Sequence[Tensor]:
    """For each tensor: its first block among all, its blocks, and what its size adds."""
    lengths = torch.tensor(sizes, dtype=torch.int64, device="cpu")
    counts = (lengths + BLOCK_BYTES - 1) // BLOCK_BYTES
    table = torch.stack([counts.cumsum(0) - counts, counts, _mix(~lengths)])
    # CUDA has read pageable memory when the call returns. MPS reads it later, once it is freed.
    return table.to(device, non_blocking=device.type == "cuda").unbind()


def _block_sums(blocks: Tensor) -> Tensor:
    words = blocks.view(torch.int32).long()
    words &= 0xFFFFFFFF
    words *= _keys(blocks.device)[: words.shape[1]]
    return words.sum(1)


def _chunks(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """All their bytes in order, with zeros after each tensor up to a whole block."""
    zeros = tensors[0].new_zeros(BLOCK_BYTES, dtype=torch.uint8)
    pieces: list[Tensor] = []
    size = 0
    for tensor in tensors:
        for piece in bytes_of(tensor).split(CHUNK_BYTES) if tensor.numel() else ():  # type: ignore[no-untyped-call]
            if size + len(piece) > CHUNK_BYTES:
                yield torch.cat(pieces)
                pieces, size = [], 0
            padding = -len(piece) % BLOCK_BYTES
            pieces += [piece, zeros[:padding]] if padding else [piece]
            size += len(piece) + padding
    if pieces:
        yield torch.cat(pieces)
