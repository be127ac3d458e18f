"""The statistics of the loaders that `stoker.feed()` serves, and the report at the end."""

import atexit
import contextlib
import json
import multiprocessing.util
import os
import sys
import threading
import time
import traceback
from dataclasses import asdict
from typing import Any, NamedTuple

from stoker import _core
from stoker._base.text import storable
from stoker._data.cache import Cache
from stoker._data.sources import is_iterable, size_of
from stoker._defer.batch import Deferral, defers_by_default
from stoker._defer.guesses import Recollection
from stoker._defer.lines import caller
from stoker._defer.tally import Tally
from stoker._execute.workers.meters import Meters
from stoker._job.watch.agent import agent, note
from stoker._loader.deferred_report import DeferredReport
from stoker._loader.stats import stats_of
from stoker._order.ranks import process_group

_PUBLISH_SECONDS = 5.0  # All that a killed process loses.
_MOST_ACCOUNTS = 64
# A loader has mattered if its passes took this share of the time of the longest loader's.
_LEAST_SHARE = 0.05


class Key(NamedTuple):
    dataset: str
    size: int
    workers: int
    batch_size: int
    """0 if the loader does not tell."""
    line: str
    """The user's, at which a pass begins."""
    is_persistent: bool
    is_stream: bool
    sampler: str
    collate_fn: str
    """This and `sampler` are empty if they are torch's own."""


class Account:
    """For all loaders with one key, since some scripts build theirs anew for each epoch."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self._report = DeferredReport()
        self.meters = Meters(_core.WorkMeter(), self._report.tally)
        self._loop = _core.LoopMeter(self.meters.work)
        self.deferral = Deferral(False, Cache(), Recollection())
        self.seconds = 0.0  # from each pass's first request to its latest batch
        self._latest = self._counted = 0.0
        self._is_in_background = False

    @classmethod
    def of(cls, loader: Any) -> "Account":
        dataset = named = loader.dataset
        while type(named) is sys.modules["torch.utils.data"].Subset:
            named = named.dataset
        batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        frames = (frame for frame, _ in traceback.walk_stack(None))
        outside = next(one for one in frames if one.f_globals.get("__package__") != __package__)
        return cls(
            Key(
                type(named).__name__,
                0 if is_iterable(dataset) else size_of(dataset),
                loader.num_workers,
                batch_size if type(batch_size) is int else 0,
                caller(outside)[1],
                bool(loader.persistent_workers),
                is_iterable(dataset),
                _own_name(loader.batch_sampler) or _own_name(loader.sampler),
                _own_name(loader.collate_fn),
            )
        )

    def follow(self, loader: Any) -> None:
        """Takes up the environment as it is now."""
        self.deferral = Deferral(defers_by_default(), Cache.choose(), self.deferral.recollection)
        self.deferral.prepare(loader.dataset)

    def has_heard(self) -> bool:
        """Whether any batch has been made under Stoker's fetcher."""
        return self.meters.tally.get(Tally.SAMPLES) > 0

    def begin_pass(self) -> _core.PassMeter:
        self._report.begin_pass()
        self._latest, self._counted = time.monotonic(), 0
        self._is_in_background = threading.current_thread() is not threading.main_thread()
        return _core.PassMeter(self._loop)

    def deliver(self, meter: _core.PassMeter, through_thread: bool) -> None:
        made, counted = self.meters.tally.get(Tally.SAMPLES), self._counted
        self._counted = made
        meter.deliver(self.key.batch_size or int(made - counted), through_thread)
        now = time.monotonic()
        self.seconds, self._latest = self.seconds + now - self._latest, now
        self._report.warn(accounts.say)
        accounts.publish_if_due(now)

    def summary(self) -> dict[str, Any] | None:
        """None if it has given too few batches to tell."""
        key, setup, deferral = self.key, _core.Setup(), self.deferral
        name = storable(key.dataset)
        collating = f" with collate_fn={storable(key.collate_fn)}" if key.collate_fn else ""
        setup.data, setup.python_step = _core.Data.python, f"the dataset {name}{collating}"
        setup.is_torchs, setup.is_stream = True, key.is_stream
        setup.python_sampler = storable(key.sampler)
        setup.workers, setup.persistent_workers = key.workers, key.is_persistent
        setup.batch_size, setup.cpus = min(key.batch_size, 2**31 - 1), _core.rank_cpus()
        self._report.describe(setup, deferral.is_on, bool(deferral.cache.folder))
        stats = asdict(stats_of(self._loop, setup, self._report))
        if stats["limit"] == "unknown":
            return None
        if self._is_in_background:
            stats["message"] = (
                "Another thread reads it, so Stoker cannot tell whether the trainer waited. If it "
                f"did, {stats['cause']}: {stats['advice']}."
            )
        facts = {"dataset": name, "dataset_size": key.size, "workers": key.workers}
        return facts | stats | {"findings": list(self._report.lines(deferral.is_on))}


