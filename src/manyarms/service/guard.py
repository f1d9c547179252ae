"""What a request must pass before it is read: its host, token, type and size."""

import hmac
import ipaddress
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from manyarms.errors import LimitError
from manyarms.service.messages import refuse

BODY_BYTES = 16_000_000
_TOO_LARGE = f"the body is past the limit of {BODY_BYTES:,} bytes; send it in parts"


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" or (address is not None and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    """Keeps web pages out.

    A page can post JSON to another site only with that site's consent, which is never given here.
    It can also point a name of its own at this address, which the Host header then betrays.
    """

    def __init__(self, app: ASGIApp, token: str | None, hosts: Iterable[str]) -> None:
        self._app = app
        self._token = token.encode() if token else None
        self._hosts = {"localhost", "127.0.0.1", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if not self._knows(headers.get(b"host", b"").decode("latin-1").lower()):
            return refuse(421, "the Host header is not one of this service's; see --allow-host")
        if self._token and not (scope["method"] == "GET" and scope["path"].endswith("/health")):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token, self._token):
                refusal = refuse(401, "send the token, as 'Authorization: Bearer TOKEN'")
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
        if scope["method"] not in ("GET", "HEAD"):
            media = headers.get(b"content-type", b"").partition(b";")[0]
            if media.strip().lower() != b"application/json":
                return refuse(415, "send JSON, with 'Content-Type: application/json'")
        if float(headers.get(b"content-length", 0)) > BODY_BYTES:
            return refuse(413, _TOO_LARGE)
        return None

    def _knows(self, header: str) -> bool:
        host = header[1:].partition("]")[0] if header[:1] == "[" else header.partition(":")[0]
        # A bare address cannot be made to point elsewhere.
        return host in self._hosts or is_loopback(host) or bool(self._token and _address(host))


async def read_body(request: Request) -> bytearray:
    """The body, read no further than the limit even if its length was not announced."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise LimitError(_TOO_LARGE)
    return body
