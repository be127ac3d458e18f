"""Which objects the core can stand in for. Nothing here imports torch or torchvision."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stoker import _core
from stoker._base.pillow import compose
from stoker._core import Step, UsageError
from stoker.transforms import _albumentations, _torchvision
from stoker.transforms._arguments import number
from stoker.transforms._base import PACKAGE, V1, V2, needs_pillow

_NAMES = {
    PACKAGE: {*_torchvision.KINDS, "Compose", "RandomApply"},
    V1: {*_torchvision.KINDS, "Compose", "RandomApply"},
    V2: {*_torchvision.KINDS, *_torchvision.V2_ONLY, "Compose", "RandomApply"},
    "torch.nn": {"Sequential"},
}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_METHODS = (
    "__call__",
    "_augmentation_space",
    "to_core",
    "forward",
    "get_params",
    "make_params",
    "transform",
)


class UnknownStepError(TypeError):
    """The step may compute anything. The message is one sentence."""


class Split(NamedTuple):
    native: list[Step]
    python: list[Any]
    obstacle: Exception | None  # Why the step after the native ones is not native.


def flatten(steps: Iterable[Any]) -> Iterator[Any]:
    """The steps in their order, each a callable of one sample."""
    for step in steps:
        name = type(step).__name__
        if name in ("Compose", "Sequential") and _library_of(type(step)) and not _change_to(step):
            yield from flatten(step.transforms if name == "Compose" else step)
        else:
            yield _albumentations.Adapter(step) if _albumentations.is_pipeline(step) else step


def split(steps: list[Any]) -> Split:
    """Takes the longest native prefix of flattened steps that start from a Pillow image."""
    native: list[Step] = []
    form = _core.Form()
    for place, step in enumerate(steps):
        try:
            candidate = native_step(step)
            form = candidate.after(form)
        except (UnknownStepError, UsageError) as error:
            # Its traceback would hold all callers in a cycle, and so keep their workers alive.
            obstacle = type(error)(str(error))
            return Split(native, [*_retagging(steps[:place]), *steps[place:]], obstacle)
        native.append(candidate)
    return Split(native, [], None)


def native_step(step: Any) -> Step:
    """Raises UnknownStepError, or UsageError for an argument that the core does not reproduce."""
    kind = type(step)
    library = _library_of(kind)
    if library is None:
        base = next(filter(_library_of, kind.__mro__), None)
        raise UnknownStepError(
            f"It is a subclass of {base.__name__}, and may compute anything."
            if base
            else "Stoker has no native form of it."
        )
    if change := _change_to(step):
        raise UnknownStepError(f"It has {change}, and may compute anything.")
    if needs_pillow(kind):
        raise UnknownStepError(
            "The installed Pillow computes other pixels than any release that Stoker knows."
        )
    if kind.__name__ == "RandomApply":
        return _random_apply(step)
    if library == PACKAGE:
        own: Step = step.to_core()
        return own
    try:
        return _torchvision.step_of(step, library)
    except (AttributeError, TypeError) as error:  # As from a release that stores other things.
        raise UnknownStepError(
            "It holds its arguments in a form that Stoker cannot read."
        ) from error


def native(transform: object) -> _core.Compose:
    """The core's form of a transform, or of None. Raises unless every step is native."""
    steps = list(flatten([] if transform is None else [transform]))
    prefix, _, obstacle = split(steps)
    if obstacle is not None:
        error = UsageError if isinstance(obstacle, UsageError) else TypeError
        raise error(f"Stoker cannot run the step {steps[len(prefix)]!r:.100} natively. {obstacle}")
    return compose(prefix)


def _random_apply(step: Any) -> Step:
    inner = []
    for item in flatten(step.transforms):
        try:
            inner.append(native_step(item))
        except UnknownStepError:
            raise UnknownStepError(f"It holds {item!r:.60}, which is not native.") from None
    return Step.random_apply(inner, number("p", step.p))


def _library_of(kind: type) -> str | None:
    """Where the class comes from, if it is one that the core knows."""
    for library in (PACKAGE, V2, V1, "torch.nn"):
        if f"{kind.__module__}.".startswith(f"{library}."):
            return library if kind.__name__ in _NAMES[library] else None
    return None


def _change_to(step: object) -> str | None:
    """What a user has done to an object of a known class that may change its results."""
    kind = type(step)
    if any(getattr(step, name, None) for name in _HOOKS):
        return "a hook"
    arguments = getattr(kind, "__dataclass_fields__", ())
    for name in vars(step):
        if hasattr(kind, name) and name not in arguments:
            return f"its own {name}"
    for name in _METHODS:
        if hasattr(kind, name):
            # Unlike __module__, this is not copied by functools.wraps.
            home = getattr(getattr(kind, name), "__globals__", {}).get("__name__", "")
            if home.partition(".")[0] not in ("stoker", "torch", "torchvision"):
                return f"a patched {name}"
    return None


def _retagging(prefix: list[Any]) -> list[Any]:
    """The core makes plain tensors, so v2's ToImage runs again to give the next step its type."""
    for step in reversed(prefix):
        if _library_of(type(step)) == V2 and type(step).__name__ in ("ToImage", "ToPureTensor"):
            return [step] if type(step).__name__ == "ToImage" else []
    return []
