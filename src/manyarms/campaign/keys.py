"""Request keys, under which a retry gets the decisions that were made before."""

import hashlib
import json
from collections.abc import Set
from typing import Any

import numpy as np

from manyarms.campaign.errors import ConflictError
from manyarms.errors import InputError
from manyarms.limits import check_limit

KEY_LENGTH = 200


def checked(key: object) -> str:
    if not isinstance(key, str) or not key or not key.isprintable():
        raise InputError(f"key must be printable text, such as a UUID, not {key!r:.80}")
    check_limit("characters in key", len(key), KEY_LENGTH)
    return key


def reused(key: object) -> ConflictError:
    return ConflictError(f"key {key!r} was used for another request. Give each request its own")


def spent(key: object) -> ConflictError:
    return ConflictError(
        f"the decisions of key {key!r} have just been erased or compacted. Use another key"
    )


def _plain(value: Any) -> Any:
    if isinstance(value, Set):
        return sorted(map(repr, value))
    return np.asarray(value).tolist() if hasattr(value, "__len__") else str(value)


_as_text = json.JSONEncoder(default=_plain, check_circular=False).encode


def digest(*request: Any) -> bytes:
    """Files hold these, so the same request must always give the same."""
    text = _as_text([it.hex() if isinstance(it, bytes) else it for it in request])
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
