"""The application: the guard, then the routes, and how errors become replies."""

import asyncio
import atexit
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from manyarms.campaign import Campaign, ConflictError, FormatError, StorageError
from manyarms.campaign.serving.process import Learners
from manyarms.campaign.serving.served import Served
from manyarms.errors import ExhaustedError, InputError, LimitError, ManyarmsError, UnknownError
from manyarms.service.guard import Guard, read_body
from manyarms.service.messages import Refusal, refuse, reply
from manyarms.service.metrics import Metrics
from manyarms.service.routes import Routes, health_reply

_STATUSES: dict[type, int] = {
    UnknownError: 404,
    ConflictError: 409,
    ExhaustedError: 409,
    LimitError: 413,
    FormatError: 500,
    StorageError: 503,
}
_MOST_FAULTS = 5

Campaigns = Campaign | Mapping[str, Campaign]


def create_app(
    campaign: Campaigns, *, token: str | None = None, hosts: Iterable[str] = ()
) -> ASGIApp:
    """An ASGI application. `hosts` are the names, beside loopback's, by which it may be called.

    With a dict of campaigns, each one's routes are under its name, as in `/shop/choose`.
    """
    return Guard(Service(campaign), token, hosts)


class Service:
    """It starts with its server or its first request, and stops with its server or campaigns."""

    def __init__(self, campaigns: Campaigns) -> None:
        self._app = app = FastAPI(
            title="manyarms",
            version="1",
            description="Choose actions and report rewards. What is answered is on disk.",
            docs_url=None,  # that page loads scripts from the internet
            redoc_url=None,
            responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
            telemetry={"auto_configure": False},
            lifespan=self._lifespan,
        )
        self._metrics, self._started, self._learners = Metrics(), False, Learners()
        self._routes, self._posts = list[Routes](), dict[str, Any]()
        for prefix, (name, campaign) in _by_prefix(campaigns).items():
            routes = Routes(name, Served(campaign, self._learners), self._metrics)
            self._routes.append(routes)
            routes.add_to(app, prefix)
            self._posts |= {
                route.path: (route.endpoint, name, route.path.removeprefix(prefix))
                for route in app.routes
                if isinstance(route, APIRoute)
                and route.methods == {"POST"}
                and route.path not in self._posts
            }
        for kind in (ManyarmsError, RequestValidationError):
            app.add_exception_handler(kind, lambda _, error: _refusal(error))

        @app.get("/metrics", response_class=Response)
        async def metrics() -> Response:
            """Latency, rewards and the learner's lag, for Prometheus."""
            return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

        @app.get("/health")
        async def health() -> Response:
            """503 if a choice would fail in any campaign. It needs no token."""
            return await health_reply(self._routes)

    def start(self, patience: float = 0.0) -> None:
        """`patience` is how many seconds to wait for each campaign's learner."""
        if not self._started:
            for routes in self._routes:
                routes.served.start()
            self._started = True
            atexit.register(self.stop)
        for routes in self._routes:
            routes.served.await_learner(patience)

    def stop(self) -> None:
        with self._learners.halted():
            for routes in self._routes:
                routes.stop()
        self._started = False
        atexit.unregister(self.stop)

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        self.start()
        yield
        await asyncio.to_thread(self.stop)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Each POST route is called with its body. FastAPI's way costs more than a decision."""
        if not self._started and scope["type"] == "http":
            self.start()
        if scope.get("method") != "POST" or scope["path"] not in self._posts:
            await self._app(scope, receive, send)
            return
        (endpoint, *labels), start = self._posts[scope["path"]], time.perf_counter()
        try:
            text = await read_body(Request(scope, receive))
            body = endpoint.__annotations__["body"].model_validate_json(text or b"{}")
            response = reply(await endpoint(body))
        except (ManyarmsError, ValidationError) as error:
            response = _refusal(error)
        except ClientDisconnect:
            return
        await response(scope, receive, send)
        seconds = self._metrics.seconds.labels(*labels, response.status_code)
        seconds.observe(time.perf_counter() - start)


def _by_prefix(campaigns: Campaigns) -> dict[str, tuple[str, Campaign]]:
    if isinstance(campaigns, Campaign):
        return {"": (campaigns.name, campaigns)}
    for name in campaigns:
        if not name.strip(".") or not name.isprintable() or {*"/{}"} & {*name}:
            raise InputError(f"{name!r} cannot be part of a URL. Give the campaign another name")
    return {f"/{name}": (name, campaign) for name, campaign in campaigns.items()}


def _refusal(error: Exception) -> Response:
    if not isinstance(error, ValidationError | RequestValidationError):
        known = (_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        return refuse(next(known, 422), str(error))
    # The fields are named but not echoed: they may be huge, or a NaN that JSON cannot hold.
    faults = (
        f"{'.'.join(map(str, fault['loc']))[:100] or 'the body'}: {fault['msg']}"
        for fault in error.errors()[:_MOST_FAULTS]
    )
    return refuse(422, "; ".join(faults))
