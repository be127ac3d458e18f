"""device= and pin_memory=. Without a GPU, doubles stand in for CUDA's memory and streams."""

import contextlib
import gc
import re
import weakref
from collections import OrderedDict, UserDict, deque, namedtuple
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
import torch
import torchgen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data._utils.pin_memory import pin_memory

import stoker
from stoker import transforms as T
from stoker._execute import devices

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), np.uint8)
DATASET = stoker.ImageArray(IMAGES, range(100), T.Compose([T.RandomCrop(12), T.ToTensor()]))


def loader_of(**arguments):
    return stoker.DataLoader(DATASET, 16, shuffle=True, seed=0, threads=1, **arguments)


def test_batches_reach_the_device_in_their_format():
    loader = loader_of(device="meta", channels_last=True, dtype=torch.bfloat16)
    for (images, labels), info in loader.with_info():
        assert (images.device.type, labels.device.type, images.dtype) == (
            "meta",
            "meta",
            torch.bfloat16,
        )
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert info.valid.all()


def test_containers_keep_their_types():
    pair = namedtuple("Pair", "left right")
    batch = OrderedDict(a=pair(torch.ones(1), ["text", (torch.ones(1), 3)]))
    moved = devices.Transfer(batch, torch.device("meta"), None).result()
    assert (type(moved), moved["a"].right[0], moved["a"].right[1][1]) == (OrderedDict, "text", 3)
    assert moved["a"].left.is_meta and moved["a"].right[1][0].is_meta
    assert not batch["a"].left.is_meta


@pytest.mark.parametrize(
    "device",
    [
        "gpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
        ),
    ],
)
def test_a_missing_device_is_named(device):
    with pytest.raises(stoker.UsageError, match=device):
        loader_of(device=device)


@pytest.mark.parametrize("arguments", [{}, {"dtype": "bfloat16", "channels_last": True}])
def test_pinned_batches_are_written_into_torchs_own_tensors_once(monkeypatch, arguments):
    supplied = []

    def pinned_bytes(count):
        memory = torch.empty(count, dtype=torch.uint8)
        supplied.append(weakref.ref(memory.untyped_storage()))
        return memory

    monkeypatch.setattr(devices, "can_pin", lambda: True)
    monkeypatch.setattr(devices, "pinned_bytes", pinned_bytes)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    loader, plain = loader_of(pin_memory=True, **arguments), loader_of(**arguments)
    held = [batch for _ in range(3) for batch in loader]
    wanted = [batch for _ in range(3) for batch in plain]
    torch.testing.assert_close(held, wanted, rtol=0, atol=0, check_stride=True)
    storages = [storage() for storage in supplied]
    direct = [any(images.untyped_storage() is s for s in storages) for images, _ in held]
    assert all(direct[3:])
    del held, storages, loader
    gc.collect()
    assert not any(storage() for storage in supplied)


def test_a_copy_starts_a_batch_early_and_is_awaited_on_delivery(monkeypatch):
    log = []

    class Stream:
        def record_event(self):
            log.append("copy")
            return log.count("copy")

        def wait_event(self, event):
            log.append(f"wait {event}")

    monkeypatch.setattr(devices, "copy_stream", lambda device: Stream())
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream())
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: log.append("record"))
    monkeypatch.setattr(stoker._execute.executors.NativeExecutor, "ready", lambda self: True)
    loader = loader_of(device="cpu")
    batches = iter(loader)
    first = next(batches)
    assert log == ["copy", "wait 1", "record", "record", "copy"]
    assert loader.state_dict()["delivered"] == 16
    torch.testing.assert_close([first, *batches], list(loader_of()), rtol=0, atol=0)
    assert log.count("copy") == 7 and log[-3] == "wait 7"


