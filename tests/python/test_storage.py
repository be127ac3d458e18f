"""Storage that is slow, fails or freezes, in real child processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from pictures import draw_folder
from test_exit import ending, frozen

SLOWFS = Path(__file__).resolve().parents[3] / "shared" / "tools" / "slowfs.sh"

PRELUDE = """
import os, signal, sys, threading, time, warnings, zlib
import numpy as np
import stoker
from stoker import transforms as T

signal.signal(signal.SIGINT, signal.default_int_handler)
path = sys.argv[1]
CROP = T.RandomResizedCrop(8)

def loader_of(dataset, batch_size=8, shuffle=True, **arguments):
    return stoker.DataLoader(dataset, batch_size, shuffle, seed=1, output="numpy", **arguments)

def checksum(loader):
    return zlib.crc32(b"".join(np.ascontiguousarray(images).tobytes() for images, _ in loader))
"""


def python(script, path):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(script), str(path)]


@contextlib.contextmanager
def started(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


# A lease on a file freezes whoever opens it.

STUCK = {
    "item": ("folder/class0/0000.jpg", "stoker.ImageFolder(path + '/folder')[0]"),
    "opening": ("pack/index.bin", "stoker.Shards(path + '/pack')"),
    "batch": ("pack/*.tar", "list(loader_of(stoker.Shards(path + '/pack', CROP)))"),
    "relay": (
        "pack/*.tar",
        "list(loader_of(stoker.Shards(path + '/pack', np.asarray), 1, 'blocks', num_workers=1))",
    ),
}


def test_a_frozen_file_is_named_and_ctrl_c_ends_the_wait(folder, pack, tmp_path):
    """All at once, since the warning takes ten seconds."""
    with contextlib.ExitStack() as stack:
        waiting = []
        for name in [*STUCK, "command"]:
            pattern, script = STUCK.get(name, (STUCK["item"][0], None))
            root = tmp_path / name
            shutil.copytree(folder, root / "folder")
            shutil.copytree(pack, root / "pack")
            (file,) = root.glob(pattern)
            stack.enter_context(frozen(file))
            packing = [sys.executable, "-m", "stoker", "pack", root / "folder", root / "new"]
            command = packing if script is None else python(script, root)
            waiting.append((stack.enter_context(started(command)), file))
        for process, file in waiting:
            warning = next(line for line in process.stderr if line.strip())
            assert "has not answered" in warning and str(file) in warning
            process.send_signal(signal.SIGINT)
            assert ending(process, seconds=10)[0] == -signal.SIGINT


@pytest.mark.parametrize("workers", [None, 0, 1])
def test_the_timeout_names_the_file_and_the_batch_comes_afterwards(folder, tmp_path, workers):
    file = shutil.copy(folder / "class0/0000.jpg", tmp_path)
    script = f"""
        steps = CROP if {workers} is None else T.Compose([CROP, np.asarray])
        dataset = stoker.ImageList([path], [7], steps)
        loader = loader_of(dataset, timeout=1.5, num_workers={workers or 0})
        batches = iter(loader)
        try:
            next(batches)
        except TimeoutError as error:
            print(error, flush=True)
        loader.timeout = 0
        print(next(batches)[1])
    """
    with contextlib.ExitStack() as thaw, contextlib.ExitStack() as stack:
        thaw.enter_context(frozen(file))
        process = stack.enter_context(started(python(script, file)))
        message = process.stdout.readline()
        assert "timed out" in message and file in message
        thaw.close()
        assert process.stdout.readline() == "[7]\n"


# A real mount, which counts its requests.

FILES = 384


@pytest.fixture(scope="module")
def data(tmp_path_factory, make_pack):
    if not (SLOWFS.exists() and os.geteuid() == 0 and os.path.exists("/dev/fuse")):
        pytest.skip("this needs ../shared/tools/slowfs.sh, root and FUSE")
    if not shutil.which("pkg-config") or subprocess.call(["pkg-config", "--exists", "fuse3"]):
        pytest.skip("this needs libfuse3")
    root = tmp_path_factory.mktemp("storage")
    shutil.move(make_pack(draw_folder(root / "folder", FILES)), root / "pack")
    return root


@pytest.fixture
def mounted(data, tmp_path):
    """Runs a script on the mount. Gives what it prints, and the mount's counts."""
    # The tool keeps its program there, and tests that run side by side would build it at once.
    private = {"TMPDIR": str(data), "XDG_CACHE_HOME": str(tmp_path)}

    def run(script, **settings):
        settings = {f"SLOWFS_{name.upper()}": str(value) for name, value in settings.items()}
        command = [SLOWFS, data, tmp_path / "mount", *python(script, tmp_path / "mount")]
        environment = os.environ | private | settings
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        *lines, counts = done.stdout.splitlines()
        return lines, json.loads(counts)

    return run


