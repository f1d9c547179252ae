"""What a user may give as an executor: an `Executor`, a Dask client or a scheduler's address."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from manyarms.errors import InputError

_CONNECT_SECONDS = 10


def check_executor(executor: Any) -> None:
    if not isinstance(executor, Executor | str | None) and not hasattr(executor, "get_executor"):
        raise InputError(
            "executor must be a concurrent.futures.Executor, a Dask client or a scheduler's "
            f"address, not {executor!r}"
        )


@contextmanager
def dask_client(cluster: Any) -> Iterator[Any]:
    """A client as it is, or one for a scheduler's address that is closed afterwards."""
    if not isinstance(cluster, str):
        yield cluster
        return
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise InputError(
            "a cluster needs Dask: run pip install '.[dask]' in a clone of manyarms"
        ) from error
    try:
        client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call, unused-ignore]
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {cluster!r}: {error}") from error
    try:
        yield client
    finally:
        client.close()  # type: ignore[no-untyped-call, unused-ignore]


@contextmanager
def as_executor(executor: Any) -> Iterator[Executor | None]:
    """An `Executor` for any of the three, or None for None."""
    check_executor(executor)
    if isinstance(executor, Executor | None):
        yield executor
    else:
        with dask_client(executor) as client:
            yield client.get_executor(pure=False)
