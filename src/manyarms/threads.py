"""How many threads work may use. No result depends on that number."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from manyarms.errors import InputError

Job = TypeVar("Job")
Answer = TypeVar("Answer")

_blas_lock = threading.Lock()
_blas_users = 0
_blas_limiter: Any = None


def thread_count() -> int:
    """`MANYARMS_THREADS`, or else the processors that this process may use."""
    setting = os.environ.get("MANYARMS_THREADS")
    if setting is None:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"MANYARMS_THREADS must be a whole number from 1 up, not {setting!r}")
    return int(setting)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process id: a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="manyarms")


def in_parallel(work: Callable[[Job], Answer], jobs: Sequence[Job]) -> list[Answer]:
    """Do the first job on this thread and each other on one of its own. Do not nest."""
    others = [_pool(os.getpid()).submit(work, job) for job in jobs[1:]]
    return [work(jobs[0]), *(other.result() for other in others)]


@cache
def _blas() -> ThreadpoolController:
    # SciPy brings a BLAS of its own, and the controller sees only what is loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on one thread, where its sums have one order."""
    global _blas_users, _blas_limiter
    with _blas_lock:
        if _blas_users == 0:
            _blas_limiter = _blas().limit(limits=1, user_api="blas")
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limiter.restore_original_limits()
