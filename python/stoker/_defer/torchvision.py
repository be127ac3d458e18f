"""Where deferring enters torchvision: where it takes pixels out of Pillow, or normalizes.

The tensors are ordinary ones, with their values in place when the call returns.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from stoker import _core
from stoker._defer import pillow
from stoker._defer.current import current
from stoker._defer.exchange import CHANNELS, bytes_of
from stoker._defer.files import is_image_path
from stoker._defer.patches import Patch
from stoker._defer.pillow_trust import noise
from stoker._defer.stand_in import CannotRecordError, StandIn, adopt, require
from stoker._defer.tally import Tally
from stoker._defer.trust import Trust

Function = Callable[..., torch.Tensor]


def patches() -> list[Patch]:
    from torchvision.transforms import _functional_pil as pillow_kernels
    from torchvision.transforms import _functional_tensor as kernels
    from torchvision.transforms import functional

    return [
        Patch(functional, "to_tensor", _taken_over("to_tensor", _to_tensor, _try_to_tensor)),
        Patch(pillow_kernels, "adjust_hue", _taken_over("hue", _adjust_hue, _try_hue)),
        Patch(kernels, "normalize", _taken_over("normalize", _normalize, _try_normalize)),
        Patch(kernels, "convert_image_dtype", _taken_over("to float", _divide, _try_divide)),
    ]


def v2_patches() -> list[Patch]:
    from torchvision.transforms.v2 import functional
    from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY
    from torchvision.tv_tensors import Image as ImageTensor

    steps: list[tuple[Function, str, Function, Callable[[Function], list[torch.Tensor]]]] = [
        (functional.normalize, "normalize", _normalize, _try_normalize),
        (functional.to_dtype, "to float", _multiply, _try_multiply),
    ]
    hue = _taken_over("hue", _adjust_hue, _try_hue)
    return [Patch(_KERNEL_REGISTRY[functional.adjust_hue], Image.Image, hue)] + [
        Patch(_KERNEL_REGISTRY[function], kind, _taken_over(name, step, trial, kind))
        for function, name, step, trial in steps
        for kind in (torch.Tensor, ImageTensor)
    ]


def _taken_over(
    name: str,
    step: Function,
    trial: Callable[[Function], list[torch.Tensor]],
    kind: type[torch.Tensor] = torch.Tensor,
) -> Callable[[Function], Function]:
    """`step` raises one of a few errors for what it leaves to torchvision."""

    def own(value: Any, *arguments: Any, **options: Any) -> torch.Tensor:
        require(type(value) is kind)
        return step(value.as_subclass(torch.Tensor), *arguments, **options).as_subclass(kind)

    ours = step if kind is torch.Tensor else own

    def make(original: Function) -> Function:
        def agrees() -> bool:
            def results(function: Function) -> list[torch.Tensor]:
                if kind is torch.Tensor:
                    return trial(function)
                return trial(lambda value, **options: function(value.as_subclass(kind), **options))

            return all(
                type(a) is type(b)
                and a.stride() == b.stride()
                and a.dtype == b.dtype
                and a.equal(b)
                for a, b in zip(results(original), results(ours), strict=True)
            )

        is_trusted = Trust(f"torchvision's {name}", agrees)

        @functools.wraps(original)
        def call(*arguments: Any, **options: Any) -> torch.Tensor:
            if not _is_traced() and (work := current.work) is not None and is_trusted:
                try:
                    result = ours(*arguments, **options)
                except (CannotRecordError, _core.UsageError, TypeError):
                    pass
                else:
                    work.notice_sample()
                    work.tally.add(Tally.STEPS, name)
                    return result
            return original(*arguments, **options)

        call.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return call

    return make


def _is_traced() -> bool:
    """Under torch.compile or torch.vmap, tensors have no memory of their own."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()  # noqa: SLF001


def _picture_in(image: Any) -> _core.Picture:
    require(isinstance(image, Image.Image) and type(image).__module__.startswith("PIL."))
    image.load()
    core = pillow.core_of(image)
    require(core.mode == image.mode and image.mode in CHANNELS)
    return (type(core) is StandIn and core.picture) or adopt(image.im)


def _adjust_hue(img: Any, hue_factor: float) -> Any:
    """torchvision's takes a detour through NumPy, which would need the pixels."""
    require(type(hue_factor) is float and -0.5 <= hue_factor <= 0.5)
    require(getattr(img, "mode", None) == "RGB")
    picture = _picture_in(img).hue_shifted(int(hue_factor * 255) % 256)
    return pillow.image_of(picture, False, current.work is not None)


