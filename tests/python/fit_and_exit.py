"""Runs the Lightning example's shape, and times its exit. Prints a line of JSON for each run.

    python tests/python/fit_and_exit.py [--runs 50] [--limit 2] [MODE...]

The exit status is 1 if a run fails, or any of its processes outlives `fit` by the limit. Each run
is forked once everything is imported, and ends as a script does: through Python's own shutdown.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

MODES = ["native", "fork", "spawn", "stuck"]
BATCH, STEPS = 64, 2
FIT_TIMEOUT, EXIT_TIMEOUT = 600, 30


class InPython:
    """With a marker, it never returns the samples that are only prefetched, whatever the signal."""

    def __init__(self, dataset, marker=None):
        self.dataset, self.marker = dataset, marker

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        if self.marker and index >= BATCH * STEPS:
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self.marker.touch()
            while True:
                time.sleep(1)
        return self.dataset[index]


def fit(mode, spawned_workers, scratch):
    """Returns what a script would still hold when it ends."""
    marker = scratch / "stuck"

    class AwaitsTheHang(L.Callback):
        def on_train_batch_end(self, *_):
            while mode == "stuck" and not marker.exists():
                time.sleep(0.01)

    train, validation = (example.cifar10(None, train) for train in (True, False))
    settings = {"batch_size": BATCH, "num_workers": 14, "persistent_workers": True}
    if mode != "native":
        train = InPython(train, marker if mode == "stuck" else None)
        validation = InPython(validation)
        settings["multiprocessing_context"] = "spawn" if mode == "spawn" else "fork"
    if mode == "spawn":
        settings["num_workers"] = spawned_workers
    train = example.DataLoader(train, shuffle=mode != "stuck", **settings)
    validation = example.DataLoader(validation, **settings)
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=1 if mode == "stuck" else 2,
        limit_train_batches=STEPS,
        limit_val_batches=STEPS,
        default_root_dir=scratch,
        callbacks=[AwaitsTheHang()],
    )
    trainer.fit(example.Classifier(), train, validation)
    ended = time.monotonic()
    report = {"ended": ended, "children": [c.pid for c in psutil.Process().children(True)]}
    (scratch / "report").write_text(json.dumps(report))
    (scratch / "report").rename(scratch / "ended")
    return trainer, train, validation


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def session_of(leader):
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader:
                yield pid


def watch(pid, scratch):
    deadline = time.monotonic() + FIT_TIMEOUT
    while not (scratch / "ended").exists() and is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    report = {"ended": time.monotonic(), "children": []}
    if finished := (scratch / "ended").exists():
        report = json.loads((scratch / "ended").read_text())
    while True:
        left = list(filter(is_running, {*report["children"], *session_of(pid)}))
        seconds = time.monotonic() - report["ended"]
        if not left or seconds > EXIT_TIMEOUT:
            break
        time.sleep(0.02)
    for survivor in left:
        os.kill(survivor, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status != 0 or not finished:
        print((scratch / "log").read_text()[-4000:], file=sys.stderr)
    return {
        "clean": finished and status == 0 and not left,
        "seconds": round(seconds, 2),
        "children": len(report["children"]),
        "stuck": (scratch / "stuck").exists(),
    }


def main(options):
    failed = False
    for mode in (options.modes or MODES) * options.runs:
        scratch = Path(tempfile.mkdtemp(prefix="stoker-exit-"))
        pid = os.fork()
        if pid == 0:
            os.setsid()
            with open(scratch / "log", "w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            return fit(mode, options.spawned_workers, scratch)
        result = watch(pid, scratch)
        shutil.rmtree(scratch)
        print(json.dumps({"mode": mode, **result}), flush=True)
        failed |= not result["clean"] or result["seconds"] > options.limit
    sys.exit(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modes", nargs="*", metavar="MODE", help=f"any of {', '.join(MODES)}")
    parser.add_argument("--runs", type=int, default=1, help="of each mode")
    parser.add_argument("--limit", type=float, default=2, metavar="SECONDS")
    text = "for each loader; every one imports torch (default: 2, where the other modes have 14)"
    parser.add_argument("--spawned-workers", type=int, default=2, metavar="N", help=text)
    arguments = parser.parse_args()
    if unknown := set(arguments.modes) - set(MODES):
        parser.error(f"there is no mode {unknown.pop()}")

    # Here, so that spawned workers do not import them too.
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    import cifar10_lightning as example
    import lightning as L

    held = main(arguments)
