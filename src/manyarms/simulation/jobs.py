"""Runs cut into jobs, and what any set of workers does with them."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from manyarms.protocols import Floats
from manyarms.simulation.loops import play
from manyarms.simulation.problem import Entry, Problem

Progress = Callable[[int, int], None]
"""Hears how many rounds have been played, and how many there are in all."""

_JOB_SECONDS = 0.25
_RUNS_PER_JOB = 1000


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

    width = 64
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
