"""A step with stoker.ddp.MicroBatches against one with DDP and the same accumulation.

.venv/bin/python -m benchmarks.micro_batches
"""

import argparse
import contextlib
import copy
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torchvision
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import stoker
from benchmarks.harness import machine
from benchmarks.harness.report import table

Step = Callable[[list[Tensor]], None]


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(8000, 256)
        layers = (nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4))
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(256, 10)

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.layers(self.words(tokens)).mean(1))


class Job(NamedTuple):
    model: Callable[[], nn.Module]
    sample: Callable[[], Tensor]
    optimizer: Callable[[Any], torch.optim.Optimizer]
    size: int


JOBS = {
    "ResNet-18": Job(
        lambda: torchvision.models.resnet18(num_classes=10),
        lambda: torch.randn(3, 64, 64),
        lambda parameters: torch.optim.SGD(parameters, 0.001, momentum=0.9),
        16,
    ),
    "Transformer": Job(Transformer, lambda: torch.randint(8000, (64,)), torch.optim.AdamW, 16),
}


def with_ddp(job: Job, model: nn.Module) -> Step:
    ddp, optimizer = nn.parallel.DistributedDataParallel(model), job.optimizer(model.parameters())

    def step(batch: list[Tensor]) -> None:
        optimizer.zero_grad()
        parts = list(zip(*(column.split(job.size) for column in batch), strict=True))
        for number, (inputs, labels) in enumerate(parts, 1):
            with ddp.no_sync() if number < len(parts) else contextlib.nullcontext():
                (cross_entropy(ddp(inputs), labels) / len(parts)).backward()
        optimizer.step()

    return step


def with_micro_batches(job: Job, model: nn.Module) -> Step:
    micro_batches = stoker.ddp.MicroBatches(model, job.size)
    optimizer = job.optimizer(model.parameters())

    def step(batch: list[Tensor]) -> None:
        optimizer.zero_grad()
        for inputs, labels in micro_batches(batch):
            cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return step


CONTENDERS = {"ddp": with_ddp, "stoker": with_micro_batches}


def batches(job: Job, count: int) -> Iterator[list[Tensor]]:
    data = [(job.sample(), row % 10) for row in range(job.size * count * dist.get_world_size())]
    loader = stoker.DataLoader(data, job.size * count, shuffle=True, seed=0, distributed=True)
    while True:
        yield from loader


def measure(job: Job, count: int, names: list[str], rounds: int) -> dict[str, Any]:
    """The contenders take turns on the same batches, after some rounds that warm them up."""
    # MicroBatches checks the parameters in each of its first 16 steps, and then seldom.
    warm = 16 if rounds else 2
    torch.manual_seed(0)
    models = [job.model()]
    models += [copy.deepcopy(models[0]) for _ in names[1:]]
    steps = {name: CONTENDERS[name](job, model) for name, model in zip(names, models, strict=True)}
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn, batch in zip(range(warm + rounds), batches(job, count), strict=False):
        for name in names if turn % 2 else names[::-1]:
            dist.barrier()
            start = time.perf_counter()
            steps[name](batch)
            dist.barrier()
            seconds[name].append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peaks = torch.tensor(peak * (1 if sys.platform == "darwin" else 1024))
    dist.all_reduce(peaks, dist.ReduceOp.MAX)
    return {"peak": peaks.item(), **{name: times[warm:] for name, times in seconds.items()}}


def run_rank(rank: int, ranks: int, folder: str, name: str, *arguments: Any) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    result = measure(JOBS[name], *arguments)
    if rank == 0:
        Path(folder, "result").write_text(json.dumps(result))
    dist.destroy_process_group()


def launch(ranks: int, *arguments: Any) -> Any:
    """In new processes, so that each peak of memory is one contender's."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torchvision"])
    with tempfile.TemporaryDirectory(prefix="stoker-benchmark-") as folder:
        processes = [
            context.Process(target=run_rank, args=(rank, ranks, folder, *arguments))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        if any(process.exitcode for process in processes):
            sys.exit("A rank has failed.")
        return json.loads(Path(folder, "result").read_text())


def row_of(name: str, count: int, options: argparse.Namespace) -> list[str]:
    times = launch(options.ranks, name, count, list(CONTENDERS), options.rounds)
    ratios = [ours / theirs for ours, theirs in zip(times["stoker"], times["ddp"], strict=True)]
    peaks = [launch(options.ranks, name, count, [one], 0)["peak"] for one in CONTENDERS]
    return [
        name,
        str(count),
        *(f"{statistics.median(times[one]) * 1e3:,.0f}" for one in CONTENDERS),
        f"{statistics.median(ratios):.2f}×",
        f"{min(ratios):.2f}-{max(ratios):.2f}",
        *(f"{peak / 1e6:,.0f}" for peak in peaks),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=21, help="timed steps of each contender")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 3, 4], help="on each rank")
    parser.add_argument("--models", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    rows = [row_of(name, count, options) for name in options.models for count in options.counts]
    print(f"{machine.usable_cores()} cores of {machine.processor()}, torch {torch.__version__}.\n")
    header = ["Model", "Micro-batches a rank", "DDP, ms", "Stoker, ms", "Ratio", "Range"]
    print(table([*header, "DDP, peak MB", "Stoker, peak MB"], 1, rows))


if __name__ == "__main__":
    main()
