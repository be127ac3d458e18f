"""The statistics of the loaders that `stoker.feed()` serves, and the report at the end."""

import atexit
import contextlib
import json
import multiprocessing.util
import os
import sys
import time
from dataclasses import asdict
from typing import Any

from stoker import _core
from stoker._data.cache import Cache
from stoker._data.sources import is_iterable, nested_datasets, size_of
from stoker._defer.batch import Deferral, defers_by_default
from stoker._defer.guesses import Recollection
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

# The dataset's class, its length, the workers and the batch size.
Key = tuple[str, int, int, int]


class Account:
    """For all loaders with one key, since some scripts build theirs anew for each epoch."""

    def __init__(self, key: Key, is_persistent: bool) -> None:
        self.key, self._is_persistent = key, is_persistent
        self._report = DeferredReport()
        self.meters = Meters(_core.WorkMeter(), self._report.tally)
        self._loop = _core.LoopMeter(self.meters.work)
        self.deferral = Deferral(False, Cache(), Recollection())
        self.seconds = 0.0  # from each pass's first request to its latest batch
        self._latest = 0.0

    @classmethod
    def of(cls, loader: Any) -> "Account":
        *_, innermost = nested_datasets(dataset := loader.dataset)
        size = 0 if is_iterable(dataset) else size_of(dataset)
        batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        batch_size = batch_size if type(batch_size) is int else 1
        key = type(innermost).__name__, size, loader.num_workers, batch_size
        return cls(key, bool(loader.persistent_workers))

    def follow(self, loader: Any) -> None:
        """Takes up the environment as it is now."""
        self.deferral = Deferral(defers_by_default(), Cache.choose(), self.deferral.recollection)
        self.deferral.prepare(loader.dataset)

    def has_heard(self) -> bool:
        """Whether any batch has been made under Stoker's fetcher."""
        return self.meters.tally.get(Tally.SAMPLES) > 0

    def begin_pass(self) -> _core.PassMeter:
        self._report.begin_pass()
        self._latest = time.monotonic()
        return _core.PassMeter(self._loop)

    def deliver(self, meter: _core.PassMeter, through_thread: bool) -> None:
        meter.deliver(self.key[3], through_thread)
        now = time.monotonic()
        self.seconds, self._latest = self.seconds + now - self._latest, now
        self._report.warn(accounts.say)
        accounts.publish_if_due(now)

    def summary(self) -> dict[str, Any] | None:
        """None if it has given too few batches to tell."""
        name, _, workers, batch_size = self.key
        name = name.encode(errors="backslashreplace").decode()
        setup, deferral = _core.Setup(), self.deferral
        setup.data, setup.is_torchs, setup.python_step = (
            _core.Data.python,
            True,
            f"the dataset {name}",
        )
        setup.workers, setup.persistent_workers = workers, self._is_persistent
        setup.batch_size, setup.cpus = min(batch_size, 2**31 - 1), _core.rank_cpus()
        self._report.describe(setup, deferral.is_on, bool(deferral.cache.folder))
        stats = asdict(stats_of(self._loop, setup, self._report))
        if stats["limit"] == "unknown":
            return None
        facts = {"dataset": name, "dataset_size": self.key[1], "workers": workers}
        return facts | stats | {"findings": list(self._report.lines(deferral.is_on))}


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
        if not self._by_key:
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
        torch_data = sys.modules["torch.utils.data"]
        own = [] if torch_data.get_worker_info() else list(self._by_key.values())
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
