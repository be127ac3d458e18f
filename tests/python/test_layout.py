"""The rules on what may include what, and on where code may know its platform."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "src" / "stoker"

PIPELINE = ["base", "image", "transform", "storage", "dataset", "loader"]
MAY_INCLUDE = {folder: {*PIPELINE[: place + 1]} for place, folder in enumerate(PIPELINE)} | {
    "watch": {"base", "watch"},
    "ledger": {"base", "ledger"},
    "repro": {*PIPELINE, "watch", "ledger", "repro"},
}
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


def forbidden_includes(folder, text):
    for bracket, header in re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', text, re.MULTILINE):
        top, *rest = header.split("/")
        if top == "stoker":
            allowed = rest[0] in MAY_INCLUDE[folder] and ".." not in rest
        else:
            allowed = top not in NOT_IN_THE_CORE and (bracket == "<" or top == "hwy")
        if not allowed:
            yield header


def test_a_folder_includes_only_from_those_above_it():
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
        ("base", '#include "../image/image.h"'),
        ("loader", "#include <nanobind/nanobind.h>"),
    ],
)
def test_a_fault_is_noticed(folder, line):
    assert list(forbidden_includes(folder, line))


def test_only_base_knows_the_platform():
    faults = [
        f"{path.relative_to(ROOT)} has {word}"
        for path in sources_in(CORE, ROOT / "cli", ROOT / "python" / "bindings")
        if path.parent != CORE / "base"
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


def test_fmt_comes_from_the_header_that_every_version_has_it_in():
    """From version 12.2 on, fmt/core.h lacks fmt::format."""
    folders = [ROOT / name for name in ("src", "cli", "python/bindings", "tests", "benchmarks")]
    assert [
        path for path in sources_in(*folders) if "<fmt/core.h>" in path.read_text("utf-8")
    ] == []
