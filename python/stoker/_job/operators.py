"""Traces one step's operators for `stoker repro`. src/stoker/repro/trace.h describes the file."""

import inspect
import linecache
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from stoker._job import ledger
from stoker._job.draws import DrawWatch
from stoker._job.ledger.device import is_capturing
from stoker._job.ledger.facts import rank_and_size
from stoker._job.ledger.values import Values, unobserved
from stoker._job.watch.agent import agent

# A trace keeps only its latest operators: that of step 0 begins with the script, and may be huge.
_MOST_OPERATORS = 500_000
_UNINITIALIZED = re.compile(r"_?(new_)?empty|resize|_resize")
_LIBRARIES = (f"{Path(__file__).parents[1]}/", f"{Path(torch.__file__).parent}/")
_PLAIN = (int, float, complex, str, type(None), torch.dtype, torch.device, torch.memory_format)


class _Site(NamedTuple):
    module: str = ""
    module_class: str = ""
    file: str = ""
    line: int = 0


class _Call(NamedTuple):
    """The first columns of a trace's line."""

    name: str
    kind: str
    direction: str
    arguments: str
    inputs: str
    outputs: str


def _tensors(values: Sequence[object]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _form(value: object) -> str:
    """An argument without its content, and without any address."""
    if isinstance(value, Tensor):
        return f"{value.dtype}{[] if value.is_nested else list(value.shape)}".removeprefix("torch.")
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_form, value))}]"
    return repr(value) if isinstance(value, _PLAIN) else type(value).__name__


def _storage(tensor: Tensor) -> int:
    try:
        return tensor.untyped_storage().data_ptr() or id(tensor)
    except (RuntimeError, NotImplementedError):
        return id(tensor)


def _contents(tensors: list[Tensor]) -> list[tuple[int, int]]:
    return list(zip(Values.of(tensors).result(), map(_storage, tensors), strict=True))


def _kind(operator: OpOverload, given: dict[str, object]) -> str:
    if _UNINITIALIZED.match(operator.__name__):
        return "uninitialized"
    # Attention and recurrent kernels have the tag whether they drop anything or not.
    drops = given.get("dropout_p", given.get("dropout", "attention" not in operator.__name__))
    return "random" if torch.Tag.nondeterministic_seeded in operator.tags and drops else "plain"


@cache
def _computes(operator: object) -> bool:
    """Whether the operator computes its outputs from its inputs, as no view or collective does."""
    if not isinstance(operator, OpOverload):
        return False
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    return not is_view and "c10d" not in operator.namespace and operator.namespace != "profiler"


