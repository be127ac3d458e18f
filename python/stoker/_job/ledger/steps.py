"""What is taken down at each point of a step."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from stoker._base.text import storable
from stoker._core import LedgerEnding, LedgerKind, LedgerPhase
from stoker._job.ledger import facts
from stoker._job.ledger.device import CHUNK_BYTES
from stoker._job.ledger.fields import Field
from stoker._job.ledger.generators import Phases
from stoker._job.ledger.journal import Journal
from stoker._job.ledger.models import Model, Models, Named
from stoker._job.ledger.untrained import Untrained
from stoker._job.ledger.values import is_on_host

# Later optimizers and loaders share the last number, so that the set-up stays bounded.
_LAST_NUMBER = 63
# The steps between the full records of --every still record this much: enough to align a resumed
# run, and to see most differences at once.
_THIN_TENSORS = 8
_THIN_ELEMENTS = 1 << 18


class FetchedBatch(NamedTuple):
    loader: int
    indices: list[int]
    fields: list[Field]
    own_rows: int | None
    """Without padding, if the batch is this rank's slice of a global batch."""
    dataset: int
    """Its id."""


@dataclass
class _Trained:
    """What is known of one optimizer. It holds nothing that would keep the optimizer alive."""

    number: int
    steps: int = 0
    parameter_ids: list[int] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)


