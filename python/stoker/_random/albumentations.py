"""Which generators albumentations' steps draw from while the loader runs a user's code.

Each step owns two generators, which would repeat in every worker and epoch. So inside the loader
the steps draw from the global generators, which are keyed. There are two exceptions, both for the
user's own seeding:

- A step that the user's code seeds inside the loader keeps its own generators.
- Pipelines with one `seed` draw alike. Their draws follow that seed and the sample's place, or
  where the loader has a seed of its own, each replays the draws of the first that is called.
"""

import functools
import random
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator

_BASES = {
    "albumentations.core.transforms_interface": "BasicTransform",
    "albumentations.core.composition": "BaseCompose",
}
_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
# By how many calls a pipeline may lag behind its twin, in a stream.
_CALLS_KEPT = 256


class Place(NamedTuple):
    """Which sample is being made, in terms that do not depend on any seed."""

    loader: int
    epoch: int
    batch: int
    row: int


class _Uses:
    """The loaders that have used a pipeline since it was last seeded."""

    def __init__(self, generator: object, earlier: "_Uses | None") -> None:
        self.generator = generator
        self._earlier_loaders = set() if earlier is None else earlier.loaders()
        self._starts: dict[int, tuple[int, int]] = {}  # each loader's number, and its first epoch

    def loaders(self) -> set[int]:
        return self._earlier_loaders | self._starts.keys()

    def count_from_seeding(self, place: Place) -> tuple[int, int]:
        """Another loader or epoch draws anew, and seeding the pipeline again starts over."""
        first_epoch = place.epoch if place.loader in self._earlier_loaders else 0
        number, first_epoch = self._starts.setdefault(
            place.loader, (len(self._starts), first_epoch)
        )
        return number, place.epoch - first_epoch


_uses: weakref.WeakKeyDictionary[Any, _Uses] = weakref.WeakKeyDictionary()


def _generators_at(place: Place, pipeline: Any, call: int) -> dict[str, object]:
    uses, own = _uses.get(pipeline), vars(pipeline).get("py_random")
    if uses is None or uses.generator is not own:
        uses = _uses[pipeline] = _Uses(own, uses)
    python = random.Random(repr((pipeline.seed, uses.count_from_seeding(place), place[2:], call)))
    return {"py_random": python, "random_generator": np.random.default_rng(python.getrandbits(128))}


class Scope:
    """What albumentations has done within one sample, or within one pass over a stream."""

    def __init__(self) -> None:
        self.seeded_here: weakref.WeakSet[Any] = weakref.WeakSet()
        self.is_unseeding = False
        self.is_in_pipeline = False
        # The generators of the pipeline that is running, by their names, unless they are global.
        self.replay: dict[str, Any] | None = None
        self._calls: Counter[int] = Counter()  # by the pipeline's id
        self._starts: dict[tuple[Any, int], tuple[Any, Any]] = {}  # by the seed and the call

    def begin_call(self, pipeline: Any, place: Place | None) -> None:
        call = self._calls[id(pipeline)]
        self._calls[id(pipeline)] += 1
        if place is not None:
            self.replay = _generators_at(place, pipeline, call)
            return
        start = self._starts.get((pipeline.seed, call))
        if start is None:
            self._starts[pipeline.seed, call] = _PYTHON.getstate(), get_bit_generator().state
            self._starts.pop((pipeline.seed, call - _CALLS_KEPT), None)
            return
        python, numpy = random.Random(0), type(get_bit_generator())(0)
        python.setstate(start[0])
        numpy.state = start[1]
        self.replay = {"py_random": python, "random_generator": np.random.Generator(numpy)}


class Hooks:
    """They are on albumentations' classes, so no pipeline can hide."""

    def __init__(self) -> None:
        self.are_installed = False
        self.is_keyed = False
        self.scope: Scope | None = None  # made when a step first needs it
        self.place: Place | None = None

    def install(self) -> bool:
        """True if albumentations is newly imported."""
        if self.are_installed or any(module not in sys.modules for module in _BASES):
            return False
        for module, name in _BASES.items():
            base = getattr(sys.modules[module], name)
            for generator in ("py_random", "random_generator"):
                setattr(base, generator, self._stand_in(generator))
            for kind in set(_family(base)):
                if "__call__" in vars(kind):
                    kind.__call__ = self._calling(kind.__call__)
                if "set_random_seed" in vars(kind):
                    kind.set_random_seed = self._seeding(kind.set_random_seed)
        self.are_installed = True
        return True

    def _own_scope(self) -> Scope:
        self.scope = self.scope or Scope()
        return self.scope

    def _stand_in(self, name: str) -> property:
        def read(step: object) -> Any:
            scope = self.scope
            if not self.is_keyed or (scope is not None and step in scope.seeded_here):
                if name not in vars(step):
                    raise AttributeError(name)
                return vars(step)[name]
            if scope is not None and scope.replay is not None:
                return scope.replay[name]
            return _PYTHON if name == "py_random" else np.random.Generator(get_bit_generator())

        def write(step: object, generator: object) -> None:
            vars(step)[name] = generator
            if self.is_keyed:
                scope = self._own_scope()
                (scope.seeded_here.discard if scope.is_unseeding else scope.seeded_here.add)(step)

        return property(read, write)

    def _seeding(self, set_random_seed: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(set_random_seed)
        def seed_step(step: object, seed: int | None) -> None:
            if not self.is_keyed or seed is not None:
                return set_random_seed(step, seed)
            scope = self._own_scope()
            before, scope.is_unseeding = scope.is_unseeding, True
            try:
                return set_random_seed(step, seed)
            finally:
                scope.is_unseeding = before

        return seed_step

    def _calling(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def call_step(step: object, /, *args: object, **kwargs: object) -> Any:
            if not self.is_keyed or getattr(step, "seed", None) is None:
                return call(step, *args, **kwargs)
            scope = self._own_scope()
            if scope.is_in_pipeline or step in scope.seeded_here:
                return call(step, *args, **kwargs)
            scope.begin_call(step, self.place)
            scope.is_in_pipeline = True
            try:
                return call(step, *args, **kwargs)
            finally:
                scope.is_in_pipeline, scope.replay = False, None

        return call_step


def _family(kind: Any) -> Iterator[Any]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _family(subclass)
