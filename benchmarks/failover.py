"""Two real servers on PostgreSQL, which are killed and cut off while clients retry.

The tests run a small version. It needs `fork` and `pgrep`.
"""

import http.client
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from itertools import count
from pathlib import Path

import numpy as np

import manyarms as ma
from benchmarks.harness import Line
from tests import stores

TITLE = "Two servers on PostgreSQL, under faults"
METHOD = """
Two `manyarms serve` processes on one machine share two campaigns in PostgreSQL. In one, actions
repeat and the window is a second; the other has `once`. Three clients for each send every request
to either server, and repeat it until it is answered. They ask for each decision twice under its
key. Rewards come at once, late, in two keyed parts or never, and some are corrected or retracted.
Of every ten `kill -9`s, one hits the learner, one the server that runs it, and eight the other
server, at random moments. The database is stopped with no checkpoint and started again; its machine
stays up. A cut drops the answer to a server's commit, so that it cannot know whether the commit was
made.

At the end the log must hold exactly what was acknowledged. The model is `Linear` on four groups of
actions, so that one lost or doubled reward shows in a posterior mean, which `/best` on each server
must give to nine digits. A takeover lasts from the kill until a server chooses from a new learner's
posterior: the learner's start, after 2 s for the lease to run out if its server died too.
"""
GROUPS, WINDOW, CLIENTS, ROUND = 4, 1.0, 3, 10
NAMES = ("repeat", "once")
_PATIENCE, _PAUSE = 120, 0.02
# A client's reports on one decision. Rewards are in units of its own value.
_REPORTS = (
    *[[("observe", {"reward": 1})]] * 6,
    [("observe", {"reward": 0.25, "key": "click"}), ("observe", {"reward": 0.75, "key": "sale"})],
    [("observe", {"reward": -1}), ("observe", {"reward": 1, "correct": True})],
    [("observe", {"reward": 1}), ("retract", {})],
    [],
)


def _until(condition, what):
    end = time.monotonic() + _PATIENCE
    while not (value := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"waited {_PATIENCE} s for {what}")
        time.sleep(_PAUSE)
    return value


def _request(port, path, body=None):
    """The status and text of the reply. The status is None if there was no reply."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_PATIENCE)) as connection:
        try:
            sent = ("GET", path, None) if body is None else ("POST", path, json.dumps(body))
            connection.request(*sent, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        except (ConnectionError, http.client.HTTPException):
            return None, ""


def _create(address, once, size):
    space = ma.Catalogue(np.eye(GROUPS)[np.arange(size) % GROUPS])
    options = {"once": True} if once else {"window": WINDOW}
    ma.Campaign.create(address, space, ma.Linear(), seed=1000, **options).close()


class Servers:
    """Two at a time, each forked from a process that has loaded the code."""

    def __init__(self, addresses, folder):
        self._addresses, self._logs = addresses, (folder / f"{n}.log" for n in count())
        command = [sys.executable, "-m", __name__, str(folder)]
        self._parent = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]
        )
        self.pids, self.ports = [None, None], [None, None]

    def _ask(self, *request):
        self._parent.stdin.write(json.dumps(request).encode() + b"\n")
        self._parent.stdin.flush()
        return int(self._parent.stdout.readline())

    def start(self, at):
        (log := next(self._logs)).touch()
        self.pids[at] = self._ask("start", str(log), *self._addresses[at])
        said = _until(lambda: re.search(r"127\.0\.0\.1:(\d+)/", log.read_text()), "a server")
        self.ports[at] = int(said[1])

    def kill(self, at):
        pid, self.pids[at], self.ports[at] = self.pids[at], None, None
        if self._ask("kill", pid) != -signal.SIGKILL:
            raise RuntimeError("a server had stopped by itself")

    def learners(self, at):
        command = ["pgrep", "-P", str(self.pids[at]), "-f", "manyarms.campaign.serving"]
        return [*map(int, subprocess.run(command, capture_output=True).stdout.split())]

    def _gauges(self, at, name):
        text = _request(self.ports[at], "/metrics")[1]
        return [*map(float, re.findall(rf"^manyarms_learner_{name}{{.*}} (.*)", text, re.M))]

    def leases(self, at):
        return sum(self._gauges(at, "elected"))

    def await_learning(self, at):
        """Wait until a server has heard from each campaign's learner of a moment after this."""
        start = time.time()
        _until(lambda: time.time() - max(self._gauges(at, "lag_seconds")) > start, "the learner")

    def close(self):
        self._parent.communicate()


