"""albumentations' pipelines as steps, and the native steps that could replace their first ones."""

import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

# By OpenCV's numbers. Pillow's bilinear filter averages over an area when it shrinks.
_FILTERS = {0: "NEAREST", 2: "BICUBIC", 4: "LANCZOS", 6: "NEAREST"}


@dataclass(eq=False, repr=False)
class Adapter:
    """Calls a pipeline as torchvision calls a step."""

    pipeline: Any

    def __call__(self, image: object) -> Any:
        # A copy, because the array that Pillow lends is read-only.
        pixels = image if isinstance(image, np.ndarray) else np.array(image)
        return self.pipeline(image=pixels)["image"]

    def __repr__(self) -> str:
        return repr(self.pipeline)


def is_pipeline(value: object) -> bool:
    """Whether it is one of albumentations' transforms or groups of them."""
    return any(_name_of(kind) in ("BaseCompose", "BasicTransform") for kind in type(value).__mro__)


def advice(step: object) -> str | None:
    """For a step that is or holds a pipeline that begins with a crop or resize: what to write."""
    found = {id(pipeline): (name, pipeline) for name, pipeline in _pipelines("pipeline", step, 3)}
    if len(found) != 1:
        return None
    [(name, pipeline)] = found.values()
    if pipeline.p < 1 or pipeline.processors:
        return None
    rest = list(pipeline.transforms)
    lines: list[str] = []
    while rest and (line := _crop_or_resize(rest[0]) or (_flip(rest[0]) if lines else None)):
        lines.append(line)
        del rest[0]
    if not lines:
        return None
    lines += _ending(rest) or [f"A.Compose({name}.transforms[{len(lines)}:])"]
    code = [
        "import albumentations as A",
        "from stoker import transforms as T",
        "transform = T.Compose([",
        *(f"    {line}," for line in lines),
        "])",
    ]
    # A wrapper that stayed would hand the new steps an array, and hide them from the planner.
    bare = step is pipeline or isinstance(step, Adapter)
    place = "its place" if bare else "the place of the whole step, wrapper and all"
    return (
        "Stoker can run the first steps of this albumentations pipeline natively, as it decodes. "
        "The pixels will be Pillow's rather than OpenCV's. With the A.Compose as "
        f"`{name}`, put this in {place}:\n\n" + "\n".join(f"    {line}" for line in code)
    )


def _name_of(kind: type) -> str | None:
    return kind.__name__ if kind.__module__.startswith("albumentations.") else None


def _pipelines(name: str, value: object, depth: int) -> Iterator[tuple[str, Any]]:
    if _name_of(type(value)) == "Compose":
        yield name, value
    elif depth > 0 and callable(value) and not isinstance(value, type) and not is_pipeline(value):
        for inner_name, inner in _held_by(value):
            yield from _pipelines(inner_name, inner, depth - 1)


def _held_by(holder: object) -> list[tuple[str, Any]]:
    """What a callable may call, under its variable's name where it has one."""
    if inspect.isfunction(holder):
        names = [name for name in holder.__code__.co_names if name in holder.__globals__]
        cells = zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True)
        return [
            *((name, holder.__globals__[name]) for name in names),
            *((name, _content(cell)) for name, cell in cells),
            *(("pipeline", default) for default in holder.__defaults__ or ()),
        ]
    if isinstance(holder, functools.partial):
        held = [holder.func, *holder.args, *holder.keywords.values()]
    else:
        held = list(getattr(getattr(holder, "__self__", holder), "__dict__", {}).values())
    return [("pipeline", value) for value in held]


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _crop_or_resize(step: Any) -> str | None:
    kind = _name_of(type(step))
    if kind is None or step.p < 1:
        return None
    how = _FILTERS.get(getattr(step, "interpolation", 1))
    more = f", interpolation=T.InterpolationMode.{how}" if how else ""
    if kind == "RandomResizedCrop":
        size, scale, ratio = tuple(step.size), tuple(step.scale), tuple(step.ratio)
        return f"T.RandomResizedCrop({size}, scale={scale}, ratio={ratio}{more})"
    if kind in ("Resize", "CenterCrop", "RandomCrop") and not getattr(step, "pad_if_needed", False):
        return f"T.{kind}(({step.height}, {step.width}){more})"
    if kind == "SmallestMaxSize" and isinstance(step.max_size, int):
        return f"T.Resize({step.max_size}{more})"
    if kind == "LongestMaxSize" and isinstance(step.max_size, int):
        return f"T.Resize(None, max_size={step.max_size}{more})"
    return None


def _flip(step: Any) -> str | None:
    kind = _name_of(type(step))
    return f"T.Random{kind}(p={step.p})" if kind in ("HorizontalFlip", "VerticalFlip") else None


def _ending(steps: list[Any]) -> list[str] | None:
    """The native form of the usual last two steps, if nothing else is left."""
    if [(_name_of(type(step)), step.p) for step in steps] != [("Normalize", 1), ("ToTensorV2", 1)]:
        return None
    normalize = steps[0]
    if getattr(normalize, "normalization", "standard") != "standard":
        return None
    if normalize.max_pixel_value != 255:
        return None
    return ["T.ToTensor()", f"T.Normalize({normalize.mean}, {normalize.std})"]
