"""Threads, signals, forks and the end of the process, in real child processes."""

import contextlib
import fcntl
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from batches import augment, one_pass, rows, shuffled

import stoker

pytestmark = pytest.mark.alone

PRELUDE = """
import os, signal, sys, threading, time
import stoker
from stoker import transforms as T

signal.signal(signal.SIGINT, signal.default_int_handler)
folder, stuck = sys.argv[1:]
paths = [path for path, _ in stoker.ImageFolder(folder).samples]

def loader_of(paths, output="numpy"):
    steps = T.Compose([T.RandomResizedCrop(128), T.ToTensor()])
    dataset = stoker.ImageList(paths, range(len(paths)), steps)
    return stoker.DataLoader(dataset, 16, seed=1, threads=4, output=output)

def ready():
    print("ready", flush=True)
"""


@contextlib.contextmanager
def frozen(path):
    """Makes opening the file block, as on a dead mount, by holding a lease on it."""
    with open(path, "r+b") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored; SIGIO would kill
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except (AttributeError, OSError):
            pytest.skip("this system has no file leases")
        yield


@pytest.fixture
def image(folder, tmp_path):
    return shutil.copy(folder / "class0/0000.jpg", tmp_path)


@pytest.fixture
def child(folder, image):
    """Starts a script and returns its process once it has called ready().

    The script may use `stuck`, an image that cannot be opened.
    """
    with contextlib.ExitStack() as stack:

        def start(script):
            if "stuck" in script:
                stack.enter_context(frozen(image))
            command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), folder, image]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            return process

        yield start


def ending(process, seconds=1):
    """The exit status and the error output of a process that must end in time."""
    _, errors = process.communicate(timeout=seconds)
    return process.returncode, errors


MID_EPOCH = {
    "busy": "batches = iter(loader_of(paths * 1000)); held = next(batches); ",
    "stuck": "batches = iter(loader_of(paths + [stuck])); held = next(batches); time.sleep(0.2); ",
}


@pytest.mark.parametrize("storage", MID_EPOCH)
def test_exit_mid_epoch(child, storage):
    assert ending(child(MID_EPOCH[storage] + "ready()")) == (0, "")


@pytest.mark.parametrize("storage", MID_EPOCH)
def test_exit_after_an_exception(child, storage):
    status, errors = ending(child(MID_EPOCH[storage] + "ready(); 1 / 0"))
    assert status == 1 and errors.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize("storage", MID_EPOCH)
def test_ctrl_c(child, storage):
    process = child(MID_EPOCH[storage] + "ready()\nfor batch in batches: pass")
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    status, errors = ending(process)
    assert status == -signal.SIGINT and errors.endswith("KeyboardInterrupt\n")


def test_exit_with_tensors_held(child):
    process = child("batches = iter(loader_of(paths * 1000, 'torch')); x = next(batches); ready()")
    assert ending(process, seconds=10) == (0, "")  # torch takes long over its own teardown


@pytest.mark.parametrize("files", ["paths * 1000", "[stuck]"])
def test_exit_with_a_daemon_thread_inside_next(child, files):
    script = f"""
        class Slow:  # keeps the interpreter exiting until the thread has asked for the GIL
            def __del__(self, sleep=time.sleep):
                sleep(0.15)

        sys.modules["slow"] = Slow()
        batches = iter(loader_of({files}))
        threading.Thread(target=any, args=(map(callable, batches),), daemon=True).start()
        time.sleep(0.1)
        ready()
    """
    assert ending(child(script)) == (0, "")


def test_a_forked_child_can_go_on_restart_or_drop(child):
    script = """
        import warnings, zlib
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads

        def sums(batches):
            return [zlib.crc32(images) for images, _ in batches]

        loader = loader_of(paths * 2)
        expected = sums(loader)
        for attempt in range(12):
            loader.set_epoch(0)
            batches = iter(loader)
            held = next(batches)
            if (pid := os.fork()) == 0:
                signal.alarm(20)
                if attempt % 3 == 0:
                    assert sums([held, *batches]) == expected
                del held, batches
                if attempt % 3 == 1:
                    loader.set_epoch(0)
                    assert sums(loader) == expected
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0
            assert sums([held, *batches]) == expected
        ready()
    """
    assert ending(child(script)) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_threads_live_from_the_first_batch_to_the_last_without_torch(child):
    script = """
        def threads():
            names = []
            for task in os.listdir("/proc/self/task"):
                try:
                    names.append(open(f"/proc/self/task/{task}/comm").read())
                except OSError:
                    pass
            return sum(name.startswith("stoker-") for name in names)

        def settles_at(condition):
            deadline = time.monotonic() + 20
            while not condition(threads()):
                assert time.monotonic() < deadline
                time.sleep(0.01)

        loader = loader_of(paths)
        batches = iter(loader)
        len(loader), loader.state_dict()
        settles_at(lambda count: count == 0)
        next(batches)
        settles_at(lambda count: count >= 4)
        for _ in range(len(loader) - 1):
            next(batches)
        settles_at(lambda count: count == 0)
        assert "torch" not in sys.modules
        ready()
    """
    assert ending(child(script)) == (0, "")


def test_ctrl_c_while_a_pack_opens(child, pack, tmp_path):
    copy = shutil.copytree(pack, tmp_path / "pack")
    with frozen(next(copy.glob("index*"))):
        process = child(f"ready(); stoker.Shards({str(copy)!r})")
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert ending(process)[0] == -signal.SIGINT


def test_a_timeout_loses_no_batch(image):
    loader = shuffled(stoker.ImageList([image], [7], augment()), timeout=0.1)
    batches = iter(loader)
    with frozen(image):
        for _ in range(2):
            with pytest.raises(TimeoutError, match=r"0\.1 seconds"):
                next(batches)
    assert loader.state_dict()["delivered"] == 0
    loader.timeout = 0
    assert next(batches)[1].tolist() == [7]


def test_ctrl_c_after_a_batch_is_taken_loses_no_batch(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    dataset = stoker.ImageFolder(folder, augment())
    batches = shuffled(dataset).with_info()
    first = rows(*next(batches))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("stoker._execute.executors.mended", interrupt)
        next(batches)
    assert [first, *(rows(*item) for item in batches)] == one_pass(shuffled(dataset))


def test_ctrl_c_in_a_sampler_does_not_pass_for_the_end_of_the_epoch():
    interruptions = [KeyboardInterrupt]

    class Sampler:
        def __iter__(self):
            for index in range(40):
                if index == 20 and interruptions:
                    raise interruptions.pop()
                yield [index]

    loader = stoker.DataLoader(range(40), batch_sampler=Sampler(), seed=5, output="numpy")
    batches, seen = iter(loader), []
    with pytest.raises(KeyboardInterrupt):
        for batch in batches:
            seen += batch.tolist()
    with pytest.raises(stoker.UsageError, match="interrupted inside its sampler"):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert seen + [batch.item() for batch in loader] == list(range(40))


def test_other_threads_run_during_a_wait_but_cannot_share_it(image):
    batches = iter(shuffled(stoker.ImageList([image], [7], augment())))
    with ThreadPoolExecutor(2) as threads:
        with frozen(image):
            outcomes = as_completed([threads.submit(next, batches) for _ in range(2)], timeout=20)
            assert "Two threads" in str(next(outcomes).exception())
        assert next(outcomes).result()[1].tolist() == [7]
