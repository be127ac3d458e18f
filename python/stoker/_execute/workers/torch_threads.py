"""Sums and products in torch differ with its number of threads, and a worker has one."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import ModuleType


@cache
def _setters(torch: ModuleType) -> tuple[Callable[[int], object], Callable[[int], int] | None]:
    """OpenMP's and MKL's, where torch has them. Both are quick, and affect only their caller.

    `torch.set_num_threads` also rebuilds a thread pool and empties the model's kernel cache.
    """
    with contextlib.suppress(OSError, AttributeError):
        library = ctypes.CDLL(torch._C.__file__)  # noqa: SLF001
        set_mkl = library.MKL_Set_Num_Threads_Local if torch.backends.mkl.is_available() else None
        threads = torch.get_num_threads()
        library.omp_set_num_threads(1)
        works = torch.get_num_threads() == 1
        library.omp_set_num_threads(threads)
        if works:
            return library.omp_set_num_threads, set_mkl
    return torch.set_num_threads, None


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    torch = sys.modules.get("torch")
    if torch is None or (threads := torch.get_num_threads()) == 1:
        yield
        return
    set_threads, set_mkl = _setters(torch)
    mkl_threads = set_mkl(1) if set_mkl else 0
    try:
        set_threads(1)
        yield
    finally:
        set_threads(threads)
        if set_mkl:
            set_mkl(mkl_threads)