class Client:
    """`made` has each acknowledged decision's id, action, and the reward that it must end with."""

    def __init__(self, name, number, servers, stop):
        self.name, self._number, self._servers, self._stop = name, number, servers, stop
        self._random = random.Random(f"1000 {name} {number}")
        self.made, self.counts = [], Counter()

    def post(self, route, **body):
        def attempt():
            if (port := self._random.choice(self._servers.ports)) is None:
                return None
            status, text = _request(port, f"/{self.name}/{route}", body)
            if status not in (200, 503, None):
                raise RuntimeError(f"{route} {body} got {status} {text}")
            self.counts["answered" if status == 200 else "unanswered"] += 1
            self.counts["in doubt"] += "during a commit" in text
            return status == 200 and json.loads(text)

        return _until(attempt, route)

    def run(self):
        late = deque()
        while not self._stop.wait(5 * _PAUSE):
            key = f"{self._number} {len(self.made)}"
            (decision,) = (reply := self.post("choose", key=key))["decisions"]
            id, value = decision["id"], 1 + decision["id"] % 7
            reports, reward = self._random.choice(_REPORTS), value
            if not reports or reports[-1][0] == "retract":
                reward = 0 if self.name == "repeat" and not reports else None
            self.made.append((id, decision["action"], reward))
            bodies = [
                (route, body | {"decision": id, "reward": body["reward"] * value})
                if body else (route, {"decision": id})
                for route, body in reports
            ]  # fmt: skip
            if self._random.random() < 0.1:
                late.append((time.monotonic() + 1.5 * WINDOW, bodies))
            else:
                self._report(bodies)
            self.counts["changed"] += self.post("choose", key=key) != reply
            while late and late[0][0] < time.monotonic():
                self._report(late.popleft()[1])
        for _, bodies in late:
            self._report(bodies)

    def _report(self, bodies):
        for route, body in bodies:
            self.post(route, **body)


def _kill_round(servers, moments, kills, seconds):
    """The learner, then its server, then the other server again and again."""
    servers.await_learning(0)
    leader = max((0, 1), key=servers.leases)
    other, (learner,) = 1 - leader, _until(lambda: servers.learners(leader), "a learner")
    time.sleep(moments.uniform(0, 0.2))
    os.kill(learner, signal.SIGKILL)
    start = time.monotonic()
    servers.await_learning(other)
    seconds["learner"].append(time.monotonic() - start)

    time.sleep(moments.uniform(0, 0.2))
    start = time.monotonic()
    servers.kill(leader)
    _until(lambda: servers.leases(other) == len(NAMES), "a takeover")
    servers.await_learning(other)
    seconds["server"].append(time.monotonic() - start)
    servers.start(leader)

    for _ in range(kills - 2):
        time.sleep(moments.uniform(0.05, 0.25))
        servers.kill(leader)
        servers.start(leader)


def _cut(relay, clients):
    """Cut connections until the commit of some client's request has been among them."""

    def doubts():
        return sum(client.counts["in doubt"] for client in clients)

    def cut():
        relay.cut, relay.beside = "reply", b"UPDATE"
        return doubts() > before

    before = doubts()
    _until(cut, "a cut commit")
    relay.cut = None


def faults(made, logged, means):
    """Compare rows of id, action and reward, and each server's posterior means by group."""
    held, told = Counter(logged), Counter(made)
    known = np.array([(action % GROUPS, it) for _, action, it in made if it is not None])
    groups = known[:, 0].astype(int)
    exact = np.bincount(groups, known[:, 1], GROUPS) / (1 + np.bincount(groups, minlength=GROUPS))
    return {
        "log": len({row[0] for row in (held - told) + (told - held)}),
        "posterior": int(np.count_nonzero(~np.isclose(means, exact, rtol=1e-9, atol=1e-12))),
    }


def _verdict(address, servers, clients):
    name, made = clients[0].name, [row for client in clients for row in client.made]
    means = []
    for port in servers.ports:
        body = {"n": GROUPS, "among": [*range(GROUPS)]}
        best = json.loads(_request(port, f"/{name}/best", body)[1])["best"]
        means.append([it["mean"] for it in sorted(best, key=lambda it: it["action"])])
    with ma.Campaign.open(address) as campaign:
        rows = campaign.export().select("decision", "action", "reward", "status").rows()
    logged = [(id, action, None if how == "retracted" else it) for id, action, it, how in rows]
    twice = len(made) - len({action for _, action, _ in made}) if name == "once" else 0
    counts = sum((client.counts for client in clients), Counter())
    counts.update(faults(made, logged, means), decisions=len(made), twice=twice)
    return counts


