"""A campaign over HTTP. It needs the `serve` extra."""

from manyarms.service.app import create_app
from manyarms.service.server import serve

__all__ = ["create_app", "serve"]
