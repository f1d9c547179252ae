"""Workers on a Dask cluster."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import WorkerPlugin, get_worker

from manyarms.simulation.jobs import Job, Played, Workers, play_job
from manyarms.simulation.problem import Problem


class _Problems(WorkerPlugin):  # type: ignore[misc]
    """The scheduler sends a plugin once to each worker, also to one that replaces a lost one."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems


def _play_on_worker(plugin: str, job: Job) -> Played:
    return play_job(get_worker().plugins[plugin].problems, job)


class _Cluster(Workers):
    def __init__(self, client: Any, plugin: str) -> None:
        self._pool, self._plugin = client.get_executor(pure=False), plugin
        self.width = max(16, 3 * sum(client.nthreads().values()))

    def submit(self, job: Job) -> Future[Any]:
        future: Future[Any] = self._pool.submit(_play_on_worker, self._plugin, job)
        return future


@contextmanager
def cluster_workers(client: Any, problems: Sequence[Problem]) -> Iterator[Workers]:
    """Workers behind a client."""
    with ExitStack() as stack:
        name = f"manyarms-{uuid.uuid4().hex}"
        client.register_plugin(_Problems(problems), name=name)
        stack.callback(client.unregister_worker_plugin, name)
        yield _Cluster(client, name)
