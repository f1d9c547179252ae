"""Concurrent requests share one commit, and none is answered before it."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from manyarms.storage import StorageError

# The event loop takes two turns to bring a request from its socket to the queue.
_TURNS_TO_READ = 2
_ENOUGH = 256


class Work(NamedTuple):
    """Several like requests, done in one call."""

    finish: Callable[[Any], list[Any]]
    """Answers each, inside the transaction."""
    prepare: Callable[[list[Any]], Any] = lambda arguments: arguments
    """Makes `finish`'s argument from theirs, before any lock is taken."""


class _Job(NamedTuple):
    work: Work
    argument: Any
    kind: Hashable
    answer: asyncio.Future[Any]


class Committer:
    """Requests that arrive during one commit wait, and make up the next."""

    def __init__(self, transaction: Callable[[], AbstractContextManager[None]]) -> None:
        self._transaction = transaction
        # Its own, so that slow reports cannot take every thread.
        self._thread = _new_thread()
        self._waiting: list[_Job] = []
        self._task: asyncio.Task[None] | None = None

    def rest(self) -> None:
        """End its thread. Another starts if a request comes."""
        thread, self._thread = self._thread, _new_thread()
        thread.shutdown()

    async def run(self, call: Callable[[], Any]) -> Any:
        """The value of `call`, once all that it did is on disk."""
        return await self.merge(Work(lambda _: [call()]), None, object())

    async def merge(self, work: Work, argument: Any, kind: Hashable) -> Any:
        """As `run`, but waiting requests of one `kind` are done by one call of `work`."""
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(work, argument, kind, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            jobs, self._waiting = self._waiting, []
            try:
                answers = await asyncio.wrap_future(self._thread.submit(self._commit, jobs))
            except Exception as error:
                answers = [(job, error) for job in jobs]
            for job, answer in answers:
                if not job.answer.cancelled():
                    failed = isinstance(answer, Exception)
                    (job.answer.set_exception if failed else job.answer.set_result)(answer)

    async def _gather(self) -> None:
        """Let in the requests that have already arrived. No time is spent waiting for more."""
        quiet = 0
        while quiet < _TURNS_TO_READ and len(self._waiting) < _ENOUGH:
            count = len(self._waiting)
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._waiting) == count else 0

    def _commit(self, jobs: list[_Job]) -> list[tuple[_Job, Any]]:
        kinds: dict[Hashable, list[_Job]] = {}
        for job in jobs:
            kinds.setdefault(job.kind, []).append(job)
        prepared = [(alike, _prepared(alike)) for alike in kinds.values()]
        with self._transaction():
            return [pair for alike, argument in prepared for pair in _attempt(alike, argument)]


def _new_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "manyarms-commits")


def _prepared(jobs: list[_Job]) -> Any:
    return jobs[0].work.prepare([job.argument for job in jobs])


def _attempt(jobs: list[_Job], argument: Any) -> list[tuple[_Job, Any]]:
    """Each job's answer or error. Halving finds a bad request without failing its neighbours."""
    try:
        return list(zip(jobs, jobs[0].work.finish(argument), strict=True))
    except StorageError:
        raise
    except Exception as error:
        if len(jobs) == 1:
            return [(jobs[0], error)]
    halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
    return [pair for half in halves for pair in _attempt(half, _prepared(half))]
