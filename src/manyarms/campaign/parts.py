"""Rewards with keys of their own, which add up for one decision."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from manyarms.campaign import keys
from manyarms.campaign.errors import ConflictError
from manyarms.campaign.reports import SAME_WITHIN, Effect, missing
from manyarms.errors import InputError
from manyarms.storage import Report, Store


class Sums(NamedTuple):
    effects: list[Effect]
    totals: dict[int, Report]
    """The new report of each decision whose total has changed."""
    corrected: set[int]


def add_up(
    store: Store,
    ids: Sequence[int],
    reported: Sequence[Report],
    given_keys: Sequence[str],
    outcome: str | None,
    *,
    correct: bool,
    binary: bool,
) -> Sums:
    """Store each reward under its key, and work out the totals that the caller must enter."""
    held, parts = store.reports(ids, outcome), store.parts(ids, outcome or "")
    sums, new = Sums([], {}, set()), {}
    for id, report, key in zip(ids, reported, map(keys.checked, given_keys), strict=True):
        if (old := held.get(id)) is None:
            raise missing(store, id)
        if old.status == "erased":
            sums.effects.append("erased")
            continue
        value, known, counted = report.reward or 0.0, parts.get((id, key)), old.status == "observed"
        if report.trials != 1 or report.censored or (counted and old.censored):
            raise InputError(f"decision {id}: only plain numbers add up, with no trials or limit")
        effect: Effect = "added" if counted else "late" if old.status == "defaulted" else "recorded"
        if known is not None and math.isclose(known, value, rel_tol=SAME_WITHIN):
            effect = "recorded" if correct and not counted else "repeat"
        elif known is not None and counted:
            if not correct:
                raise ConflictError(
                    f"decision {id} has {known:.12g} under the key {key!r}, not {value:.12g}. "
                    "To replace it, mark this as a correction (correct)"
                )
            # A retraction or a reward with no key may have left this one out of the sum.
            keyed = math.fsum(it for (owner, _), it in parts.items() if owner == id)
            if not math.isclose(keyed, old.reward or 0, rel_tol=SAME_WITHIN):
                raise ConflictError(
                    f"decision {id} has {old.reward:.12g}, which is not the sum of its keys. "
                    "Correct the whole sum, with no key"
                )
            effect = "corrected"
            sums.corrected.add(id)
        sums.effects.append(effect)
        if effect == "repeat":
            continue
        total = value + (old.reward or 0) - (known or 0) if counted else value
        if binary and total > (old.trials or 1):
            raise ConflictError(
                f"decision {id} has its 1 already, and this campaign's rewards are 0 or 1"
            )
        if not math.isfinite(total):
            raise InputError(f"the rewards of decision {id} add up to more than a number can hold")
        parts[id, key] = new[id, key] = value
        kept = {"trials": old.trials, "plate": old.plate or report.plate} if counted else {}
        held[id] = sums.totals[id] = report._replace(reward=total, **kept)  # type: ignore[arg-type]
    store.set_parts(new, outcome or "")
    return sums
