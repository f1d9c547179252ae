"""Running the service with uvicorn."""

import socket
from collections.abc import Callable, Iterable

import uvicorn

from manyarms.campaign import Campaign
from manyarms.errors import InputError
from manyarms.service.app import create_app
from manyarms.service.guard import is_loopback

CONNECTIONS = 4096


def serve(
    campaign: Campaign,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    hosts: Iterable[str] = (),
    announce: Callable[[str], object] = print,
) -> None:
    """Serve until stopped. `announce` is given the address; port 0 takes any free one."""
    if not token and not is_loopback(host):
        raise InputError(
            f"other machines can reach {host or 'every address'}, so a token is required. "
            "Set MANYARMS_TOKEN, or leave --host out"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=CONNECTIONS)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}") from None
    with listener:
        # Connections inherit this. Without it, a reply's body waits 40 ms behind its header.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            create_app(campaign, token=token, hosts=[host, *hosts]),
            access_log=False,
            limit_concurrency=CONNECTIONS,
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
            ws="none",
        )
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
