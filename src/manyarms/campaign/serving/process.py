"""Running learners in a process of their own, where they cannot hold up a request."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from manyarms.addresses import Address, Place
from manyarms.campaign.checkpoints import stamp
from manyarms.campaign.serving.learner import learn
from manyarms.campaign.settings import Settings

_OTHER_CODE, _FAREWELL_SECONDS = 3, 3.0


class _Threads:
    """A learner for each campaign that is wanted."""

    def __init__(self) -> None:
        self._running: dict[Place, tuple[threading.Thread, threading.Event]] = {}

    def keep(self, wanted: dict[Place, Settings | None]) -> None:
        for place in wanted.keys() - self._running.keys():
            arguments = place, wanted[place], (stop := threading.Event())
            thread = threading.Thread(target=learn, args=arguments, daemon=True)
            self._running[place] = thread, stop
            thread.start()
        stopped = [self._running.pop(place) for place in self._running.keys() - wanted.keys()]
        for _, stop in stopped:
            stop.set()
        end = time.monotonic() + _FAREWELL_SECONDS
        for thread, _ in stopped:
            thread.join(max(0, end - time.monotonic()))


class Learners:
    """The learners that one server has been elected to run. They share one child process.

    A campaign with code of the user's own cannot be opened there, and is learnt in a thread. So
    are all, if the package on disk has been upgraded since this server started.
    """

    def __init__(self) -> None:
        self._lock, self._threads = threading.Lock(), _Threads()
        self._elected: dict[Place, Settings] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._told: list[Place] = []
        self._can_start, self._halted = bool(sys.executable), False

    @contextmanager
    def halted(self) -> Iterator[None]:
        """End every learner and start none, so that none leaves a note after its server resigns."""
        with self._lock:
            self._halted, self._elected = True, {}
            self._threads.keep({})
            self._end_child()
        try:
            yield
        finally:
            self._halted = False

    def want(self, place: Place, settings: Settings | None) -> None:
        """Have this campaign learnt, or with no settings no longer. A child that died restarts."""
        with self._lock:
            if settings is None or self._halted:
                self._elected.pop(place, None)
            else:
                self._elected[place] = settings
            if self._child is not None and (status := self._child.poll()) is not None:
                self._can_start = status < 0  # it was killed, and did not fail by itself
                self._end_child()
            here = {
                at: it for at, it in self._elected.items() if it.has_code or not self._can_start
            }
            self._threads.keep({**here})
            if (apart := [at for at in self._elected if at not in here]) != self._told:
                self._tell(apart)

    def _tell(self, places: list[Place]) -> None:
        if not places:
            return self._end_child()
        if self._child is None:
            # An address goes through the pipe, since others can read a command line.
            command = [sys.executable, "-P", "-m", __name__, stamp()]
            settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            # In a group of its own, Ctrl-C does not reach it while it is starting.
            self._child = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, env=settings, process_group=0
            )
        assert self._child.stdin is not None
        named = [str(it) if isinstance(it, Path) else astuple(it) for it in places]
        with suppress(OSError):  # it has died, which the next call sees
            self._child.stdin.write(json.dumps(named).encode() + b"\n")
        self._told = places
        return None

    def _end_child(self) -> None:
        child, self._child, self._told = self._child, None, []
        if child is not None:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_FAREWELL_SECONDS + 1)
            child.kill()
            child.wait()


def main() -> int:
    """Learn the campaigns on each line of input. The input ends when the server does."""
    if sys.argv[1] != stamp():
        return _OTHER_CODE
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threads = _Threads()
    for line in sys.stdin:
        places = (Path(it) if isinstance(it, str) else Address(*it) for it in json.loads(line))
        threads.keep(dict.fromkeys(places))
    threads.keep({})
    return 0


if __name__ == "__main__":
    os._exit(main())  # a learner that is deep in a replay is not waited for