@cache
def _is_users(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and not agent.is_library(path)


def _column(text: str) -> str:
    """Escapes what would break a trace's line, in the form in which reports escape the rest."""
    return re.sub(r"[\t\r\n\udc80-\udcff]", lambda odd: f"\\x{ord(odd[0]) & 0xFF:02x}", text)


class _Sites:
    """Finds the module and the user's line that run an operator.

    It reads the stack, because torch.compile would compile a hook on modules into the model.
    """

    def __init__(self) -> None:
        self._names: dict[int, dict[int, str]] = {}
        self._forward: dict[int, _Site] = {}

    def current(self) -> tuple[_Site, bool]:
        """The running operator's site, and whether it runs in the backward pass.

        In the backward pass, the site is that of the operator's forward counterpart.
        """
        here = self._from_stack()
        # Autograd has numbered this operator's node already, if it makes one.
        number = torch.autograd._get_sequence_nr() - 1  # type: ignore[attr-defined]  # noqa: SLF001
        self._forward.setdefault(number, here)
        node = torch._C._current_autograd_node()  # noqa: SLF001
        if node is None:
            return here, False
        forward = self._forward.get(node._sequence_nr(), here)  # noqa: SLF001
        # The user's own backward(), or a hook, has a line that says more.
        return forward._replace(file=here.file, line=here.line) if here.file else forward, True

    def _from_stack(self) -> _Site:
        modules, file, line = [], "", 0
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_name != "_engine_run_backward":
            if frame.f_code is nn.Module._call_impl.__code__:  # noqa: SLF001
                modules.append(frame.f_locals["self"])
            elif not file and _is_users(frame.f_code.co_filename):
                file, line = frame.f_code.co_filename, frame.f_lineno
            # Lightning calls this in place of the model, whose names the ledger uses.
            if frame.f_code.co_name == "training_step":
                owner = frame.f_locals.get("self")
                modules += [owner] if isinstance(owner, nn.Module) else []
            frame = frame.f_back
        if not modules:
            return _Site(file=file, line=line)
        root = modules[-1]
        if isinstance(root, nn.parallel.DistributedDataParallel):
            root = root.module
        if id(root) not in self._names:
            self._names[id(root)] = {id(module): name for name, module in root.named_modules()}
        name = self._names[id(root)].get(id(modules[0]), "")
        return _Site(name, type(modules[0]).__name__, file, line)


class Tracer(TorchDispatchMode):
    """Notes each operator's inputs and outputs. One that cannot be described runs unnoted.

    With the name of a global generator, it notes only the operators and lines that draw from that.
    """

    supports_higher_order_operators = True

    def __init__(self, folder: str, generator: str = "") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._folder = folder
        self._sites = _Sites()
        self._calls: deque[tuple[_Call, _Site]] = deque(maxlen=_MOST_OPERATORS)
        self._draws = DrawWatch(generator, _is_users, self._note_line) if generator else None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Keeps torch.compile on in the traced step, which would otherwise give other results."""
        return True

    def __torch_dispatch__(
        self,
        operator: OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if torch.utils.data.get_worker_info() is not None or is_capturing():
            return operator(*args, **kwargs)
        try:
            with unobserved():
                finish = self._begin(operator, args, kwargs)
        except Exception:
            finish = None
        result = operator(*args, **kwargs)
        if finish is not None:
            with suppress(Exception), unobserved():
                finish(result)
        return result

    def _begin(
        self, operator: OpOverload, args: Sequence[object], kwargs: dict[str, object]
    ) -> Callable[[object], None] | None:
        """Takes the inputs now, since the operator may write over them."""
        site, is_backward = self._sites.current()
        if not _computes(operator):
            return None
        if self._draws is not None:
            return self._begin_draw(self._draws, operator, site, is_backward)
        parameters = operator._schema.arguments  # noqa: SLF001
        given = dict(zip((one.name for one in parameters), args, strict=False)) | kwargs
        passed = [(one, given.get(one.name)) for one in parameters]
        inputs = _contents([*_tensors([value for one, value in passed if not one.is_out])])
        targets = [value for one, value in passed if one.alias_info and one.alias_info.is_write]
        written = [*_tensors(targets)]
        form = ", ".join([*map(_form, args), *(f"{k}={_form(v)}" for k, v in kwargs.items())])

        def finish(result: object) -> None:
            made = [new for new in _tensors([result]) if not any(new is old for old in written)]
            old = {storage for _, storage in inputs} | set(map(_storage, written))
            outputs = _contents(made + written)
            call = _Call(
                str(operator),
                _kind(operator, given),
                "backward" if is_backward else "forward",
                form,
                " ".join(f"{value:x}@{storage:x}" for value, storage in inputs),
                " ".join(f"{v:x}@{s:x}{'' if s in old else '+'}" for v, s in outputs),
            )
            self._calls.append((call, site))

        return finish

    def _begin_draw(
        self, draws: DrawWatch, operator: OpOverload, site: _Site, is_backward: bool
    ) -> Callable[[object], None] | None:
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return None
        draws.note_line()

        def finish(result: object) -> None:
            if (state := draws.change()) is not None:
                self._note_draw(str(operator), site, is_backward, state)

        return finish

    def _note_line(self, file: str, line: int, state: int) -> None:
        self._note_draw("", _Site(file=file, line=line), False, state)

    def _note_draw(self, name: str, site: _Site, is_backward: bool, state: int) -> None:
        direction = "backward" if is_backward else "forward"
        self._calls.append((_Call(name, "draw", direction, "", "", f"{state:x}@0"), site))

    def begin(self) -> None:
        self.__enter__()  # type: ignore[no-untyped-call]
        if self._draws is not None:
            self._draws.begin()

    def end(self) -> None:
        if self._draws is not None:
            self._draws.end()
        self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        path = os.path.join(self._folder, f"rank-{rank_and_size()[0]}.trace")
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write("stoker-trace 1\n")
            for call, site in self._calls:
                source = linecache.getline(site.file, site.line).strip()
                place = site._replace(file=agent.short_name(site.file))
                row = (*call, *map(str, place), source.replace("\t", " "))
                file.write("\t".join(map(_column, row)) + "\n")


def start() -> None:
    """`stoker repro` calls this in each process of a replay, after the ledger's start()."""
    if ledger.recorder is not None:
        tracer = Tracer(os.environ["STOKER_RECORD"], os.environ.get("STOKER_TRACE_GENERATOR", ""))
        ledger.recorder.at_step(int(os.environ["STOKER_TRACE_STEP"]), tracer.begin, tracer.end)
