"""Where a campaign is: a file, or a name in a PostgreSQL database."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from manyarms.errors import InputError

_FORM = "postgresql://user@host/database#name"
# Wider than what is accepted, so that a mistyped address is never shown as a file's name.
_LIKE_ONE = r"postgres[\w+]*:[/\\]"
# libpq's other form: host=… password=…
_KEYWORDS = r"(?=.*\b(?:host|dbname|password)\s*=)\w+\s*=.*\s\w+\s*="
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?#]*)(?::[^@/?]*)?@)?(?P<server>[^@?#]*)"
    r"(?:\?(?P<query>[^#]*))?#(?P<name>[^@#]+)",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"[/\\][^:]*:(.*)@", re.DOTALL)
_SHOWN_KEYS = ("host", "hostaddr", "port", "user", "dbname", "service")


@dataclass(frozen=True, repr=False)
class Address:
    """A campaign in PostgreSQL. As text it has no password."""

    url: str
    """The database, for libpq. Only this may hold a password."""
    name: str
    shown: str

    def __str__(self) -> str:
        return self.shown

    def __repr__(self) -> str:
        return f"Address({self.shown!r})"


Place = Path | Address
Named = str | os.PathLike[str] | Address
"""A place as the user gives it."""


def is_address(given: object) -> bool:
    """Whether this is meant as an address, even if it is not a valid one."""
    if isinstance(given, str | os.PathLike):
        start = rf"\s*((\w+:)?{_LIKE_ONE}|{_KEYWORDS})"
        return re.match(start, os.fsdecode(given), re.IGNORECASE) is not None
    return isinstance(given, Address)


def place_of(given: Named) -> Place:
    """A file's path or an address. A refusal never repeats an address."""
    if isinstance(given, Address):
        return given
    if not is_address(given):
        return Path(given)
    if not isinstance(given, str):
        raise InputError("give a PostgreSQL address as text, since a Path drops one of its slashes")
    found, password = _URL.fullmatch(given), _PASSWORD.search(given)
    if found is None or (password and {*"@/?"} & {*password[1]}):
        raise malformed()
    pairs = (found["query"] or "").split("&")
    query = "&".join(pair for pair in pairs if pair.partition("=")[0] in _SHOWN_KEYS)
    user = f"{found['user']}@" if found["user"] else ""
    shown = f"postgresql://{user}{found['server']}{'?' * bool(query)}{query}#{found['name']}"
    if "password=" in unquote(shown).lower() or not given.isprintable():
        raise malformed()
    url = "postgresql:" + given[given.index("//") : found.end("server")]
    if found["query"]:  # with no slash before them, libpq would take options up to an @ as a user
        url += f"{'/' * ('/' not in found['server'])}?{found['query']}"
    return Address(url, unquote(found["name"], errors="backslashreplace"), shown)


def malformed() -> InputError:
    return InputError(
        f"a PostgreSQL address is {_FORM}, with any of libpq's ?options before the #. Inside a "
        "password or a name, write @ as %40, / as %2F, ? as %3F, # as %23, & as %26 and % as %25"
    )


def files_among(*places: Place) -> list[Path]:
    return [place for place in places if isinstance(place, Path)]


def without_passwords(message: str, given: str) -> str:
    """A message that may repeat this argument, or part of it as a path, without its passwords."""
    if re.search(_KEYWORDS, given):
        return re.sub(r"password\s*=\s*('(\\.|[^'])*'|\S+)", "", message)
    if not (start := re.search(_LIKE_ONE, given, re.IGNORECASE)):
        return message
    address = given[start.start() :]
    secrets = [pair for pair in re.findall(r"[^?&]*=[^&]*", address) if _is_secret(pair)]
    secrets += [f":{it}@" for it in _PASSWORD.findall(address)]
    for secret in secrets:
        for form in (secret, str(Path(secret)), repr(secret)[1:-1]):
            message = message.replace(form, "@" if secret.startswith(":") else "")
    return message


def _is_secret(pair: str) -> bool:
    return re.search("(password|secret|_key)=", unquote(pair), re.IGNORECASE) is not None
