"""Errors, deaths and exits, with real processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from multiprocessing import active_children
from pathlib import Path

import psutil
import pytest
import worker_datasets as kinds
from worker_datasets import Calls, wait_until

import stoker
from stoker import transforms as T


def load(dataset, batch_size=4, workers=2, **options):
    if workers:
        options.setdefault("multiprocessing_context", "fork")
    return stoker.DataLoader(dataset, batch_size, num_workers=workers, output="numpy", **options)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def failing_at_five(error):
    def read_the_sample(index):
        if index == 5:
            raise error
        return index

    return Calls(read_the_sample)


def text_of(error):
    return "\n".join([str(error), *getattr(error, "__notes__", []), str(error.__cause__)])


class TwoArgumentsError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class TestErrors:
    @pytest.mark.parametrize("workers", [0, 2])
    @pytest.mark.parametrize(
        ("error", "kind"),
        [
            (KeyError("label"), KeyError),
            (FileNotFoundError(2, "No such file", "a.jpg"), FileNotFoundError),
            (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), UnicodeDecodeError),
            (ValueError(threading.Lock()), ValueError),
            (TwoArgumentsError(1, 2), (TwoArgumentsError, RuntimeError)),
            (StopIteration(), RuntimeError),
            (TimeoutError("the server"), RuntimeError),
        ],
    )
    def test_an_exception_names_its_sample_and_the_pass_goes_on(self, workers, error, kind):
        batches = iter(load(failing_at_five(error), workers=workers))
        assert next(batches).tolist() == [0, 1, 2, 3]
        with pytest.raises(kind) as caught:
            next(batches)
        text = text_of(caught.value)
        assert f"{type(error).__name__} in DataLoader" in text
        assert "while loading sample 5." in text
        assert not workers or "in read_the_sample\n" in text
        assert getattr(caught.value, "errno", None) == getattr(error, "errno", None)
        assert next(batches).tolist() == [8, 9, 10, 11]

    def test_getitems_names_the_sample_too(self):
        dataset = failing_at_five(IndexError())
        dataset.__getitems__ = lambda indices: [dataset[index] for index in indices]
        with pytest.raises(IndexError, match=r"loading sample 5\."):
            list(load(dataset))

    def test_a_damaged_file_before_a_python_step(self, folder, tmp_path):
        good, bad = folder / "class0/0000.jpg", tmp_path / "bad.jpg"
        bad.write_text("<!DOCTYPE html>")
        steps = T.Compose([T.Resize((8, 8)), lambda image: image])
        batches = iter(load(stoker.ImageList([bad, good], [0, 1], steps), 1, workers=1))
        with pytest.raises(stoker.DataError, match=r"bad\.jpg"):
            next(batches)
        assert next(batches)[1].tolist() == [1]

    def test_in_an_iterable_dataset(self):
        class Broken:
            def __iter__(self):
                return (1 // (3 - number) for number in range(5))

        with pytest.raises(ZeroDivisionError, match="loading item 3 of its stream"):
            list(load(Broken(), 2))

    def test_in_collation(self):
        with pytest.raises(ValueError, match=r"(?s)collating the batch of samples 0, 1.*unequal"):
            list(load(Calls(lambda index: [0] * index)))

    def test_in_worker_init_fn(self):
        with pytest.raises(ZeroDivisionError, match="worker 0, while starting"):
            list(load(Calls(int), worker_init_fn=lambda worker: 1 / worker))

    def test_an_unpicklable_batch(self):
        with pytest.raises(stoker.UsageError, match=r"cannot leave its worker.*lock"):
            list(load(Calls(int), collate_fn=lambda samples: threading.Lock()))

    def test_an_unpicklable_dataset(self):
        with pytest.raises(stoker.UsageError, match=r"start by spawn.*lambda.*top of a module"):
            list(load(Calls(lambda index: index), multiprocessing_context="spawn"))

    def test_a_dataset_that_a_new_process_cannot_import(self, monkeypatch):
        late = type("Late", (Calls,), {"__module__": kinds.__name__})
        monkeypatch.setattr(kinds, "Late", late, raising=False)
        with pytest.raises(stoker.UsageError, match=r"cannot unpickle the dataset.*Late"):
            list(load(late(int), workers=1, multiprocessing_context="spawn"))

    def test_an_unknown_start_method(self):
        with pytest.raises(stoker.UsageError, match=r"one of .*spawn.*'thread'"):
            list(load(Calls(int), multiprocessing_context="thread"))

    @pytest.mark.parametrize(
        ("die", "how"),
        [
            (lambda: os.kill(os.getpid(), signal.SIGKILL), r"killed by SIGKILL (.*)out of memory"),
            (lambda: os.kill(os.getpid(), signal.SIGTERM), "killed by SIGTERM"),
            (lambda: os._exit(7), "exited with status 7"),
            (lambda: sys.exit(0), "exited with status 0"),
        ],
    )
    def test_a_death_ends_the_wait_for_another_worker(self, die, how):
        dataset = Calls(lambda index: time.sleep(100) if index == 0 else index == 6 and die())
        loader = load(dataset, persistent_workers=True, timeout=30)
        with pytest.raises(RuntimeError, match=rf"worker 1 .*{how}") as caught:
            next(iter(loader))
        assert "while loading sample 6." in str(caught.value)
        dataset.function = int
        assert len(list(loader)) == 3

    def test_a_persistent_worker_that_died_between_passes_is_replaced(self):
        loader = load(Calls(kinds.pid), persistent_workers=True)
        victim = int(list(loader)[1][0])
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: victim not in [child.pid for child in active_children()])
        assert len(list(loader)) == 3

    def test_after_a_timeout_the_same_batch_is_due(self, tmp_path):
        def sample(index):
            if index == 2:
                (tmp_path / "waiting").touch()
                wait_until((tmp_path / "go").exists)
            return index

        loader = load(Calls(sample), timeout=0.05)
        batches = iter(loader)
        while not (tmp_path / "waiting").exists():
            with pytest.raises(TimeoutError):
                next(batches)
        with pytest.raises(TimeoutError, match="worker 0, which is loading sample 2"):
            next(batches)
        (tmp_path / "go").touch()
        loader.timeout = 0
        assert next(batches).tolist() == [0, 1, 2, 3]


class TestLifetime:
    @pytest.mark.parametrize("persistent", [False, True])
    def test_workers_are_reaped_with_their_pass_or_loader(self, persistent):
        loader = load(Calls(kinds.pid, 100), persistent_workers=persistent)
        batches = iter(loader)
        pids = [int(next(batches)[0]) for _ in range(2)]
        del batches
        wait_until(lambda: [psutil.pid_exists(pid) for pid in pids] == [persistent] * 2)
        del loader
        wait_until(lambda: not any(map(psutil.pid_exists, pids)))

    def test_workers_outlive_the_thread_that_started_them(self):
        loader, first = load(Calls(kinds.pid), persistent_workers=True), []
        thread = threading.Thread(target=lambda: first.extend(batch[0] for batch in loader))
        thread.start()
        thread.join()
        assert [batch[0] for batch in loader] == first


PRELUDE = """
import multiprocessing, os, signal, sys, time
import stoker
import worker_datasets as kinds

