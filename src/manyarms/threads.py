"""How many threads work may use. No result depends on that number."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from manyarms.errors import InputError

Job = TypeVar("Job")
Answer = TypeVar("Answer")

_ALONE = ContextVar("alone", default=False)


@contextmanager
def on_one_core() -> Iterator[None]:
    """For a worker's job, since the other cores have workers of their own."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def thread_count() -> int:
    """`MANYARMS_THREADS`, or else the processors that this process may use."""
    if _ALONE.get():
        return 1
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
def _blas_libraries() -> list[Any]:
    # SciPy brings a BLAS of its own, and the controller sees only what is loaded.
    import scipy.linalg  # noqa: F401

    return [*ThreadpoolController().select(user_api="blas").lib_controllers]


class _OneBlasThread:
    """Entered many times a round, so only the outermost use does any work."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limited: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                counts = ((library, library.get_num_threads()) for library in _blas_libraries())
                self._limited = [(library, count) for library, count in counts if count != 1]
                for library, _ in self._limited:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, count in self._limited:
                    library.set_num_threads(count)


_ONE_BLAS_THREAD = _OneBlasThread()


def one_blas_thread() -> AbstractContextManager[None]:
    """Keep BLAS on one thread, where its sums have one order."""
    return _ONE_BLAS_THREAD
