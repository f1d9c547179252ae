"""Open connections: no more than there are files for, and none that has stalled."""

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from manyarms.errors import InputError

CONNECTIONS = 4096
STALL_SECONDS = 10.0
BYTES_PER_SECOND = 1000
HEAD_BYTES = 65_536
# When there is no room, a client that has stalled for this long gives way to a new one.
_CROWDED_SECONDS = 0.2
_PAUSE_SECONDS = 0.02
# For the campaign, its journal and folder, the event loop, and modules that load late.
_OWN_FILES = 48


def capacity() -> int:
    """How many connections may be open, under this process's limit on open files."""
    if sys.platform == "win32":
        return CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if 0 <= files <= _OWN_FILES:
        raise InputError(f"{files} open files are too few to serve; raise it with ulimit -n 1024")
    return CONNECTIONS if files < 0 else min(CONNECTIONS, files - _OWN_FILES)


class Connection(HttpToolsProtocol):
    """Knows how long its client has kept it waiting. uvicorn times only the gap after a reply."""

    _since = 0.0
    _unsent = _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Without this, a reply's body waits 40 ms behind its header.
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._since = time.monotonic()

    def data_received(self, data: bytes) -> None:
        self._credit(len(data))
        too_long = self._head_bytes > HEAD_BYTES
        self._head_bytes += len(data)
        if too_long:
            self.send_400_response(f"The headers are past the limit of {HEAD_BYTES:,} bytes.")
        else:
            super().data_received(data)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._since = time.monotonic()
        super().on_response_complete()

    def _credit(self, count: int) -> None:
        """Bytes earn time in proportion, so that a trickle cannot hold the connection."""
        self._since = min(time.monotonic(), self._since + count / BYTES_PER_SECOND)

    def stalled_for(self) -> float:
        """The seconds that the client is behind, in sending a request or in reading a reply."""
        unsent = self.transport.get_write_buffer_size()
        self._credit(max(0, self._unsent - unsent))
        self._unsent, cycle = unsent, self.cycle
        working = self.pipeline or (cycle and not cycle.more_body and not cycle.response_complete)
        return 0.0 if working and not unsent else time.monotonic() - self._since


class Doorway:
    """Accepts connections one at a time. The event loop's own way takes all that are waiting."""

    def __init__(self, connections: set[Connection], room: int) -> None:
        self._open, self._room = connections, room

    async def admit(self, listener: socket.socket, connection: Callable[[], Connection]) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
                await self._make_room()
                await loop.connect_accepted_socket(connection, client)
            except OSError:  # the client left, or the machine is out of files for now
                await asyncio.sleep(_PAUSE_SECONDS)

    async def close_stalled(self) -> None:
        while True:
            await asyncio.sleep(STALL_SECONDS / 10)
            for connection in [it for it in self._open if it.stalled_for() > STALL_SECONDS]:
                connection.transport.abort()

    async def _make_room(self) -> None:
        while len(self._open) >= self._room:
            slowest = max(self._open, key=Connection.stalled_for)
            if slowest.stalled_for() > _CROWDED_SECONDS:
                slowest.transport.abort()
                await asyncio.sleep(0)
                continue
            # Busy clients take turns: one is told to reconnect, in a reply that is still to go.
            cycles = (it.cycle for it in self._open if it.cycle and not it.cycle.response_started)
            if cycle := next(cycles, None):
                cycle.keep_alive = False
            await asyncio.sleep(_PAUSE_SECONDS)
