"""Feeds the core's writer in order, as fingerprints arrive from devices."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from stoker import _core
from stoker._job.ledger.facts import Facts, encoded
from stoker._job.ledger.fields import Field
from stoker._job.ledger.models import Named
from stoker._job.ledger.values import Values

# How many entries may wait for a device, some tens of steps, before the host waits for it too.
_MOST_WAITING = 512


class Journal:
    """Holds each entry back until its fingerprints have arrived. For one thread at a time."""

    def __init__(self) -> None:
        self.writer = _core.LedgerWriter()
        self.trainer = threading.get_ident()
        self._waiting: deque[tuple[Sequence[Values], Callable[[], None]]] = deque()

    def is_background(self) -> bool:
        """Whether this thread is not the one that takes the steps."""
        return threading.get_ident() not in (self.trainer, threading.main_thread().ident)

    def add_facts(self, facts: Facts) -> None:
        texts = encoded(facts)
        self._enter((), lambda: self.writer.set_facts(texts))

    def add_batch(
        self,
        loader: int,
        background: bool,
        indices: list[int],
        fields: list[Field],
        own_rows: int | None,
    ) -> None:
        def write() -> None:
            known = [(name, dtype, shape, rows.result()) for name, dtype, shape, rows in fields]
            self.writer.add_batch(loader, background, indices, known, own_rows)

        self._enter([field.rows for field in fields], write)

    def count_evaluation_batch(self) -> None:
        self._enter((), self.writer.count_evaluation_batch)

    def add_tensors(self, kind: _core.LedgerKind, tensors: Named) -> None:
        if tensors:
            names, contents = zip(*tensors, strict=True)
            self.add(kind, names, Values.of(contents))

    def add(self, kind: _core.LedgerKind, names: Sequence[str], values: Values) -> None:
        self._enter([values], lambda: self.writer.add(kind, names, values.result()))

    def mark(self, phase: _core.LedgerPhase, generators: Sequence[str], states: Values) -> None:
        self._enter([states], lambda: self.writer.mark(phase, generators, states.result()))

    def finish_step(self, optimizer: int, full: bool) -> None:
        self._enter((), lambda: self.writer.finish_step(optimizer, full))

    def flush(self, keep: int = 0) -> None:
        """Writes what is ready, and waits for all but `keep` entries."""
        while self._waiting:
            needed, write = self._waiting[0]
            if len(self._waiting) <= keep and not all(values.ready() for values in needed):
                return
            self._waiting.popleft()
            write()

    def _enter(self, needed: Sequence[Values], write: Callable[[], None]) -> None:
        self._waiting.append((needed, write))
        # The trainer may be capturing a CUDA graph, which a query of an event on any thread spoils.
        if not self.is_background() or len(self._waiting) > 2 * _MOST_WAITING:
            self.flush(keep=_MOST_WAITING)