def start(function, method, **options):
    dataset = kinds.Calls(function, 20)
    loader = stoker.DataLoader(
        dataset, 1, num_workers=2, multiprocessing_context=method, output="numpy", **options
    )
    batches = iter(loader)
    os.write(1, b"%d %d\\n" % (next(batches)[0], next(batches)[0]))
    return batches

def main(method):
    signal.signal(signal.SIGINT, signal.default_int_handler)
{body}

if __name__ == "__main__":
    main(sys.argv[1])
"""
GRACE = 5
METHODS = ["fork", "spawn", "forkserver"]


@pytest.fixture
def script(tmp_path):
    """Runs a body until it has called start(); returns its process and the workers' ids."""
    shutil.copy(Path(__file__).with_name("worker_datasets.py"), tmp_path)
    with contextlib.ExitStack() as stack:

        def run(body, method="fork", extra=""):
            path = tmp_path / "script.py"
            path.write_text(extra + PRELUDE.format(body=textwrap.indent(body, "    ")))
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            command = [sys.executable, path, method]
            process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
            stack.enter_context(process)
            stack.callback(kill_group, process.pid)
            lines = [process.stdout.readline() for _ in range(3 if "stuck" in body + extra else 1)]
            assert all(lines), process.stderr.read()
            return process, [int(pid) for pid in min(lines).split()]

        yield run


