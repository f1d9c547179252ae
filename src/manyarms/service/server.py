"""Running the service with uvicorn."""

import asyncio
import gc
import socket
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import uvicorn

from manyarms.errors import InputError
from manyarms.service.app import Campaigns, Service
from manyarms.service.connections import CONNECTIONS, Connection, Doorway, capacity
from manyarms.service.guard import Guard, is_loopback

_LEARNER_SECONDS, _TURN_SECONDS, _YOUNG_OBJECTS = 10.0, 0.0005, 20_000


class _Server(uvicorn.Server):
    """uvicorn, with its connections accepted and watched by a `Doorway`."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket, room: int) -> None:
        super().__init__(config)
        self._listener = listener
        self._doorway = Doorway(cast(set[Connection], self.server_state.connections), room)

    async def main_loop(self) -> None:
        connection = partial(Connection, self.config, self.server_state, self.lifespan.state)
        async with asyncio.TaskGroup() as group:
            admitting = group.create_task(self._doorway.admit(self._listener, connection))
            closing = group.create_task(self._doorway.close_stalled())
            await super().main_loop()
            admitting.cancel()
            closing.cancel()
        self._listener.close()


def serve(
    campaign: Campaigns,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    hosts: Iterable[str] = (),
    announce: Callable[[str], object] = print,
) -> None:
    """Serve a campaign, or a dict of them, until stopped.

    `announce` is given the address; port 0 takes any free one.
    """
    if not token and not is_loopback(host):
        raise InputError(
            f"other machines can reach {host or 'every address'}, so a token is required. "
            "Set MANYARMS_TOKEN, or leave --host out"
        )
    room = capacity()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=CONNECTIONS)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}") from None
    with listener:
        service = Service(campaign)
        config = uvicorn.Config(
            Guard(service, token, [host, *hosts]),
            access_log=False,
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
            ws="none",
        )
        # A thread that loads a posterior must soon hand over to one that answers a request.
        sys.setswitchinterval(_TURN_SECONDS)
        try:
            service.start(_LEARNER_SECONDS)
            gc.freeze()  # a full collection of all that has been loaded would stall a request
            gc.set_threshold(_YOUNG_OBJECTS)  # a batch's objects then die before they are looked at
            announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
            _Server(config, listener, room).run(sockets=[])
        finally:
            service.stop()
