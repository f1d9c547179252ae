"""`manyarms campaign erase` and `compact`."""

import re
from collections.abc import Sequence

from manyarms.campaign import Campaign
from manyarms.cli.console import note, print_json
from manyarms.errors import InputError
from manyarms.wording import counted

_SECONDS = {
    **dict.fromkeys(("s", "second", "seconds"), 1),
    **dict.fromkeys(("min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400),
}


def erase_users(place: str, key: str, users: Sequence[str], dry_run: bool, json: bool) -> None:
    if not users:
        raise InputError("give the context's key and then the users to erase, such as: user u17")
    with Campaign.open(place) as campaign:
        counts = campaign.erase(key, users, dry_run=dry_run)
    if json:
        print_json({"found" if dry_run else "erased": counts})
        return
    for user, count in counts.items():
        done = f"{counted(count, 'decision')} {'would be erased' if dry_run else 'erased'}"
        print(f"{key} {user!r}: {done if count else 'no decisions on file'}.")


def compact_history(place: str, older_than: str, json: bool) -> None:
    age = _seconds(older_than)
    with Campaign.open(place) as campaign:
        count = campaign.compact(age)
    if json:
        print_json({"pooled": count})
    else:
        note(f"Pooled {counted(count, 'decision')} of {campaign.path}.")


def _seconds(age: str) -> float:
    """A bare number could be seconds or days, and "m" minutes or months, so both are refused."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]*)", age.strip().lower())
    if found is None or (found[2] not in _SECONDS and (found[2] or float(found[1]))):
        raise InputError(
            f"--older-than must be a number and its unit, such as 90d, 12h, 30min, 10s or 4w, not "
            f"{age!r:.40}"
        )
    return float(found[1]) * _SECONDS.get(found[2], 0)
