"""Runs the Lightning example's shape, and times its exit. Prints a line of JSON for each run.

    python tests/python/fit_and_exit.py [--runs 50] [--limit 2] [MODE...]

`seconds` runs from the end of `fit` until the last process is gone; the exit status is 1 if it is
ever over the limit, which is 5 seconds higher with stuck workers.
`handlers` is the part of it up to the last exit handler, Stoker's included.
After that Python unloads torch and Lightning, which the mode `baseline` shows alone: it has
torch's loader and no workers.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

MODES = ["native", "fork", "spawn", "stuck", "fed"]
# In the mode `fed`, torch's own loader has the stuck workers, under stoker.feed().
STUCK = ("stuck", "fed")
SCRATCH = "STOKER_TEST_RUN_FOLDER"
GRACE = 5
BATCH, STEPS = 64, 2
FIT_TIMEOUT, EXIT_TIMEOUT = 600, 30

# Lightning starts MPI wherever mpi4py is installed, and MPI's daemon would count as a child.
sys.modules["mpi4py.MPI"] = None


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


def import_example():
    """Late, so that spawned workers do not import Lightning too."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    return importlib.import_module("cifar10_lightning")


def note_the_time():
    if SCRATCH in os.environ:
        Path(os.environ[SCRATCH], "handled").write_text(str(time.monotonic()))


def fit(mode, spawned_workers):
    """Returns what a script would still hold when it ends."""
    example, scratch = import_example(), Path(os.environ[SCRATCH])
    L, make_loader = example.L, example.DataLoader
    marker = scratch / "stuck"

    class AwaitsTheHang(L.Callback):
        def on_train_batch_end(self, *_):
            while mode in STUCK and not marker.exists():
                time.sleep(0.01)

    train, validation = (example.cifar10(None, train) for train in (True, False))
    settings = {"batch_size": BATCH, "num_workers": 14, "persistent_workers": True}
    if mode == "baseline":
        make_loader, settings = example.torch.utils.data.DataLoader, {"batch_size": BATCH}
    elif mode != "native":
        train = InPython(train, marker if mode in STUCK else None)
        validation = InPython(validation)
        settings["multiprocessing_context"] = "spawn" if mode == "spawn" else "fork"
    if mode == "fed":
        importlib.import_module("stoker").feed()
        make_loader = example.torch.utils.data.DataLoader
    if mode == "spawn":
        settings["num_workers"] = spawned_workers
    train = make_loader(train, shuffle=mode not in STUCK, **settings)
    validation = make_loader(validation, **settings)
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=1 if mode in STUCK else 2,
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
    clean = finished and status == 0 and not left
    handled = float((scratch / "handled").read_text()) if clean else time.monotonic()
    return {
        "clean": clean,
        "seconds": round(seconds, 2),
        "handlers": round(handled - report["ended"], 2),
        "children": len(report["children"]),
        "stuck": (scratch / "stuck").exists(),
    }


def main(options):
    if SCRATCH in os.environ:
        return fit(*options.modes, options.spawned_workers)
    if options.forked:
        import_example()
    failed = False
    for mode in (options.modes or MODES) * options.runs:
        scratch = Path(tempfile.mkdtemp(prefix="stoker-exit-"))
        pid = os.fork()
        if pid == 0:
            os.setsid()
            with open(scratch / "log", "w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            os.environ[SCRATCH] = str(scratch)
            if options.forked:
                gc.collect()  # copies the pages of all objects, or the exit would pay for that
                return fit(mode, options.spawned_workers)
            workers = f"--spawned-workers={options.spawned_workers}"
            os.execv(sys.executable, [sys.executable, __file__, workers, mode])
        result = watch(pid, scratch)
        shutil.rmtree(scratch)
        print(json.dumps({"mode": mode, **result}), flush=True)
        limit = options.limit + (GRACE if mode in STUCK else 0)
        failed |= not result["clean"] or result["seconds"] > limit
    sys.exit(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modes", nargs="*", metavar="MODE", help=f"any of {', '.join(MODES)}")
    parser.add_argument("--runs", type=int, default=1, help="of each mode")
    parser.add_argument("--limit", type=float, default=2, metavar="SECONDS")
    text = "for each loader; every one imports torch (default: 2, where the other modes have 14)"
    parser.add_argument("--spawned-workers", type=int, default=2, metavar="N", help=text)
    text = "import once and fork each run, which starts sooner"
    parser.add_argument("--forked", action="store_true", help=text)
    arguments = parser.parse_args()
    if unknown := set(arguments.modes) - {*MODES, "baseline"}:
        parser.error(f"there is no mode {unknown.pop()}")

    atexit.register(note_the_time)  # before any other, so it runs last
    held = main(arguments)
