"""Clients of a server in this process, and of one in its own."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from manyarms.service import create_app


def until(condition):
    end = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return value


def _http(address):
    return httpx.Client(base_url=address, timeout=300, trust_env=False, verify=False)


@contextmanager
def serving(campaign, **options):
    """A client of a real server on loopback."""
    server = uvicorn.Server(uvicorn.Config(create_app(campaign, **options), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with _http(address) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Client:
    def __init__(self, http):
        self.http = http

    def post(self, route, status=200, **body):
        reply = self.http.post(route, json=body)
        assert reply.status_code == status, reply.text
        return reply.json()

    def choose(self, action=None, **body):
        """The id of one decision."""
        among = {} if action is None else {"among": [action]}
        return self.post("/choose", **among, **body)["decisions"][0]["id"]

    def actions(self, **body):
        return [it["action"] for it in self.post("/choose", **body)["decisions"]]

    def observe(self, id, reward, **body):
        return self.post("/observe", decision=id, reward=reward, **body)["effect"]

    def means(self, n=3):
        best = self.post("/best", n=n)["best"]
        return [round(it["mean"], 9) for it in sorted(best, key=lambda it: it["action"])]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [it for family in families for it in family.samples]
        own = [it for it in samples if it.name == f"manyarms_{name}"]
        assert own, name
        return sum(it.value for it in own if labels.items() <= it.labels.items())

    def catch_up(self):
        """Wait until the lag says that all which is due now is served."""
        start = time.time()
        until(lambda: time.time() - self.metric("learner_lag_seconds") > start)

    def health(self, prefix=""):
        reply = self.http.get(f"{prefix}/health")
        return reply.json()["detail"] if reply.status_code == 503 else reply.json()["status"]


@contextmanager
def in_thread(campaign):
    with campaign, serving(campaign) as http:
        client = Client(http)
        http.get("/metrics")  # it is answered once the server has started
        yield client


@contextmanager
def in_process(*places, program=("-m", "manyarms")):
    """The process of `manyarms serve`, which leads a group of its own, and its client."""
    command = [sys.executable, *program, "serve", *map(str, places), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving"))
            with _http(re.search(r"http://[\d.:]+", line)[0]) as http:
                yield server, Client(http)
        finally:
            server.kill()
