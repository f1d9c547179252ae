"""Runs shared out among threads, processes or a cluster. No result depends on who played it."""

import math
import pickle
import tempfile
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols import Floats
from manyarms.simulation.loops import play
from manyarms.simulation.problem import Entry, Problem
from manyarms.threads import thread_count

Progress = Callable[[int, int], None]
"""Hears how many rounds have been played, and how many there are in all."""

_JOB_SECONDS = 0.25
_RUNS_PER_JOB = 1000
_FOREIGN_JOBS = 64


class Job(NamedTuple):
    """Some runs of one policy. `problem` is a position in the workers' list."""

    problem: int
    entry: Entry
    runs: range


class Played(NamedTuple):
    """A record for each run of a job, and the time that the quickest took."""

    records: Floats
    seconds: float


def play_job(
    problems: Sequence[Problem], job: Job, tick: Callable[[int], None] = lambda rounds: None
) -> Played:
    """Play the runs in turn. `tick` hears of each stretch of rounds, and may raise to stop."""
    records, quickest = [], math.inf
    for number in job.runs:
        start = time.perf_counter()
        records.append(play(problems[job.problem], job.entry, number, tick))
        quickest = min(quickest, time.perf_counter() - start)
    return Played(np.array(records), quickest)


class Workers(ABC):
    """Whoever plays jobs, holding the problems."""

    width = _FOREIGN_JOBS
    """How many jobs to keep in hand."""
    rounds_played = 0

    @abstractmethod
    def submit(self, job: Job) -> futures.Future[Any]: ...

    def collect(self, job: Job, future: futures.Future[Any]) -> Played:
        played: Played = future.result()
        self.rounds_played += len(job.runs) * job.entry.rounds
        return played

    def play(
        self, orders: Sequence[Job], progress: Progress | None
    ) -> Iterator[tuple[Job, Floats]]:
        """Cut the orders into jobs of a fraction of a second, and yield each as it ends."""
        total = sum(len(order.runs) * order.entry.rounds for order in orders)
        before, waiting = self.rounds_played, [order for order in reversed(orders) if order.runs]
        unsent = sum(len(order.runs) for order in orders)
        pace: dict[tuple[int, str, int], float] = {}
        running: dict[futures.Future[Any], Job] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self.width:
                    order = waiting.pop()
                    affordable = _JOB_SECONDS / pace.get(_kind(order), math.inf)
                    # Jobs shrink towards the end, so that all workers finish together.
                    size = max(1, int(min(affordable, unsent / self.width, _RUNS_PER_JOB)))
                    job = order._replace(runs=order.runs[:size])
                    running[self.submit(job)] = job
                    unsent -= len(job.runs)
                    if order.runs[size:]:
                        waiting.append(order._replace(runs=order.runs[size:]))
                for future in futures.wait(running, 0.1, futures.FIRST_COMPLETED).done:
                    job = running.pop(future)
                    records, seconds = self.collect(job, future)
                    pace[_kind(job)] = max(seconds, 1e-6)
                    yield job, records
                if progress:
                    progress(self.rounds_played - before, total)
        finally:
            for future in running:
                future.cancel()


def _kind(job: Job) -> tuple[int, str, int]:
    return job.problem, str(job.entry.policy), job.entry.rounds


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


def _play_parcel(path: Path, parcel: bytes | None, job: Job) -> Played | None:
    """Play on a worker, which unpacks the problems once. None asks for them to be sent."""
    problems = _unpacked.get(path)
    if problems is None:
        if parcel is None and not path.exists():
            return None
        problems = pickle.loads(parcel or path.read_bytes())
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
        return self._pool.submit(_play_parcel, self._path, None, job)

    def collect(self, job: Job, future: futures.Future[Any]) -> Played:
        if future.result() is None:
            # Most workers that asked at the start have since been served.
            future = self.submit(job)
        if future.result() is None:
            future = self._pool.submit(_play_parcel, self._path, self._path.read_bytes(), job)
        return super().collect(job, future)


@contextmanager
def hire(executor: Any, problems: Sequence[Problem]) -> Iterator[Workers]:
    """Workers from None (threads), an `Executor`, a Dask client or a Dask scheduler's address."""
    with ExitStack() as stack:
        if executor is None or isinstance(executor, futures.ThreadPoolExecutor):
            count = thread_count()
            width = _FOREIGN_JOBS if executor else 2 * count
            pool = executor or stack.enter_context(futures.ThreadPoolExecutor(count))
            threads = _Threads(pool, problems, width)
            stack.callback(threads.stop)
            yield threads
        elif isinstance(executor, futures.Executor):
            yield _Processes(executor, problems, stack.enter_context(tempfile.TemporaryDirectory()))
        elif isinstance(executor, str) or hasattr(executor, "register_plugin"):
            try:
                from manyarms.simulation.cluster import cluster_workers
            except ModuleNotFoundError as error:
                raise InputError(
                    "a cluster needs Dask: run pip install '.[dask]' in a clone of manyarms"
                ) from error
            yield stack.enter_context(cluster_workers(executor, problems))
        else:
            raise InputError(
                "executor must be a concurrent.futures.Executor, a Dask client or a scheduler's "
                f"address, not {executor!r}"
            )