def test_each_gpu_keeps_one_copying_stream(monkeypatch, request):
    request.addfinalizer(devices._stream_of.cache_clear)
    devices._stream_of.cache_clear()
    monkeypatch.setattr(torch.cuda, "Stream", lambda gpu: [gpu])
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    streams = [devices.copy_stream(torch.device(name)) for name in ("cuda:0", "cuda:1", "cuda")]
    assert streams == [[0], [1], [1]] and streams[1] is streams[2]


def test_a_tensor_that_is_on_a_device_is_not_pinned():
    tensor = torch.ones(1, device="meta")
    assert devices.pin([tensor])[0] is tensor


@pytest.mark.parametrize("default_device", ["cpu", "meta"])
def test_pinned_memory_is_on_the_host_and_is_never_filled(monkeypatch, request, default_device):
    """torch fills in deterministic mode inside `empty` and `resize_`, whatever the allocator."""
    requests, filled = [], []

    class Host(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if options.pop("pin_memory", False):
                requests.append(options["device"].type)
            result = operator(*arguments, **options)
            if re.match(r"aten\.(new_)?(empty|resize|fill|zero|full)", str(operator)):
                filled.append(result.numel())
            return result

    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert torch.empty(64, dtype=torch.uint8).min() == 255
    with torch.device(default_device), Host():
        memory = devices.pinned_bytes(1 << 26)
    assert (requests, sum(filled)) == (["cpu"], 0)
    assert memory.numpy().shape == (1 << 26,) and memory.numpy()[::4096].min() != 255


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_tensors_that_have_record_stream_get_it(monkeypatch):
    schema = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    kernels = re.search(r"- func: record_stream\(.*?\n\n", schema.read_text(), re.DOTALL)[0]
    assert "CUDA" in kernels and not re.search("Sparse|Nested|Quantized|Composite", kernels)
    streams, copied_on, recorded = [], [], []

    class Stream:
        record_event = wait_event = lambda self, *event: self

    @contextlib.contextmanager
    def on(stream):
        streams.append(stream)
        yield
        streams.pop()

    side = Stream()
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream())
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: "default")
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, _: recorded.append(self))
    monkeypatch.setattr(
        torch.Tensor, "to", lambda self, *_, **__: copied_on.append(streams[-1]) or self
    )
    dense = torch.eye(2)
    batch = [dense, dense.to_sparse(), dense.to_sparse_csr(), torch.nested.nested_tensor([dense])]
    devices.Transfer(batch, torch.device("cuda"), side).result()
    assert [tensor is dense for tensor in recorded] == [True]
    assert copied_on == [side, "default", "default", "default"]


def test_pinning_reaches_what_torchs_reaches(monkeypatch):
    class OwnWay(UserDict):
        def pin_memory(self):
            return "its own way"

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self, *device: "pinned")
    one = torch.ones(1)
    batch = [deque([one], 3), MappingProxyType({"a": one}), range(2), b"x"]
    assert repr(devices.pin(batch)) == repr(pin_memory(batch))
    # Older releases of torch turn a tuple into a list, and pass over a mapping's own method.
    assert devices.pin([OwnWay(a=one), (one,)]) == ["its own way", ("pinned",)]


@pytest.mark.gpu
def test_on_a_gpu_grown_memory_is_pinned_and_sparse_batches_arrive():
    assert devices.pinned_bytes(1000).is_pinned()
    (batch,) = stoker.DataLoader([torch.eye(2).to_sparse()], batch_size=None, device="cuda")
    assert torch.equal(batch.to_dense().cpu(), torch.eye(2))


@pytest.mark.gpu
@pytest.mark.parametrize("arguments", [{"device": "cuda"}, {"pin_memory": True}])
def test_on_a_gpu_no_buffer_is_reused_before_its_copy(arguments):
    got = []
    for images, _ in loader_of(**arguments):
        assert images.is_cuda or images.is_pinned()
        torch.cuda._sleep(10_000_000)
        got.append(images.to("cuda", non_blocking=True).clone())
    assert torch.equal(torch.cat(got).cpu(), torch.cat([images for images, _ in loader_of()]))
