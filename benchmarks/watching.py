"""What `stoker run` costs a job, and how long a verdict takes (docs/benchmarks/costs.md).

python benchmarks/watching.py [--build FOLDER]
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CALLS = 100
STEPS = 20


def fastest_call():
    """Seconds of CPU, on all threads. With one rank there is no network to hide anything."""
    import torch

    values = torch.ones(4)
    times = []
    for _ in range(100):
        began = time.process_time()
        for _ in range(CALLS):
            torch.distributed.all_reduce(values)
        times.append((time.process_time() - began) / CALLS)
    return min(times)


def train(rank):
    """The weights' digest. There is a collective for each of 16 buckets and one for the buffers."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    net = nn.Sequential(*(nn.Linear(64, 64) for _ in range(16)), nn.BatchNorm1d(64))
    net = nn.parallel.DistributedDataParallel(net, bucket_cap_mb=64 * 64 * 4 / 2**20)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    torch.manual_seed(rank + 1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        net(torch.randn(32, 64)).abs().mean().backward()
        optimizer.step()
    return hashlib.sha256(b"".join(one.detach().numpy() for one in net.parameters())).hexdigest()


def be_a_rank(task, store, rank, size):
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    result = fastest_call() if task == "call" else train(rank)
    torch.distributed.barrier()
    if rank == 0:
        print(json.dumps(result))


def launch(task, size, is_watched):
    """Rank 0's result, and the collectives that Stoker saw on it."""
    with tempfile.TemporaryDirectory() as folder:
        script = (
            'for rank in $(seq 0 $(($1 - 1))); do "$2" "$3" --rank "$4" "$5" $rank $1 & done; wait'
        )
        command = [
            "sh",
            "-c",
            script,
            "sh",
            str(size),
            sys.executable,
            __file__,
            task,
            f"{folder}/store",
        ]
        report = Path(folder, "report.json")
        watcher = [sys.executable, "-m", "stoker", "run", "--report", report, "--"]
        result = json.loads(subprocess.check_output(watcher + command if is_watched else command))
        seen = json.loads(report.read_text())["ranks"][0]["collectives"] if is_watched else None
        if seen == 0:
            sys.exit("Stoker saw no collective, so there is nothing to measure.")
        return result, seen


MPI_RANK = """
import time, numpy
from mpi4py import MPI
world, value, times = MPI.COMM_WORLD, numpy.ones(1), []
for _ in range(200):
    began = time.perf_counter()
    for _ in range(100):
        world.Allreduce(MPI.IN_PLACE, value, MPI.MAX)
    times.append((time.perf_counter() - began) / 100)
if world.rank == 0:
    print(min(times))
"""


def fastest_mpi_call(is_watched):
    """Seconds, between two ranks on this host."""
    with tempfile.NamedTemporaryFile() as report:
        watcher = [sys.executable, "-m", "stoker", "run", "--report", report.name, "--"]
        command = ["mpirun", "--oversubscribe", "-np", "2", sys.executable, "-c", MPI_RANK]
        seconds = float(subprocess.check_output(watcher + command if is_watched else command))
        if (
            is_watched
            and json.loads(Path(report.name).read_text())["ranks"][0]["collectives"] < 20_000
        ):
            sys.exit("Stoker did not see every MPI call, so there is nothing to measure.")
    return seconds


def slowest_verdict(build):
    target = "stoker_verdict_benchmarks"
    if not (build / "CMakeCache.txt").exists():
        subprocess.check_call(["cmake", "-S", ROOT, "-B", build, "-DSTOKER_BENCHMARKS=ON"])
    subprocess.check_call(["cmake", "--build", build, "-j2", "--target", target], stdout=sys.stderr)
    program = build / "benchmarks" / "cpp" / target
    runs = json.loads(subprocess.check_output([program, "--benchmark_format=json"]))["benchmarks"]
    if any(run.get("error_occurred") for run in runs):
        sys.exit("A simulated job got the wrong verdict.")
    return max(run["real_time"] for run in runs) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = os.environ.get("STOKER_BUILD_DIR", ROOT / "build" / "benchmarks")
    parser.add_argument("--build", type=Path, default=default, help="a CMake build folder")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")

    pairs = [[launch("call", 1, one)[0] for one in (False, True)] for _ in range(options.rounds)]
    added = statistics.median(watched - plain for plain, watched in pairs)
    (plain, _), (watched, seen) = (launch("train", 3, one) for one in (False, True))
    each_step = seen / STEPS
    mpi = [fastest_mpi_call(True) - fastest_mpi_call(False) for _ in range(options.rounds)]
    rows = {
        "Added to a collective of torch's": f"{added * 1e6:.1f} µs",
        f"Share of a 100 ms step of {each_step:.0f} collectives": f"{each_step * added / 0.1:.2%}",
        "Added to a call of mpi4py's": f"{statistics.median(mpi) * 1e6:.2f} µs",
        "Weights on 3 ranks": "equal" if plain == watched else "unequal",
        "Slowest verdict over 10,000 ranks": f"{slowest_verdict(options.build):.3f} s",
    }
    for name, value in rows.items():
        print(f"{name:44}{value:>10}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        be_a_rank(sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
    else:
        main()