def locally(script, data):
    return subprocess.check_output(python(script, data), text=True, timeout=300).splitlines()


def test_a_file_costs_one_open_and_one_read(mounted):
    _, counts = mounted("checksum(loader_of(stoker.ImageFolder(path + '/folder', CROP)))")
    # About an eighth more may be for the next epoch.
    assert FILES <= counts["opens"] <= 1.2 * FILES
    assert counts["reads"] <= counts["opens"]


@pytest.mark.parametrize("workers", [0, 3])
def test_a_rank_reads_its_share_of_blocks_in_one_request_each(data, mounted, workers):
    script = f"""
        dataset = stoker.Shards(path + "/pack", T.Compose([CROP, np.asarray]))
        options = dict(block_size=16, rank=1, world_size=2, num_workers={workers})
        print(checksum(loader_of(dataset, 2, "blocks", **options)))
    """
    lines, counts = mounted(script)
    assert lines == locally(script, data)
    assert counts["reads"] <= FILES / 2 / 16 + 16  # with the index's
    assert counts["bytes"] < 0.7 * sum(file.stat().st_size for file in (data / "pack").iterdir())


def test_failing_reads_and_wrong_guesses_change_no_batch(data, mounted):
    script = """
        for kind, name in ((stoker.ImageFolder, "/folder"), (stoker.Shards, "/pack")):
            dataset = kind(path + name)
            print([dataset[index][0].size for index in range(8)])
            for shuffle, workers in ((True, 0), ("blocks", 0), (True, 2)):
                steps = [np.asarray] if workers else []
                dataset.transform = T.Compose([CROP, *steps])
                crew = dict(num_workers=workers, persistent_workers=True)
                loader = loader_of(dataset, 4, shuffle, **crew)
                print(checksum(loader), checksum(loader))
                loader.set_epoch(7)
                dataset.transform = T.Compose([T.RandomResizedCrop(6), *steps])
                print(checksum(loader))
    """
    assert mounted(script, fail_every=7, latency_ms=2)[0] == locally(script, data)


def test_a_frozen_mount_holds_up_neither_ctrl_c_nor_the_end_of_python(mounted, tmp_path):
    script = """
        import atexit
        switch = os.environ["SLOWFS_FREEZE_FILE"]
        # The kernel holds the process until the mount answers.
        atexit.register(lambda: (print("ended", flush=True), os.remove(switch)))
        folder, pack = stoker.ImageFolder(path + "/folder"), stoker.Shards(path + "/pack", CROP)
        pack[0]
        open(switch, "w").close()
        loader = loader_of(pack)
        for wait in (
            lambda: folder[5],
            lambda: pack[5],
            lambda: stoker.ImageFolder(path + "/folder"),
            lambda: stoker.Shards(path + "/pack"),
            lambda: list(loader),
        ):
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
            except KeyboardInterrupt:
                print("interrupted")
        del folder, pack, loader, wait
    """
    lines, _ = mounted(script, freeze_file=tmp_path / "frozen")
    assert lines == ["interrupted"] * 5 + ["ended"]
