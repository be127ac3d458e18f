"""Jobs under `stoker run`, for tests.

To import torch once for all of them, ranks are forked from a server that runs the agent as any
Python of a job does. `stoker run` starts a small launcher, which asks the server for them and, like
torchrun, ends the others when one fails.
"""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
from launch import OFFLINE, TIMEOUT

import stoker

HERE = Path(__file__).parent / "hangs"
STOKER = (Path(stoker._core.__file__).parent / "bin" / "stoker").resolve()
SITE = STOKER.parents[1] / "share" / "stoker" / "site"


@dataclasses.dataclass
class Outcome:
    status: int
    output: str
    report: dict

    @property
    def verdict(self):
        return self.report["verdict"], self.report["culprits"]

    def rank(self, number):
        return next(rank for rank in self.report["ranks"] if rank["rank"] == number)

    def __repr__(self):
        return f"status {self.status}, {self.report['message']}\n{self.output[-3000:]}"


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"{what()} did not come"
        time.sleep(0.05)


class Job:
    """`stoker run` with a report. On leaving, no process of it may be alive."""

    def __init__(self, folder, command, options=(), launcher=(), variables=None, **how):
        self.folder = Path(folder)
        self.mark = uuid.uuid4().hex
        self.log = self.folder / f"{self.mark}.log"
        self.report = self.folder / f"{self.mark}.json"
        run = [STOKER, "run", "--report", self.report, *options, "--", *command]
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(
                [*map(str, launcher), *map(str, run)],
                env=os.environ | OFFLINE | {"JOB_MARK": self.mark} | (variables or {}),
                cwd=self.folder,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | how,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, text):
        def has_come():
            has_ended = self.process.poll() is not None
            assert text in self.output() or not has_ended, self.output()
            return text in self.output()

        wait_until(has_come, lambda: f"{self.output()}\n{text!r}")

    def survivors(self):
        forked = {int(path.suffix[1:]) for path in self.folder.glob(f"{self.mark}.[0-9]*")}
        return [
            process
            for process in psutil.process_iter(["environ", "status"])
            if process.info["status"] != psutil.STATUS_ZOMBIE
            and (
                process.pid in forked
                or (process.info["environ"] or {}).get("JOB_MARK") == self.mark
            )
        ]

    def finish(self):
        wait_until(lambda: self.process.poll() is not None, lambda: f"{self.output()}\nThe end")
        wait_until(lambda: not self.survivors(), lambda: f"The end of {self.survivors()}")
        return Outcome(self.process.returncode, self.output(), json.loads(self.report.read_text()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.survivors():
            process.send_signal(signal.SIGKILL)
        self.process.wait()


def run(folder, command, *options, **how):
    with Job(folder, command, options, **how) as job:
        return job.finish()


class RankServer:
    def __init__(self, folder):
        self.address = Path(folder) / "s"
        paths = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            [sys.executable, HERE / "rank_server.py", self.address.name],
            env=os.environ | OFFLINE | {"PYTHONPATH": paths},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdout.readline() == b"ready\n"

    def command(self, size, program, *arguments, restarts=0):
        launcher = [sys.executable, "-S", HERE / "launcher.py", self.address]
        return [*launcher, size, restarts, program, *arguments]

    def close(self):
        self.process.communicate(timeout=TIMEOUT)
