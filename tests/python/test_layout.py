"""The rules on what may include what, and on where code may know its platform."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "src" / "stoker"

# The folders that each folder may include from directly. It may also include what those may.
BUILDS_ON = {
    "base": set(),
    "text": {"base"},
    "math": {"text"},
    "os": {"text"},
    "net": {"os"},
    "metrics": {"text"},
    "image": {"math", "net", "metrics"},
    "transform": {"image"},
    "remote": {"net"},
    "storage": {"math", "remote", "metrics"},
    "deferred": {"transform", "storage"},
    "dataset": {"deferred"},
    "loader": {"dataset"},
    "inspect": {"loader"},
    "check": {"net"},
    "watch": {"check"},
    "profile": {"watch", "metrics"},
    "ddp": {"math"},
    "ledger": {"math", "os"},
    "repro": {"dataset", "watch", "ledger"},
}
# Every other folder's names are in the namespace stoker itself.
NAMESPACES = {
    "check": "stoker::check",
    "inspect": "stoker::inspect",
    "ledger": "stoker::ledger",
    "profile": "stoker::profile",
    "repro": "stoker::repro",
    "watch": "stoker::watch",
    "watch/hosts": "stoker::watch::hosts",
    "watch/mpi": "stoker::watch::mpi",
}
KNOWS_THE_PLATFORM = {"base", "os", "net", "metrics"}
NOT_IN_THE_CORE = {"Python.h", "nanobind", "pybind11", "torch", "ATen", "c10"}

# What only Linux or only macOS has. The rest of POSIX may be called from anywhere.
PLATFORM_ONLY = re.compile(
    r"""
    \b(__linux__|__APPLE__|__MACH__|__GLIBC__)\b
    | "/(proc|sys|dev/shm)\b
    | <(linux/|mach/|mach-o/|libproc|malloc|endian|byteswap|crt_externs)[\w/]*\.h>
    | <sys/(epoll|event|eventfd|inotify|prctl|random|sendfile|signalfd|statfs|syscall|sysctl|sysinfo
        |sysmacros|timerfd|vfs|xattr)\.h>
    | (?<![\w.>])(accept4|close_range|closefrom|copy_file_range|dup3|fallocate|fdatasync|getrandom
        |gettid|mallopt|malloc_trim|memfd_create|memrchr|mremap|pipe2|posix_fadvise|posix_fallocate
        |ppoll|preadv2|prlimit|pthread_setname_np|renameat2|sched_[gs]etaffinity|sched_getcpu
        |sem_init|sigtimedwait|statx|sync_file_range|syncfs|syscall)\(
    | \b(O_(DIRECT|NOATIME|PATH|TMPFILE)|SOCK_(CLOEXEC|NONBLOCK)|MAP_(POPULATE|HUGETLB)
        |MADV_(HUGEPAGE|DONTFORK|POPULATE_\w+)|MSG_(MORE|CMSG_CLOEXEC)|SO_(PEERCRED|NOSIGPIPE)
        |POLLRDHUP|RUSAGE_THREAD|SIGRTMIN|EREMOTEIO|TCP_KEEPIDLE|st_[acm]tim(espec)?)\b
    """,
    re.VERBOSE,
)


def sources_in(*folders):
    files = [path for top in folders for path in top.rglob("*") if path.suffix in (".h", ".cc")]
    assert files
    return files


def platform_words(text):
    code = re.sub(r"(?m)(^|\s)//.*$", "", text)
    return [found.group() for found in PLATFORM_ONLY.finditer(code)]


def includes(text):
    return re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', text, re.MULTILINE)


def may_include(folder):
    return {folder}.union(*map(may_include, BUILDS_ON[folder]))


def forbidden_includes(folder, text):
    for bracket, header in includes(text):
        top, *rest = header.split("/")
        if top == "stoker":
            allowed = rest[0] in may_include(folder) and ".." not in rest
        else:
            allowed = top not in NOT_IN_THE_CORE and (bracket == "<" or top == "hwy")
        if not allowed:
            yield header


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_the_folders_form_no_circle():
    assert set(BUILDS_ON) == {path.name for path in CORE.iterdir() if path.is_dir()}
    assert circle_in(BUILDS_ON) is None
    assert circle_in(BUILDS_ON | {"base": {"repro"}})


def test_the_headers_form_no_circle():
    graph = {
        str(path.relative_to(CORE.parent)): {name for _, name in includes(path.read_text("utf-8"))}
        for path in sources_in(CORE)
        if path.suffix == ".h"
    }
    assert "stoker/base/environment.h" in graph["stoker/os/launcher.h"]
    assert circle_in(graph) is None


def test_each_tool_has_its_own_namespace():
    faults = []
    for path in sources_in(CORE):
        folders = [str(folder) for folder in path.relative_to(CORE).parents]
        own = next((NAMESPACES[folder] for folder in folders if folder in NAMESPACES), None)
        opened = set(re.findall(r"(?m)^namespace (stoker[\w:]*) \{", path.read_text("utf-8")))
        opened = {name.removesuffix("::HWY_NAMESPACE") for name in opened}
        if own is None:
            is_right = not opened & set(NAMESPACES.values())
        else:
            # A source may also add to stoker what only argument-dependent lookup finds.
            is_right = opened == {own} or (path.suffix == ".cc" and opened == {own, "stoker"})
        if not is_right:
            faults.append(f"{path.relative_to(CORE)} opens {sorted(opened)}")
    assert faults == []


def test_a_folder_includes_only_from_those_that_it_builds_on():
    faults = [
        f"{path.relative_to(CORE)} includes {header}"
        for path in sources_in(CORE)
        for header in forbidden_includes(path.relative_to(CORE).parts[0], path.read_text("utf-8"))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("image", '#include "stoker/loader/order/order.h"'),
        ("watch", "#include <stoker/image/image.h>"),
        ("os", '#include "stoker/net/socket.h"'),
        ("ledger", '#include "stoker/watch/rank/link.h"'),
        ("base", '#include "../image/image.h"'),
        ("loader", "#include <nanobind/nanobind.h>"),
    ],
)
def test_a_fault_is_noticed(folder, line):
    assert list(forbidden_includes(folder, line))


def test_only_the_foundations_know_the_platform():
    faults = [
        f"{path.relative_to(ROOT)} has {word}"
        for path in sources_in(CORE, ROOT / "cli", ROOT / "python" / "bindings")
        if path.parent not in {CORE / folder for folder in KNOWS_THE_PLATFORM}
        for word in platform_words(path.read_text("utf-8"))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#ifdef __linux__", ["__linux__"]),
        ('open("/proc/self/statm", O_RDONLY | O_NOATIME);', ['"/proc', "O_NOATIME"]),
        ("#include <sys/epoll.h>", ["<sys/epoll.h>"]),
        ("::pipe2(ends, O_CLOEXEC);", ["pipe2("]),
        ("open(path, O_DIRECTORY);  // not statx()", []),
    ],
)
def test_a_platforms_own_call_is_noticed(line, words):
    assert platform_words(line) == words


def test_only_the_launchers_header_reads_a_launchers_variables():
    variable = re.compile(r'"((LOCAL_)?WORLD_SIZE|RANK|(SLURM|PMI|OMPI_COMM|TORCHELASTIC)_\w+)"')
    readers = [
        path
        for path in sources_in(CORE, ROOT / "cli", ROOT / "python" / "bindings")
        if variable.search(path.read_text("utf-8"))
    ]
    assert readers == [CORE / "os" / "launcher.cc"]


def test_fmt_comes_from_the_header_that_every_version_has_it_in():
    """From version 12.2 on, fmt/core.h lacks fmt::format."""
    folders = [ROOT / name for name in ("src", "cli", "python/bindings", "tests", "benchmarks")]
    assert [
        path for path in sources_in(*folders) if "<fmt/core.h>" in path.read_text("utf-8")
    ] == []