def kill_group(leader):
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def exits_in_time(process, workers, seconds=2):
    """Returns its status and errors. The pipes close only once every process has gone."""
    _, errors = process.communicate("\n", timeout=seconds)
    wait_until(lambda: all(map(is_gone, workers)), 1)
    return process.returncode, errors


@pytest.mark.alone
class TestExit:
    @pytest.mark.parametrize("method", METHODS)
    def test_stuck_workers_delay_the_exit_by_one_grace(self, script, method):
        body = "global kept; kept = start(kinds.stuck_after_two, method); input()"
        assert exits_in_time(*script(body, method), GRACE + 2) == (0, "")

    @pytest.mark.parametrize("in_a_child", [False, True])
    def test_the_exit_waits_for_a_workers_sample(self, script, tmp_path, in_a_child):
        slow = f"""
def sample(index):
    if index == 2:
        os.write(1, b"stuck\\n" * 2)
        time.sleep(1)
        open({str(tmp_path / "written")!r}, "w").close()
    return os.getpid()

def rank():
    kept = start(sample, "fork"); os.read(0, 1)
"""
        body = "multiprocessing.Process(target=rank).start()" if in_a_child else "rank()"
        assert exits_in_time(*script(body, extra=slow), GRACE) == (0, "")
        assert (tmp_path / "written").exists()

    @pytest.mark.parametrize("method", METHODS)
    def test_stuck_workers_vanish_when_the_trainer_is_killed(self, script, method):
        process, workers = script("kept = start(kinds.stuck_after_two, method); input()", method)
        process.kill()
        wait_until(lambda: all(map(is_gone, workers)), 2)

    def test_also_when_a_later_fork_holds_their_sockets(self, script):
        body = "kept = start(kinds.stuck_after_two, method); os.fork(); time.sleep(100)"
        process, workers = script(body)
        wait_until(lambda: len(psutil.Process(process.pid).children()) == 3)
        process.kill()
        wait_until(lambda: all(map(is_gone, workers)), 2)

    def test_in_a_child_of_multiprocessing(self, script):
        rank = (
            "def rank():\n"
            "    global kept; kept = start(kinds.stuck_after_two, None); os.read(0, 1)\n"
        )
        body = "multiprocessing.get_context('spawn').Process(target=rank).start()"
        assert exits_in_time(*script(body, extra=rank), GRACE + 2) == (0, "")

    def test_ctrl_c_ends_a_wait_with_one_traceback(self, script):
        process, workers = script("next(start(kinds.stuck_after_two, method))")
        os.killpg(process.pid, signal.SIGINT)
        status, errors = exits_in_time(process, workers)
        assert (status, errors.count("Traceback")) == (-signal.SIGINT, 1)

    @pytest.mark.parametrize("method", METHODS)
    def test_workers_ignore_ctrl_c(self, script, method):
        body = "batches = start(kinds.pid, method); input(); assert len(list(batches)) == 18"
        process, workers = script(body, method)
        for worker in workers:
            os.kill(worker, signal.SIGINT)
        assert process.communicate("\n", timeout=30) == ("", "")

    def test_a_forked_trainer_leaves_the_workers_alone(self, script):
        body = textwrap.dedent("""
            batches = start(kinds.pid, method)
            if os.fork() == 0:
                sys.exit(len(list(batches)))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == len(list(batches)) == 18
            assert "torch" not in sys.modules
        """)
        process, _ = script(body)
        assert process.communicate(timeout=30) == ("", "")
