"""A real `manyarms serve` on loopback, and clients light enough not to be the bottleneck."""

import json
import selectors
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager


@contextmanager
def serving(path, env=None):
    """Yield the server's process and port."""
    command = [sys.executable, "-m", "manyarms", "serve", str(path), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving"))
            yield server, int(line.rpartition(":")[2])
        finally:
            server.kill()


def _send(client, route, body):
    text = json.dumps(body)
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    client.sendall(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())


def replies(port, clients, choice=lambda number: {}):
    """Yield each reply, while every client chooses and observes by turns, a request at a time."""
    with ExitStack() as stack, selectors.DefaultSelector() as waiting:
        for number in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            waiting.register(client, selectors.EVENT_READ, bytearray())
            _send(client, "/choose", choice(number))
        while True:
            for (client, _, _, received), _ in waiting.select():
                if not (part := client.recv(65536)):
                    raise ConnectionResetError
                received += part
                if not received.endswith(b"}"):
                    continue
                if not received.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(received.decode())
                reply = json.loads(received.partition(b"\r\n\r\n")[2])
                received.clear()
                yield reply
                if "decisions" in reply:
                    id = reply["decisions"][0]["id"]
                    _send(client, "/observe", {"decision": id, "reward": id % 2})
                else:
                    number += 1
                    _send(client, "/choose", choice(number))


def rate(port, clients, seconds, **options):
    """Requests a second."""
    start = time.perf_counter()
    for count, _ in enumerate(replies(port, clients, **options), 1):
        if (elapsed := time.perf_counter() - start) > seconds:
            return count / elapsed
    raise AssertionError