def trial(database, folder, rounds, kills=ROUND, upsets=1, size=100_000):
    """Each campaign's counts, and the seconds of each takeover by what was killed.

    Each round has so many `kills`. The first `upsets` also have a cut and a database restart.
    """
    addresses = [database.address(name) for name in NAMES]
    for name, address in zip(NAMES, addresses, strict=True):
        _create(address, name == "once", size)
    moments, stop, seconds = random.Random(1000), threading.Event(), {"learner": [], "server": []}
    with ExitStack() as stack:
        relay = stack.enter_context(closing(stores.Relay(database)))
        servers = Servers([addresses, [*map(relay.to, addresses)]], folder)
        stack.callback(servers.close)
        servers.start(0)
        servers.start(1)
        teams = [[Client(name, n, servers, stop) for n in range(CLIENTS)] for name in NAMES]
        clients = [client for team in teams for client in team]
        pool = stack.enter_context(ThreadPoolExecutor(len(clients)))
        stack.callback(stop.set)
        running = [pool.submit(client.run) for client in clients]
        for done in range(rounds):
            _kill_round(servers, moments, kills, seconds)
            if done < upsets:
                _cut(relay, clients)
                database.crash()
                database.start()
            for client in filter(lambda it: it.done(), running):
                client.result()
        stop.set()
        for client in running:
            client.result()
        time.sleep(WINDOW)
        verdicts = map(_verdict, addresses, [servers] * len(NAMES), teams)
        return dict(zip(NAMES, verdicts, strict=True)), seconds


def measure(data, rounds=20, upsets=5):
    if not stores.programs():
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((database := stores.Server()).remove)
        counts, seconds = trial(database, folder, rounds, upsets=upsets)
    both = counts["repeat"] + counts["once"]
    yield Line(
        f"{rounds * ROUND} kills, {upsets} database restarts and {both['in doubt']} cut commits",
        f"{both['unanswered']:,} requests to repeat", "answered", f"{both['answered']:,}",
    )  # fmt: skip

    def line(work, wrong, against, total):
        return Line(work, f"{wrong:,}", against, f"{total:,}", wrong / total, 0, True)

    for name, own in counts.items():
        each, served = ("decisions", own["decisions"]), ("means", 2 * GROUPS)
        mode = "with `once`" if name == "once" else "with a window"
        yield line(f"{mode}: lost, doubled or changed in the log", own["log"], *each)
        yield line(f"{mode}: wrong in the served posteriors", own["posterior"], *served)
        yield line(f"{mode}: retries that got another decision", own["changed"], *each)
        if name == "once":
            yield line(f"{mode}: actions given twice", own["twice"], *each)
    for killed, taken in zip(("the learner", "its server"), seconds.values(), strict=True):
        work = f"takeover after a kill of {killed}, median of {len(taken)}"
        yield Line(work, f"{statistics.median(taken):.1f} s", "longest", f"{max(taken):.1f} s")


def _fork_servers(folder):
    """Start or kill a server for each line of input, and kill those that are left at its end."""

    from manyarms import cli, service

    for name in NAMES:
        _create(folder / name, name == "once", 100)
        with ma.Campaign.open(folder / name) as campaign:
            for _ in range(3):
                campaign.observe(campaign.choose(), 1.0)
            service.create_app(campaign)
    for module in ("manyarms.cli.app", "manyarms.cli.serve", "manyarms.storage.postgres"):
        import_module(module)

    def kill(pid):
        alive.remove(pid)
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    alive = set()
    with suppress(KeyboardInterrupt):
        for verb, subject, *addresses in map(json.loads, sys.stdin):
            if verb == "kill":
                print(kill(subject), flush=True)
            elif pid := os.fork():
                alive.add(pid)
                print(pid, flush=True)
            else:
                for stream in (1, 2):
                    os.dup2(os.open(subject, os.O_WRONLY | os.O_APPEND), stream)
                os._exit(cli.run(["serve", *addresses, "--port", "0"]))
    for pid in [*alive]:
        kill(pid)


if __name__ == "__main__":
    _fork_servers(Path(sys.argv[1]))