def _own_name(value: Any) -> str:
    """Of a function or an object. Empty for torch's own, and for a plain container."""
    named = value if hasattr(value, "__qualname__") else type(value)
    package = str(getattr(named, "__module__", "")).partition(".")[0]
    return "" if package in ("torch", "builtins", "numpy") else str(named.__qualname__)


class _Accounts:
    """Those of this process. A forked child starts with none."""

    def __init__(self) -> None:
        self._is_supervised = False
        self._said: set[str] = set()
        self._due: float
        self._rank: int | None
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self._finish)

    def report_to_supervisor(self) -> None:
        self._is_supervised = agent is not None

    def of(self, loader: Any) -> Account:
        account = Account.of(loader)
        # A loader inside a worker's dataset is not the trainer's.
        if sys.modules["torch.utils.data"].get_worker_info() is not None:
            account.follow(loader)
            return account
        if not self._by_key:
            if self._is_supervised:
                note("feed", "[]")
            # Children of multiprocessing skip atexit.
            multiprocessing.util.Finalize(None, self._finish, exitpriority=30)
            self._rank = (group := process_group()) and group.rank
        if len(self._by_key) < _MOST_ACCOUNTS or account.key in self._by_key:
            account = self._by_key.setdefault(account.key, account)
        account.follow(loader)
        return account

    def leave_alone(self, what: str, reason: str) -> None:
        self.say(f"{what} runs as stock torch, because {reason}.")

    def say(self, text: str) -> None:
        """Once. It is no warning, which a script may have turned into an error."""
        if text not in self._said:
            self._said.add(text)
            if self._is_supervised and agent.supervisor.open():
                agent.supervisor.send("say", text)
            else:
                _print(f"stoker: {text}")

    def publish_if_due(self, now: float) -> None:
        if self._is_supervised and now >= self._due:
            self._due = now + _PUBLISH_SECONDS
            self._publish(self._summaries())

    def _start_afresh(self) -> None:
        self._by_key: dict[Key, Account] = {}
        self._due = time.monotonic() + _PUBLISH_SECONDS
        self._rank = None

    def _summaries(self) -> list[dict[str, Any]]:
        own = list(self._by_key.values())
        least = _LEAST_SHARE * max((account.seconds for account in own), default=0)
        return [one for account in own if account.seconds >= least and (one := account.summary())]

    def _publish(self, summaries: list[dict[str, Any]]) -> None:
        if summaries:
            note("feed", json.dumps(summaries))

    def _finish(self) -> None:
        summaries, self._by_key = self._summaries(), {}
        if self._is_supervised:
            self._publish(summaries)
        elif not (self._rank or _core.launcher_place()[0] > 0):
            for one in summaries:
                _print(
                    "\n  ".join([f"stoker: {one['dataset']}: {one['message']}", *one["findings"]])
                )


def _print(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(text, file=sys.stderr)


accounts = _Accounts()
