"""Clients that stall are dropped, and honest ones are served, within the limit on open files."""

import http.client
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

import manyarms as ma

pytest.importorskip("resource")
SERVER = """
import resource, sys
import manyarms as ma
from manyarms.service import connections, serve
campaign = ma.Campaign.open(sys.argv[1])
campaign.choose()
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
connections.STALL_SECONDS = float(sys.argv[2])
serve(campaign, port=0, announce=lambda address: print(address, flush=True))
"""
HEAD = b"POST /choose HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
STALLS = [b"", HEAD, HEAD + b"Content-Length: 90\r\n\r\n{"]


@contextmanager
def serving(folder, stall_seconds):
    ma.Campaign.create(folder / "shop", ma.Catalogue(["a", "b"]), ma.Linear(1.0, 1.0)).close()
    command = [sys.executable, "-c", SERVER, folder / "shop", str(stall_seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline().rpartition(b":")[2])
        finally:
            server.kill()
        assert server.stderr.read() == b""


def connect(port, sent):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(sent)
    return client


def choices(port, count=5):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        for _ in range(count):
            client.request("POST", "/choose", "{}", {"Content-Type": "application/json"})
            (reply := client.getresponse()).read()
            yield reply.status


def test_stalled_clients_are_dropped_and_a_slow_one_is_not(tmp_path):
    with serving(tmp_path, 1) as port, ExitStack() as stack:
        stalled = [stack.enter_context(connect(port, sent)) for sent in STALLS]
        slow = stack.enter_context(connect(port, HEAD + b"Content-Length: 20002\r\n\r\n"))
        trickle = stack.enter_context(connect(port, HEAD + b"X: "))
        for _ in range(20):
            time.sleep(0.1)
            slow.sendall(b" " * 1000)
            with suppress(OSError):
                trickle.sendall(b"x")
        slow.sendall(b"{}")
        assert slow.recv(12) == b"HTTP/1.1 200"
        for client in (*stalled, trickle):
            with suppress(ConnectionError):
                assert client.recv(1) == b""


def test_honest_clients_are_served_when_there_are_more_clients_than_files(tmp_path):
    with serving(tmp_path, 1000) as port, ExitStack() as stack:
        for sent in STALLS * 30:
            stack.enter_context(connect(port, sent))
        assert [*choices(port)] == [200] * 5
        with ThreadPoolExecutor(24) as pool:
            statuses = [*pool.map(lambda _: [*choices(port)], range(24))]
        assert statuses == [[200] * 5] * 24
