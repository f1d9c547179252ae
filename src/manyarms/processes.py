"""Calls in fresh interpreters."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from manyarms.threads import thread_count

Answer = TypeVar("Answer")


class Helper:
    """A fresh interpreter that runs calls for this process, and ends when this process does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None

    def call(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        request = pickle.dumps((work, arguments))
        with self._lock:
            process, self._process = self._process or _start(), None  # dropped if interrupted
            process.stdin.write(request)
            process.stdin.flush()
            answer, error = pickle.load(process.stdout)
            self._process = process
        if error is not None:
            raise error
        return answer

    def close(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.kill()  # a fork of ours may hold its input open
            process.communicate()


class Processes(ThreadPoolExecutor):
    """An executor with a process for each core. It is safe in any script, notebook or fork.

    Functions, arguments and answers are pickled, so a function must be importable.
    """

    def __init__(self, count: int | None = None) -> None:
        super().__init__(count or thread_count(), "manyarms")
        self._helpers: dict[int, Helper] = {}

    def submit(self, fn: Callable[..., Answer], /, *args: Any, **kwargs: Any) -> Future[Answer]:
        return super().submit(self._call, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        for helper in self._helpers.values() if wait else ():
            helper.close()

    def _call(self, work: Callable[[], Any]) -> Any:
        return self._helpers.setdefault(threading.get_ident(), Helper()).call(work, ())


def _start() -> Any:
    # Not multiprocessing's spawn, which runs the user's script again.
    script = f"import sys; sys.path = {sys.path!r}; from {__name__} import _serve; _serve()"
    command = [sys.executable, "-c", script]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["MANYARMS_THREADS"] = "1"  # the other cores have processes of their own
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        outcome: tuple[Any, Exception | None]
        try:
            work, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            outcome = work(*arguments), None
        except Exception as error:
            outcome = None, error
        try:
            answers.write(pickle.dumps(outcome))
            answers.flush()
        except BrokenPipeError:  # the parent was killed, and a plain exit would flush again
            os._exit(1)