def _to_tensor(pic: Any) -> torch.Tensor:
    require(torch.get_default_dtype() is torch.float32)
    picture = _picture_in(pic)
    width, height = picture.size
    # The stride of an axis of length 1 is arbitrary, and yet torch chooses kernels by it.
    require(width > 1 and height > 1)
    tensor, streams = _new_floats((picture.channels, height, width))
    if picture.channels == 1:
        tensor.as_strided_(tensor.shape, (1, width, 1))
    picture.write(to_dlpack(tensor), streams)
    return tensor


def _normalize(tensor: torch.Tensor, mean: Any, std: Any, inplace: bool = False) -> torch.Tensor:
    _require_plain(tensor, torch.float32)
    require(not (inplace and tensor.is_inference()))
    result, streams = (tensor, False) if inplace else _floats_like(tensor)
    _core.normalize(to_dlpack(tensor), to_dlpack(result), _numbers(mean), _numbers(std), streams)
    if inplace:
        torch.autograd.graph.increment_version(tensor)
    return result


def _divide(image: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return _scaled(image, dtype, divides=True)


def _multiply(
    image: torch.Tensor, dtype: torch.dtype = torch.float32, scale: bool = False
) -> torch.Tensor:
    require(scale)
    return _scaled(image, dtype, divides=False)


def _scaled(image: torch.Tensor, dtype: torch.dtype, divides: bool) -> torch.Tensor:
    require(dtype is torch.float32)
    _require_plain(image, torch.uint8)
    result, streams = _floats_like(image)
    _core.scale_bytes(to_dlpack(image), to_dlpack(result), divides, streams)
    return result


def _require_plain(tensor: torch.Tensor, dtype: torch.dtype) -> None:
    require(type(tensor) is torch.Tensor and tensor.dtype is dtype and tensor.is_cpu)
    require(tensor.layout is torch.strided and not (tensor.requires_grad or tensor.is_nested))
    require(tensor.ndim == 3 and not tensor.is_neg())


def _numbers(values: Any) -> Any:
    if type(values) in (list, tuple):
        return values
    require(getattr(values, "ndim", 0) == 1 and not getattr(values, "requires_grad", False))
    return values.tolist()


def _new_floats(shape: tuple[int, ...]) -> tuple[torch.Tensor, bool]:
    """And whether to write them past the CPU's caches."""
    work = current.work
    if work is None or work.columns is None:
        return torch.empty(shape, dtype=torch.float32, device="cpu"), False
    return work.columns.new_floats(shape, work.row())


def _floats_like(tensor: torch.Tensor) -> tuple[torch.Tensor, bool]:
    require(min(tensor.shape[1:]) > 1)
    if not tensor.is_contiguous():
        return torch.empty_like(tensor, dtype=torch.float32), False
    result, streams = _new_floats(tuple(tensor.shape))
    if len(tensor) == 1:
        require(tensor.stride(0) in (1, tensor.numel()))
        result.as_strided_(tensor.shape, tensor.stride())
    return result, streams


def _every_byte() -> list[torch.Tensor]:
    """In each layout."""
    values = (torch.arange(3 * 272, device="cpu") % 256).to(torch.uint8)
    planes = [values.view(channels, -1, 17) for channels in (3, 1)]
    return planes + [values.view(-1, 17, channels).permute(2, 0, 1) for channels in (3, 1)]


def _noise() -> Image.Image:
    return Image.frombytes("RGB", (40, 32), bytes_of(noise("RGB", (40, 32))))


def _try_to_tensor(function: Function) -> list[torch.Tensor]:
    return [function(_noise()), function(_noise().getchannel(0))]


def _try_hue(function: Callable[..., Any]) -> list[torch.Tensor]:
    image = _noise()
    image.info["note"] = "which the result does not inherit"
    results = [function(image, hue_factor=turn) for turn in (-0.5, -0.0731, 0.002, 0.31)]
    return [torch.from_numpy(np.append(one, len(one.info))) for one in results]


def _try_normalize(function: Function) -> list[torch.Tensor]:
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    return [
        function(values.float() / 255, mean=mean[: len(values)], std=std[: len(values)])
        for values in _every_byte()
    ]


def _try_divide(function: Function) -> list[torch.Tensor]:
    return [function(values, dtype=torch.float32) for values in _every_byte()]


def _try_multiply(function: Function) -> list[torch.Tensor]:
    return [function(values, dtype=torch.float32, scale=True) for values in _every_byte()]


def reading_patches() -> list[Patch]:
    """torchvision.io reads files in C++."""

    def make(original: Callable[[Any], torch.Tensor]) -> Callable[[Any], torch.Tensor]:
        @functools.wraps(original)
        def read_file(path: Any) -> torch.Tensor:
            work = current.work
            data = work.content(path) if work is not None and is_image_path(path) else None
            return torch.frombuffer(bytearray(data), dtype=torch.uint8) if data else original(path)

        read_file.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return read_file

    modules = (sys.modules["torchvision.io"], sys.modules["torchvision.io.image"])
    return [Patch(module, "read_file", make) for module in modules]
