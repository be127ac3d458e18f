"""The examples run and learn, and the Lightning one's shape exits."""

import contextlib
import io
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import drawn
import numpy as np
import pytest
from fit_and_exit import MODES, STUCK
from launch import OFFLINE, TIMEOUT, free_port, run_ranks

EXAMPLES = Path(__file__).parents[2] / "examples"
BUILD = os.environ.get("STOKER_BUILD_DIR")


def run(*command, cwd=None):
    """As a user would, in a process group that ends with the test."""
    variables = OFFLINE | {"MASTER_ADDR": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=2 * TIMEOUT)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, output + errors
    return output


def run_main(name, *arguments):
    """In a process of run_ranks, which has the frameworks imported already."""
    os.environ |= {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    sys.argv = [name, *map(str, arguments)]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(EXAMPLES / name))["main"]()
    return output.getvalue()


def figures(pattern, output):
    return [float(figure) for figure in re.findall(pattern, output)]


def cifar_accuracy(*arguments):
    arguments = ("cifar10_lightning.py", "--accelerator", "cpu", *arguments)
    return figures(r"accuracy ([\d.]+)", run_ranks(None, run_main, *arguments)[0])[-1]


def test_cifar_under_lightnings_own_ddp_launcher(tmp_path):
    script = EXAMPLES / "cifar10_lightning.py"
    options = ["--accelerator", "cpu", "--devices", 2, "--epochs", 3]
    output = run(sys.executable, script, *options, cwd=tmp_path)
    assert figures(r"accuracy ([\d.]+)", output)[-1] > 0.9


def test_cifar_from_binary_records(tmp_path):
    for name, count in (("data_batch_1.bin", 1024), ("test_batch.bin", 100)):
        images, labels = drawn.stripes(count, 32, seed=count)
        planes = images.transpose(0, 3, 1, 2).reshape(count, -1)
        np.column_stack([labels.astype(np.uint8), planes]).tofile(tmp_path / name)
    assert cifar_accuracy("--data", tmp_path) > 0.9


def test_cifar_on_real_records(shared_data):
    assert cifar_accuracy("--data", shared_data / "cifar") > 0.25


def test_imagenet_under_torchrun_and_resumed_on_one_rank(tmp_path):
    script, saving = "imagenet_torchrun.py", ["--checkpoint", tmp_path / "last.pt"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    output = run(*torchrun, EXAMPLES / script, "--epochs", 1, "--batch-size", 32, *saving)
    assert re.fullmatch(r"epoch 0: accuracy [\d.]+ on 51 images\n", output)

    data = drawn.image_folders(tmp_path / "data")
    (output,) = run_ranks(1, run_main, script, "--data", data, "--epochs", 3, *saving)
    assert figures(r"epoch (\d+): .* on 51 images", output) == [1, 2]
    assert figures(r"accuracy ([\d.]+)", output)[-1] > 0.5


def test_the_language_model_on_two_ranks_and_resumed(tmp_path):
    (tmp_path / "text").write_bytes(drawn.sums(1000))
    command = ["language_model_accelerate.py", "--checkpoint", tmp_path / "state"]
    command += ["--text", tmp_path / "text"]
    passages = (len(drawn.sums(1000)) // 10 - 1) // 32
    first = run_ranks(2, run_main, *command, "--epochs", 1)[0]
    second = run_ranks(2, run_main, *command, "--epochs", 2)[0]
    assert figures(rf"epoch (\d+): .* on {passages} passages", first + second) == [0, 1]
    before, after = figures(r"loss ([\d.]+)", first + second)
    assert after < before < np.log(256)


def test_the_language_model_with_no_arguments():
    (output,) = run_ranks(None, run_main, "language_model_accelerate.py", "--epochs", 1)
    assert figures(r"loss ([\d.]+)", output)[0] < 2


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
@pytest.mark.skipif(not BUILD, reason="needs STOKER_BUILD_DIR, which scripts/test sets")
def test_the_loader_from_cpp(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    run("cmake", "--install", BUILD, "--component", "development", "--prefix", prefix)
    run("cmake", "-S", EXAMPLES / "cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "nearest_colour").endswith("epoch 1: 300 of 300 right\n")
    output = run(build / "nearest_colour", drawn.image_folders(tmp_path / "data") / "train")
    assert figures(r"epoch 1: (\d+) of 256", output)[0] > 240


@pytest.fixture(scope="module")
def exits():
    """One run of each mode. The script is also the soak run, which allows only 2 seconds."""
    script = Path(__file__).with_name("fit_and_exit.py")
    output = run(sys.executable, script, "--forked", "--limit", 30)
    return {result["mode"]: result for result in map(json.loads, output.splitlines())}


@pytest.mark.parametrize("mode", MODES)
def test_the_lightning_examples_shape_exits_promptly_and_leaves_nothing(exits, mode):
    result = exits[mode]
    assert result["clean"]
    assert result["handlers"] < 4
    assert result["seconds"] < 15
    assert result["stuck"] == (mode in STUCK)
    # Lightning ends the workers of torch's loader itself, as `fit` ends.
    assert result["children"] >= {"fork": 28, "spawn": 4, "stuck": 14}.get(mode, 0)
    assert result["children"] == 0 or mode != "native"
