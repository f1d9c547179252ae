"""The application: the routes behind the guard, and how errors become replies."""

from collections.abc import Iterable

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from manyarms.campaign import Campaign, ConflictError, FormatError, StorageError
from manyarms.errors import ExhaustedError, LimitError, ManyarmsError, UnknownError
from manyarms.service.guard import Guard, refuse
from manyarms.service.messages import Refusal
from manyarms.service.routes import JsonRoute, add_routes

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
) -> FastAPI:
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
    app.router.route_class = JsonRoute
    add_routes(app, campaign)
    app.add_middleware(Guard, token=token, hosts=hosts)
    app.add_exception_handler(ManyarmsError, _refused)
    app.add_exception_handler(ClientDisconnect, lambda *_: refuse(400, "the body was cut short"))
    app.add_exception_handler(RequestValidationError, _malformed)
    return app


async def _refused(_: Request, error: Exception) -> JSONResponse:
    return refuse(_STATUSES.get(type(error), 422), str(error))


async def _malformed(_: Request, error: Exception) -> JSONResponse:
    """Name the fields without echoing them: they may be huge, or a NaN that JSON cannot hold."""
    assert isinstance(error, RequestValidationError)
    faults = (
        f"{'.'.join(map(str, fault['loc']))[:100] or 'the body'}: {fault['msg']}"
        for fault in error.errors()[:_MOST_FAULTS]
    )
    return refuse(422, "; ".join(faults))
