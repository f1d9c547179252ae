"""The application: the guard, then the routes, and how errors become replies."""

from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from manyarms.campaign import Campaign, ConflictError, FormatError, StorageError
from manyarms.errors import ExhaustedError, LimitError, ManyarmsError, UnknownError
from manyarms.service.guard import Guard, read_body
from manyarms.service.messages import Refusal, refuse, reply
from manyarms.service.routes import add_routes

_STATUSES: dict[type, int] = {
    UnknownError: 404,
    ConflictError: 409,
    ExhaustedError: 409,
    LimitError: 413,
    FormatError: 500,
    StorageError: 503,
}
_MOST_FAULTS = 5


def create_app(
    campaign: Campaign, *, token: str | None = None, hosts: Iterable[str] = ()
) -> ASGIApp:
    """An ASGI application. `hosts` are the names, beside loopback's, by which it may be called."""
    app = FastAPI(
        title="manyarms",
        version="1",
        description="Choose actions and report rewards. What is answered is on disk.",
        docs_url=None,  # that page loads scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
        telemetry={"auto_configure": False},
    )
    add_routes(app, campaign)
    for kind in (ManyarmsError, RequestValidationError):
        app.add_exception_handler(kind, lambda _, error: _refusal(error))
    return Guard(_DirectPosts(app), token, hosts)


class _DirectPosts:
    """Calls each POST route with its body. FastAPI's general way costs more than a decision."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._posts: dict[str, Any] = {
            route.path: route.endpoint
            for route in app.routes
            if isinstance(route, APIRoute) and route.methods == {"POST"}
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._posts.get(scope["path"]) if scope.get("method") == "POST" else None
        if endpoint is None:
            await self._app(scope, receive, send)
            return
        try:
            text = await read_body(Request(scope, receive))
            body = endpoint.__annotations__["body"].model_validate_json(text or b"{}")
            response = reply(await endpoint(body))
        except (ManyarmsError, ValidationError) as error:
            response = _refusal(error)
        except ClientDisconnect:
            return
        await response(scope, receive, send)


def _refusal(error: Exception) -> Response:
    if not isinstance(error, ValidationError | RequestValidationError):
        return refuse(_STATUSES.get(type(error), 422), str(error))
    # The fields are named but not echoed: they may be huge, or a NaN that JSON cannot hold.
    faults = (
        f"{'.'.join(map(str, fault['loc']))[:100] or 'the body'}: {fault['msg']}"
        for fault in error.errors()[:_MOST_FAULTS]
    )
    return refuse(422, "; ".join(faults))
