import signal
import subprocess
import sys
from pathlib import Path

import pytest
from buckets import Minio, isolate
from pictures import draw_folder
from proxy import Proxy

# A shell's background jobs ignore Ctrl-C, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Lightning starts MPI wherever mpi4py is installed. Later jobs would inherit its variables.
sys.modules["mpi4py.MPI"] = None


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` needs none of the libraries that the other files import."""
    if config.option.markexpr == "gpu" and collection_path.name.startswith("test_"):
        return "pytest.mark.gpu" not in collection_path.read_text("utf-8") or None
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def shared_data():
    """Real photographs and format samples, which are not part of the repository."""
    path = Path(__file__).resolve().parents[3] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("../shared/data is missing")
    return path


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """50 small images in 3 classes. Shared: copy it before changing it."""
    return draw_folder(tmp_path_factory.mktemp("folder"), 50)


@pytest.fixture(scope="session")
def make_pack(tmp_path_factory):
    """A function that runs `stoker pack` on a folder and returns the new pack's path."""

    def make(source, *options):
        path = tmp_path_factory.mktemp("pack") / "pack"
        command = [sys.executable, "-m", "stoker", "pack", source, path, *options]
        subprocess.run(command, check=True, timeout=300)
        return path

    return make


@pytest.fixture(scope="session")
def pack(folder, make_pack):
    """The pack of `folder`. Shared too."""
    return make_pack(folder)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """A real MinIO on loopback. Tests that read from it ask for `bucket`."""
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture
def bucket(minio, monkeypatch, tmp_path):
    """A new, private bucket, with AWS's variables set for it. See buckets.Bucket."""
    isolate(monkeypatch, tmp_path, minio.variables())
    return minio.make_bucket()


@pytest.fixture
def proxy(bucket, minio, monkeypatch):
    """Stands between Stoker and `bucket`, notes each request, and does what its `rule` says."""
    with Proxy(minio.port) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        yield started


@pytest.fixture(scope="session", autouse=True)
def _own_indexes(tmp_path_factory):
    """The tars' indexes and the ledgers' key would otherwise land in the user's own folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("caches")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in ("STOKER_SEED", "STOKER_CACHE", "PL_GLOBAL_SEED", "RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
