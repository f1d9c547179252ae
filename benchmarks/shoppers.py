"""The shop's traffic over HTTP: visits, clicks on time and late, corrections and changing items."""

import heapq
import itertools
import json
import selectors
import socket
import time
from collections import Counter, deque

import numpy as np
from scipy.special import expit

from benchmarks.shop import POSITIONS, SLATE

WINDOW = 1.0
_VISITS, _LATE_SHARE, _CORRECTED_SHARE, _LATEST = 3000, 0.2, 0.02, 5.0
_CHANGE_SECONDS, _SCRAPE_SECONDS = 2.0, 0.2
_LAG = b"manyarms_learner_lag_seconds{"


class Shoppers:
    """Visits are drawn beforehand and used by turns, so that the clients cost little.

    `plain` traffic is only visits and clicks that come in time, which is all that 0.1.0 can bear.
    """

    def __init__(self, shop, seed, *, plain=False):
        self._shop, self._rng, self._plain = shop, np.random.default_rng([seed, 2]), plain
        self._names, self._visits = shop.items["item"].to_list(), []
        for _ in range(_VISITS):
            visit = shop.visit()
            among = [self._names[row] for row in visit.candidates]
            body = {"n": SLATE, "slate": True, "context": visit.context, "among": among}
            body |= {} if plain else {"skip_unknown": True}
            text = json.dumps(body, separators=(",", ":"))[:-1].encode()
            self._visits.append((text, dict(zip(among, visit.log_odds.tolist(), strict=True))))
        self._numbers, self._later = itertools.count(), []

    def _after(self, seconds, route, body):
        entry = time.perf_counter() + seconds, next(self._numbers), route, json.dumps(body).encode()
        heapq.heappush(self._later, entry)

    def _visit(self):
        number = next(self._numbers)
        text, log_odds = self._visits[number % _VISITS]
        return "/choose", b'%b,"key":"visit-%d"}' % (text, number), log_odds

    def _shown(self, decisions, log_odds):
        odds = [log_odds[it["action"]] for it in decisions] + POSITIONS[: len(decisions)]
        for at in np.flatnonzero(self._rng.random(len(odds)) < expit(odds)):
            late, corrected, share = (1, 1, 0) if self._plain else self._rng.random(3)
            delay = WINDOW + share * _LATEST if late < _LATE_SHARE else share * WINDOW / 2
            result = {"decision": decisions[at]["id"], "reward": 1}
            self._after(delay, "/observe", result)
            if corrected < _CORRECTED_SHARE:
                self._after(delay + 2, "/observe", result | {"reward": 0, "correct": True})

    def _change_items(self):
        row = int(self._rng.integers(len(self._names)))
        item = self._shop.items.row(row, named=True) | {"item": f"new{next(self._numbers)}"}
        self._after(0, "/items/add", {"items": [item]})
        self._after(0, "/items/remove", {"actions": [self._names[row]]})

    def trade(self, port, seconds, *, clients=64, rate=None):
        """Visits come at random at `rate` a second, or else each client asks again at once.

        Returns each slate's seconds from when it was due to be sent, the times at which /metrics
        was read with its lags, and a count of the other requests.
        """
        waiting, idle, due = selectors.DefaultSelector(), deque(), deque()
        for _ in range(clients + 16):
            idle.append(socket.create_connection(("127.0.0.1", port)))
            idle[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        start = arrival = time.perf_counter()
        change = scrape = np.inf if self._plain else start
        taken, lags, others, asking = [], [], Counter(), 0
        while (now := time.perf_counter()) < start + seconds or len(waiting.get_map()):
            if now < start + seconds:
                while rate and arrival <= now:
                    due.append((arrival, *self._visit()))
                    arrival += self._rng.exponential(1 / rate)
                for _ in range(0 if rate else clients - asking):
                    due.append((now, *self._visit()))
                    asking += 1
                if now >= change:
                    change += _CHANGE_SECONDS
                    self._change_items()
                if now >= scrape:
                    scrape = now + _SCRAPE_SECONDS
                    due.append((now, "/metrics", None, None))
                while self._later and self._later[0][0] <= now:
                    due.append((now, *heapq.heappop(self._later)[2:], None))
                while due and idle:
                    client, (since, route, body, log_odds) = idle.popleft(), due.popleft()
                    client.sendall(_request(route, body))
                    state = since, route, log_odds, bytearray()
                    waiting.register(client, selectors.EVENT_READ, state)
            # A selector's own timeout is rounded up to a millisecond.
            soon = rate and arrival - now < 0.001
            for key, _ in waiting.select(0 if soon else 0.001):
                since, route, log_odds, received = key.data
                received += key.fileobj.recv(1 << 20)
                if (reply := _whole(received)) is None:
                    continue
                waiting.unregister(key.fileobj)
                idle.append(key.fileobj)
                if route == "/choose":
                    taken.append(time.perf_counter() - since)
                    self._shown(json.loads(reply)["decisions"], log_odds)
                    asking -= 1
                elif route == "/metrics":
                    lag = reply.partition(_LAG)[2].partition(b"\n")[0].split()[-1]
                    lags.append((since, float(lag)))
                else:
                    others[json.loads(reply).get("effect", route)] += 1
        for client in idle:
            client.close()
        return np.array(taken), np.array(lags), others


def _request(route, body):
    if body is None:
        return f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _whole(received):
    head, found, body = received.partition(b"\r\n\r\n")
    if not found or len(body) < int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
        return None
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(received.decode())
    return body


def waits(lags):
    """For moments spread evenly over a run, at most how long until what fell due was served."""
    times, served = lags[:, 0], np.maximum.accumulate(lags[:, 0] - lags[:, 1])
    moments = np.linspace(times[0], times[-1] - 2, 1000)
    return np.append(times, np.inf)[served.searchsorted(moments)] - moments
