"""Runs shared out among threads, processes or a cluster. No result depends on who played it."""

import pickle
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from manyarms.errors import InputError
from manyarms.executors import check_executor, dask_client
from manyarms.simulation.jobs import Job, Played, Workers, play_job
from manyarms.simulation.problem import Problem
from manyarms.threads import thread_count


class _Threads(Workers):
    """Threads read the problems where they lie, and stop within a stretch when told to."""

    def __init__(self, pool: futures.Executor, problems: Sequence[Problem], width: int) -> None:
        self._pool, self._problems, self.width = pool, problems, width
        self._lock, self._stopped = threading.Lock(), False

    def _tick(self, rounds: int) -> None:
        if self._stopped:
            raise futures.CancelledError
        with self._lock:
            self.rounds_played += rounds

    def submit(self, job: Job) -> futures.Future[Any]:
        return self._pool.submit(play_job, self._problems, job, self._tick)

    def collect(self, job: Job, future: futures.Future[Any]) -> Played:
        played: Played = future.result()
        return played

    def stop(self) -> None:
        self._stopped = True


_unpacked: dict[Path, Sequence[Problem]] = {}


def _play_job(path: Path, pickled: bytes | None, job: Job) -> Played | None:
    """Play on a worker, which unpacks the problems once. None asks for them to be sent."""
    problems = _unpacked.get(path)
    if problems is None:
        if pickled is None and not path.exists():
            return None
        problems = pickle.loads(pickled or path.read_bytes())
        _unpacked.clear()
        _unpacked[path] = problems
    return play_job(problems, job)


class _Processes(Workers):
    """Any other executor. Its workers read the problems from a file, or ask if they are remote."""

    def __init__(self, pool: futures.Executor, problems: Sequence[Problem], folder: str) -> None:
        self._pool, self._path = pool, Path(folder, uuid.uuid4().hex)
        try:
            with self._path.open("wb") as file:
                pickle.dump(problems, file, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError) as error:
            raise InputError(
                f"executor: the problem cannot be sent to another process ({error}). "
                "Define your functions at the top of a module, or use threads or Dask"
            ) from error

    def submit(self, job: Job) -> futures.Future[Any]:
        return self._pool.submit(_play_job, self._path, None, job)

    def collect(self, job: Job, future: futures.Future[Any]) -> Played:
        if future.result() is None:
            # Most workers that asked at the start have since been served.
            future = self.submit(job)
        if future.result() is None:
            future = self._pool.submit(_play_job, self._path, self._path.read_bytes(), job)
        return super().collect(job, future)


@contextmanager
def hire(executor: Any, problems: Sequence[Problem]) -> Iterator[Workers]:
    """Workers from None (threads), an `Executor`, a Dask client or a Dask scheduler's address."""
    with ExitStack() as stack:
        if executor is None or isinstance(executor, futures.ThreadPoolExecutor):
            count = thread_count()
            width = Workers.width if executor else 2 * count
            pool = executor or stack.enter_context(futures.ThreadPoolExecutor(count))
            threads = _Threads(pool, problems, width)
            stack.callback(threads.stop)
            yield threads
        elif isinstance(executor, futures.Executor):
            yield _Processes(executor, problems, stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            check_executor(executor)
            client = stack.enter_context(dask_client(executor))
            from manyarms.simulation.cluster import cluster_workers

            yield stack.enter_context(cluster_workers(client, problems))
