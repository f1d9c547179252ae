"""`manyarms serve`: a campaign over HTTP."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated

from cyclopts import Parameter

from manyarms.cli.campaign import CampaignPath
from manyarms.cli.options import Names
from manyarms.errors import InputError


def serve(
    campaign: CampaignPath,
    /,
    *more: CampaignPath,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Annotated[str | None, Parameter(env_var="MANYARMS_TOKEN")] = None,
    allow_host: Names = (),
) -> None:
    """Serve a campaign over HTTP until stopped. /openapi.json describes the routes.

    Args:
        more: Further campaigns. Each one's routes are then under its name, as in /shop/choose for
            shop.campaign.
        host: The address to listen on. Any but loopback requires a token.
        port: The port; 0 takes a free one.
        token: A secret that clients send as "Authorization: Bearer TOKEN". Other users of this
            machine can read a command line, so prefer the environment variable.
        allow_host: A name by which clients call the service, as it appears in the Host header.
    """
    if not all(map(find_spec, ("fastapi", "httptools", "prometheus_client", "uvicorn"))):
        raise InputError("serve needs its extra: in a clone of manyarms, pip install '.[serve]'")
    from manyarms import service
    from manyarms.addresses import place_of
    from manyarms.campaign import Campaign
    from manyarms.campaign.session import Session
    from manyarms.cli.console import note

    def announce(address: str) -> None:
        for name, each in opened.items():
            note(f"Serving {each.path} at {address}" + f"/{name}" * bool(more))

    with ExitStack() as stack:
        opened: dict[str, Campaign] = {}
        for place in map(place_of, (campaign, *more)):
            # A server that joins others takes their learner's posterior, and replays nothing.
            session = Session.open(place, {"space": None}, replay=False)
            each = stack.enter_context(Campaign(session))
            if opened.setdefault(each.name, each) is not each:
                raise InputError(f"two campaigns are called {each.name!r}. Rename one")
        served = opened if more else each
        service.serve(
            served, host=host, port=port, token=token, hosts=allow_host, announce=announce
        )