class Steps:
    """One process's ledger, which it opens at its first step. For one thread at a time."""

    def __init__(self, folder: str, every: int) -> None:
        self.count = 0
        self.is_open = self._was_opened = False
        self.ddp: weakref.ref[DistributedDataParallel] | None = None  # the latest
        self.models = Models()
        self.untrained = Untrained()
        self._folder, self._every = folder, every
        self._journal = Journal()
        self._phases = Phases(self._journal)
        self._backward_depth = 0
        # Those of the latest step's models that were in training mode.
        self._in_training_mode: list[Callable[[], object]] = []
        self._datasets: deque[int] = deque(maxlen=_LAST_NUMBER)  # the ids of those trained on
        self._latest_dataset = 0
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, _Trained] = (
            weakref.WeakKeyDictionary()
        )
        self._optimizers_seen = 0
        self._loaders: dict[tuple[object, ...], int] = {}
        self._local: Named = []
        self._local_bytes = 0
        self._thin: list[str] | None = None  # once the step's gradients are taken

    def describe_loader(self, loader: object) -> int:
        found = facts.of_loader(loader)
        key = tuple(found.get(name) for name in ("class", "dataset", "dataset_size", "batch_size"))
        if len(self._loaders) < _LAST_NUMBER:
            self._loaders.setdefault(key, len(self._loaders))
        number = self._loaders.get(key, _LAST_NUMBER)
        self._journal.add_facts({f"loader{number}.{name}": fact for name, fact in found.items()})
        return number

    def add_facts(self, found: facts.Facts) -> None:
        self._journal.add_facts(found)

    def is_evaluation(self, loader: object) -> bool:
        """Whether a batch that is fetched now is not for training. transformers' Trainer fetches
        those with gradients on, but from another dataset and after model.eval()."""
        if not torch.is_grad_enabled():
            return True
        modes = [getattr(model(), "training", True) for model in self._in_training_mode]
        is_other = id(getattr(loader, "dataset", None)) not in self._datasets
        return bool(modes) and not any(modes) and is_other

    def enter(self, phase: LedgerPhase) -> None:
        if self._backward_depth == 0 and not self._journal.is_background():
            self._phases.enter(phase)

    def enter_fetch(self, loader: object) -> None:
        self.enter(LedgerPhase.EVALUATION if self.is_evaluation(loader) else LedgerPhase.LOADING)

    def enter_backward(self) -> None:
        """Activation checkpointing may run one backward pass within another."""
        self.enter(LedgerPhase.BACKWARD)
        self._backward_depth += 1

    def leave_backward(self) -> None:
        self._backward_depth = max(0, self._backward_depth - 1)
        self.enter(LedgerPhase.LOOP)

    def notice_modules(self) -> None:
        """A module that is made after the last step may be gone by the exit."""
        if self.is_open and self.untrained.has_news() and not self._journal.is_background():
            self.untrained.update(self.models.tensor_ids())

    def add_batch(self, batch: FetchedBatch) -> None:
        self._latest_dataset = batch.dataset
        self._journal.add_batch(
            batch.loader, self._journal.is_background(), batch.indices, batch.fields, batch.own_rows
        )

    def count_evaluation_batch(self) -> None:
        self._journal.count_evaluation_batch()

    def add_local_gradient(self, name: str, gradient: Tensor) -> None:
        """Gradients on a device are collected first, since a fingerprint launches many kernels."""
        if self._optimizers and not any(map(self._is_full, self._optimizers.values())):
            return
        self._local.append((name, gradient))
        self._local_bytes += gradient.numel() * gradient.element_size()
        if is_on_host(gradient) or self._local_bytes >= CHUNK_BYTES:
            self._flush_local()

    def open(self) -> None:
        """Only the first call counts."""
        if not self._was_opened:
            self._was_opened = True
            self._journal.writer.open(os.fsencode(self._folder), *facts.rank_and_size())
            self.is_open = True

    def begin(self, optimizer: Optimizer) -> None:
        """Is called before the optimizer runs, and so, with a closure, before the forward pass."""
        parameters = _parameters_of(optimizer)
        self._journal.trainer = threading.get_ident()
        if not self.is_open:
            self.open()
            self._journal.add_facts(facts.of_process({tensor.device for tensor in parameters}))
        if optimizer not in self._optimizers:
            self._optimizers[optimizer] = _Trained(min(self._optimizers_seen, _LAST_NUMBER))
            self._optimizers_seen += 1
        trained, ids = self._optimizers[optimizer], list(map(id, parameters))
        label = f"optimizer{trained.number}"
        if ids != trained.parameter_ids:
            trained.parameter_ids = ids
            trained.models = self.models.holding(optimizer, label, parameters)
            self.untrained.update(self.models.tensor_ids())
        self.notice_modules()
        if self._is_full(trained):
            weights, buffers = self.untrained.tensors(self.models.tensor_ids)
            self._journal.add_tensors(LedgerKind.UNTRAINED, weights)
            self._journal.add_tensors(LedgerKind.UNTRAINED_BUFFERS, buffers)
        for model in trained.models:
            if model.is_new:
                model.is_new = False
                self._journal.add_tensors(LedgerKind.INITIAL, model.parameters())
            elif self._is_full(trained):
                model.refresh()
        self._journal.add_facts(facts.of_optimizer(optimizer, label))
        self._thin = None

    def add_gradients(self, optimizer: Optimizer) -> None:
        """Only the first call in a step counts: L-BFGS runs its closure many times."""
        if self._thin is not None:
            return
        self._flush_local()
        trained = self._optimizers[optimizer]
        own = set(trained.parameter_ids)
        gradients = [
            (name, tensor.grad)
            for name, tensor in _named_parameters(trained)
            if id(tensor) in own and tensor.grad is not None
        ]
        thin = _smallest(gradients)
        self._thin = [name for name, _ in thin]
        self._journal.add_tensors(
            LedgerKind.GRADIENTS, gradients if self._is_full(trained) else thin
        )
        self._phases.add_states({gradient.device for _, gradient in thin})

    def finish(self, optimizer: Optimizer) -> None:
        self.add_gradients(optimizer)
        trained, journal = self._optimizers[optimizer], self._journal
        full, parameters = self._is_full(trained), _named_parameters(trained)
        if full:
            journal.add_tensors(LedgerKind.PARAMETERS, parameters)
            buffers = [entry for model in trained.models for entry in model.buffers()]
            journal.add_tensors(LedgerKind.BUFFERS, buffers)
            journal.add_tensors(LedgerKind.OPTIMIZER_STATE, _state_of(optimizer, parameters))
        else:
            thin = [entry for entry in parameters if entry[0] in (self._thin or ())]
            journal.add_tensors(LedgerKind.PARAMETERS, thin)
        ddp = None if self.ddp is None else self.ddp()
        journal.add_facts(facts.of_switches() | ({} if ddp is None else facts.of_ddp(ddp)))
        journal.finish_step(trained.number, full)
        self._phases.begin_step()
        owners = (model.owner for model in trained.models)
        self._in_training_mode = [one for one in owners if getattr(one(), "training", False)]
        if self._latest_dataset not in self._datasets:
            self._datasets.append(self._latest_dataset)
        trained.steps += 1
        self.count += 1

    def close(self, ending: LedgerEnding, problem: str = "") -> None:
        """If this fails, the ledger can still be closed as FAILED."""
        if not self.is_open:
            return
        digest, untrained = "", {}
        if ending == LedgerEnding.FAILED:
            with suppress(Exception):
                self._journal.flush()
        else:
            self._journal.flush()
            if self.untrained.has_news():
                self.untrained.update(self.models.tensor_ids())
            digest, untrained = self.models.sha256(), self.untrained.sha256()
        self.is_open = False
        self._journal.writer.finish(ending, digest, storable(problem).encode(), untrained)

    def forget(self) -> None:
        """Takes no hash of any model from now on."""
        self.models.forget()
        self.untrained.forget()

    def _is_full(self, trained: _Trained) -> bool:
        return trained.steps % self._every == 0

    def _flush_local(self) -> None:
        gathered, self._local, self._local_bytes = self._local, [], 0
        self._journal.add_tensors(LedgerKind.LOCAL_GRADIENTS, gathered)


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _named_parameters(trained: _Trained) -> Named:
    return [entry for model in trained.models for entry in model.parameters()]


def _smallest(tensors: Named) -> Named:
    chosen = sorted(tensors, key=lambda entry: entry[1].numel())[:_THIN_TENSORS]
    while len(chosen) > 1 and sum(tensor.numel() for _, tensor in chosen) > _THIN_ELEMENTS:
        chosen.pop()
    return chosen


def _state_of(optimizer: Optimizer, parameters: Named) -> Named:
    # ZeroRedundancyOptimizer keeps this rank's state in an optimizer of its own.
    states, entries = optimizer.state or getattr(getattr(optimizer, "optim", None), "state", {}), []
    for name, parameter in parameters:
        for key, value in states.get(parameter, {}).items():
            if isinstance(value, (int, float)):
                value = torch.tensor(float(value), dtype=torch.float64, device="cpu")
            if isinstance(value, Tensor):
                entries.append((storable(f"{name}.{key}"), value))
    return entries
