"""The core's fingerprint and its form in torch operations agree, on any tensor and any batch."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from stoker._job.ledger import device
from stoker._job.ledger.fields import fields_of, sample_indices
from stoker._job.ledger.values import Values, dense

DTYPES = [
    *(torch.bool, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.float16),
    *(torch.float32, torch.float64, torch.complex64, torch.complex128, torch.float8_e4m3fn),
]


def on_host(tensor):
    return Values.of([tensor]).result()[0]


def unsigned(numbers):
    return [number % 2**64 for number in numbers.tolist()]


def views(dtype):
    size = torch.empty(0, dtype=dtype).element_size()
    most = 2 if dtype == torch.bool else 256
    noise = torch.randint(most, (5, 6, 7, 37 * size), generator=torch.Generator().manual_seed(0))
    whole = noise.to(torch.uint8).view(dtype)
    return [
        *(whole, whole.permute(0, 2, 3, 1), whole.contiguous(memory_format=torch.channels_last)),
        *(whole[1:, ::2, :, 3:], whole[:, 0, 0, 1], whole[:1, :1, :1, 1:2], whole[2, 2, 2, 2]),
        *(whole[0, 0, 0].expand(3, 37), whole[:, :0], whole.flatten()[1:4097].view(2, -1)),
    ]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("chunk", [device.CHUNK_BYTES, 2 * device.BLOCK_BYTES])
def test_both_forms_give_the_fingerprint_of_the_bytes_in_order(dtype, chunk, monkeypatch):
    monkeypatch.setattr(device, "CHUNK_BYTES", chunk)
    tensors = views(dtype)
    contents = [
        bytes(
            tensor.clone()
            .flatten()
            .contiguous()
            .view(-1, 1)
            .clone()
            .view(torch.uint8)
            .flatten()
            .tolist()
        )
        for tensor in tensors
    ]
    wanted = Values.of_bytes(contents).result()
    assert Values.of(tensors).result() == wanted
    assert unsigned(device.fingerprints([dense(tensor) for tensor in tensors])) == wanted
    for tensor in (tensor for tensor in tensors if tensor.ndim):
        rows = [on_host(row) for row in tensor]
        assert Values.of_rows(tensor).result() == rows
        assert unsigned(device.row_fingerprints(dense(tensor))) == rows


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(3, 3, 128, 64), (3, 3, 101, 131), (2, 4, 50, 51), (3, 601, 3, 3), (2, 5, 2, 2), (5, 3, 7, 7)],
)
def test_channels_last_has_the_same_fingerprint(dtype, shape):
    source = torch.Generator().manual_seed(0)
    plain = torch.randint(2**31, shape, generator=source).to(dtype)
    turned = plain.contiguous(memory_format=torch.channels_last)
    assert on_host(turned) == on_host(plain)
    assert Values.of_rows(turned).result() == Values.of_rows(plain).result()


def test_the_form_for_devices_reads_no_value():
    """A meta tensor has none, so any step that would wait for a GPU raises."""
    tensors = [torch.empty(shape, device="meta") for shape in [(3,), (70, 50), (0,)]]
    assert device.fingerprints(tensors).shape == (3,)
    assert device.row_fingerprints(tensors[1]).shape == (70,)


def test_masks_with_equally_many_ones_differ():
    source = torch.Generator().manual_seed(0)
    masks = [(torch.randperm(2048, generator=source) < 1024).float() for _ in range(1000)]
    assert len(set(Values.of(masks).result())) == 1000


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors():
    eye = torch.eye(3)
    halves = torch.sparse_coo_tensor([[2, 0, 2, 1], [2, 0, 2, 1]], [0.5, 1, 0.5, 1])
    assert on_host(halves) == on_host(eye.to_sparse_csr()) != on_host((2 * eye).to_sparse())
    assert on_host((eye * 1j).conj()) == on_host((eye * 1j).conj().resolve_conj())
    ragged = [torch.nested.nested_tensor([eye, eye[:2] * k], layout=torch.jagged) for k in (1, 2)]
    assert len({Values.of_rows(tensor).result()[0] for tensor in ragged}) == 2

    freed = torch.nn.Parameter(eye.clone())
    assert on_host(freed) == on_host(eye)
    freed.untyped_storage().resize_(0)  # as FSDP does, and could not after numpy()
    assert on_host(freed) == on_host(eye.to("meta")) == on_host(torch.empty(0))


def test_any_batch_has_fields():
    @dataclass
    class Boxes:
        corners: list
        scale: float

    image = np.arange(12, dtype=np.int16).reshape(2, 6)[:, ::2]
    batch = {"image": image, "names": ("a", "\udcff"), "boxes": Boxes([torch.ones(3, 4)], 0.5)}
    batch |= {"ids": [4, 5], "nothing": None, "self": [], "objects": np.array(["x", "y"])}
    fields = {field.name: field for field in fields_of(batch, samples=2)}
    assert {name: (f.dtype, f.shape, len(f.rows.result())) for name, f in fields.items()} == {
        "batch[image]": ("int16", (2, 3), 2),
        "batch[names]": ("text", (2,), 2),
        "batch[boxes].corners[0]": ("float32", (3, 4), 1),
        "batch[boxes].scale": ("float64", (), 1),
        "batch[ids]": ("int64", (2,), 2),
        "batch[objects]": ("text", (2,), 2),
    }
    as_tensor = Values.of_rows(torch.from_numpy(image))
    assert fields["batch[image]"].rows.result() == as_tensor.result()

    cycle = [torch.ones(1)]
    cycle.append(cycle)
    assert len(fields_of(cycle, samples=0)) < 10
    assert [sample_indices(given) for given in (3, [1, 2], None, ["a"], [[1], [1, 2]])] == [
        [3],
        [1, 2],
        [],
        [],
        [],
    ]
