"""What recording a run and comparing two cost.

.venv/bin/python -m benchmarks.recording
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.optim import optimizer as optimizers

from benchmarks.harness import machine
from benchmarks.harness.report import table
from stoker import _core
from stoker._core import LedgerEnding, LedgerKind
from stoker._job import ledger, loader_hooks
from stoker._job.ledger.values import Values

BATCH, SIDE = 32, 224
STOKER = Path(_core.__file__).parent / "bin" / "stoker"
# A child's peak memory starts at its parent's, so the parent must be small.
MEASURE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


class Stopwatch:
    """Its hooks are registered before the recorder's and after, so they enclose those."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def add_hooks(self, sign: int) -> None:
        def note(*_: Any) -> None:
            self.seconds += sign * time.perf_counter()

        run_backward = vars(torch.autograd)["_engine_run_backward"]

        def backward(*args: Any, **kwargs: Any) -> Any:
            self.seconds -= sign * time.perf_counter()
            result = run_backward(*args, **kwargs)
            note()
            return result

        vars(torch.autograd)["_engine_run_backward"] = backward
        optimizers.register_optimizer_step_pre_hook(note)
        optimizers.register_optimizer_step_post_hook(note)
        loader_hooks.add_observer(
            type("Note", (loader_hooks.Observer,), {"before": note, "after": note})()
        )


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def training_rows(folder: Path, steps: int) -> list[list[str]]:
    stopwatch = Stopwatch()
    stopwatch.add_hooks(-1)
    recorder = ledger.record(folder)
    stopwatch.add_hooks(+1)

    model = torchvision.models.resnet18()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    data = [(torch.randn(3, SIDE, SIDE), label) for label in range(BATCH)] * (steps + 1)
    times, sizes, start = [], [], time.perf_counter()
    for images, labels in torch.utils.data.DataLoader(data, BATCH, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        times.append((stopwatch.seconds, time.perf_counter() - start - stopwatch.seconds))
        sizes.append((folder / "rank-0.ledger").stat().st_size)
        stopwatch.seconds, start = 0.0, time.perf_counter()
    recorder.close()

    recording, training = (statistics.median(column) for column in zip(*times[1:], strict=True))
    share = recording / training
    return [
        ["A ResNet-18 step without recording", f"{training * 1e3:,.0f} ms", "", ""],
        [
            "Recording it",
            f"{recording * 1e3:.1f} ms, {share:.2%}",
            "under 3%",
            verdict(share < 0.03),
        ],
        ["Recording the first step", f"{times[0][0] * 1e3:.0f} ms", "", ""],
        ["Ledger, each step", f"{sizes[-1] - sizes[-2]:,} bytes", "", ""],
        ["Ledger, the first step", f"{sizes[0]:,} bytes", "", ""],
    ]


def fingerprint_rows() -> list[list[str]]:
    images = torch.randn(BATCH, 3, SIDE, SIDE).contiguous(memory_format=torch.channels_last)
    weights = torch.randn(512, 512, 3, 3).contiguous(memory_format=torch.channels_last)
    cases = {
        "512 MB, from memory": (torch.randn(128_000_000), 10),
        "4 MB, from the cache": (torch.randn(1_000_000), 10),
        "a channels-last batch": (images, 10),
        "channels-last 3 x 3 weights": (weights, 10),
    }
    rows = []
    for name, (tensor, target) in cases.items():
        seconds = []
        for _ in range(9):
            start = time.perf_counter()
            Values.of([tensor]).result()
            seconds.append(time.perf_counter() - start)
        rate = tensor.nbytes / statistics.median(seconds) / 1e9
        goal = [f"{target} GB/s", verdict(rate >= target)] if target else ["", ""]
        rows.append([f"Fingerprint on one core: {name}", f"{rate:.1f} GB/s", *goal])
    return rows


def write_ledger(folder: Path, steps: int) -> None:
    """With the names and sizes of ResNet-18's."""
    model = torchvision.models.resnet18()
    parameters = [name for name, _ in model.named_parameters()]
    sections = {
        LedgerKind.GENERATORS: ["torch", "numpy.random", "random"],
        LedgerKind.GRADIENTS: parameters,
        LedgerKind.PARAMETERS: parameters,
        LedgerKind.BUFFERS: [name for name, _ in model.named_buffers()],
        LedgerKind.OPTIMIZER_STATE: [f"{name}.momentum_buffer" for name in parameters],
    }
    pool = [random.getrandbits(63) for _ in range(steps + 100)]
    writer = _core.LedgerWriter()
    writer.open(bytes(folder), 0, 1)
    writer.add(LedgerKind.INITIAL, parameters, pool[: len(parameters)])
    for step in range(steps):
        rows = pool[step : step + BATCH]
        images = "batch[0]", "float32", (BATCH, 3, SIDE, SIDE), rows
        writer.add_batch(0, False, rows, [images, ("batch[1]", "int64", (BATCH,), rows)])
        for kind, names in sections.items():
            writer.add(kind, names, pool[step : step + len(names)])
        writer.finish_step(0, True)
    writer.finish(LedgerEnding.EXITED, "", b"")


def diff_rows(scratch: Path) -> list[list[str]]:
    results = []
    for steps in (1_000, 100_000):
        a, b = scratch / f"a{steps}", scratch / f"b{steps}"
        write_ledger(a, steps)
        shutil.copytree(a, b)
        output = subprocess.check_output(
            [sys.executable, "-S", "-c", MEASURE, STOKER, "diff", a, b]
        )
        results.append([float(word) for word in output.split()[-2:]])
    (_, few), (seconds, many) = results
    memory = f"{many / 1e6:.1f} MB; {few / 1e6:.1f} MB for 1,000"
    return [
        [
            "`stoker diff` over 100,000 steps",
            f"{seconds:.2f} s",
            "under 10 s",
            verdict(seconds < 10),
        ],
        ["Its peak memory", memory, "constant", verdict(many < 1.1 * few)],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15, help="of ResNet-18, after the first")
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as scratch:
        rows = fingerprint_rows() + diff_rows(Path(scratch))
        rows += training_rows(Path(scratch, "resnet"), steps)
    print(f"{machine.usable_cores()} cores of {machine.processor()}, torch {torch.__version__}.\n")
    print(table(["What", "Measured", "Target", "Met"], 1, rows))


if __name__ == "__main__":
    main()
