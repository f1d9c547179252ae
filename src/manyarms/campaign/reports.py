"""What a reported result does to a decision: repeats, conflicts, corrections and late rewards."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from manyarms.campaign.errors import ConflictError
from manyarms.errors import UnknownError
from manyarms.storage import Report, Store

Effect = Literal["recorded", "repeat", "late", "corrected"]
"""`late` replaced a window's default. `corrected` replaced or retracted a reported result."""

FAILED = Report("failed")
RETRACTED = Report("retracted")
# A spreadsheet rounds what it saves.
_SAME_WITHIN = 1e-9


def enter(
    store: Store,
    ids: Sequence[int],
    reported: Sequence[Report],
    *,
    correct: bool = False,
    wait: bool = False,
    place: Callable[[int], str] = lambda at: "",
) -> list[Effect]:
    """Write the reports that are not repeats, or raise and write none. `place` prefixes errors.

    If `wait`, a new reward is only noted on its decision, for the caller to log as a result.
    """
    held = store.reports(ids)
    fresh: dict[int, Report] = {}
    changed: dict[int, Report] = {}
    revised: list[Report] = []
    told: dict[int, Report] = {}
    effects: list[Effect] = []
    for at, (id, new) in enumerate(zip(ids, reported, strict=True)):
        if (old := held.get(id)) is None:
            raise UnknownError(f"{place(at)}there is no decision {id} in this campaign")
        if id in told and not _same(told[id], new):
            raise ConflictError(
                f"{place(at)}decision {id} is given twice, {_said(told[id])} and {_said(new)}. "
                "Keep one"
            )
        effect = "repeat" if id in told else _effect(old, new, correct)
        if effect is None:
            raise ConflictError(
                f"{place(at)}decision {id} is on file {_said(old)}, not {_said(new)}. "
                "To replace it, mark this as a correction (correct)"
            )
        if new.status == "retracted" and (others := store.retract_other_outcomes(id)):
            revised += [new._replace(result=number) for number in others]
            effect = "corrected"
        told[id] = new
        effects.append(effect)
        if effect == "repeat":
            continue
        if new.status == "retracted":
            # The reward stays, so that the old report counts as a repeat if it comes again.
            changed[id] = old._replace(status="retracted", result=None)
        elif old.result is None and not (wait and new.status == "observed"):
            fresh[id] = new
        else:
            changed[id] = new._replace(result=old.result)
        if old.result is not None and not _same(old, new):
            revised.append(new._replace(result=old.result))
    if fresh or changed:
        store.set_reports(held, changed | store.add_results(fresh))
    if revised:
        store.add_revisions(revised)
    return effects


def _effect(old: Report, new: Report, correct: bool) -> Effect | None:
    if old.status == new.status and (new.status == "retracted" or _same(old, new)):
        return "repeat"
    if old.status == "pending":
        return "recorded"
    if new.status == "retracted":
        return "corrected"
    if old.status == "retracted":
        stale = old.reward is not None and _same(old._replace(status="observed"), new)
        return "repeat" if stale and not correct else "recorded"
    if old.status == "defaulted":
        return "late"
    return "corrected" if correct else None


def _same(one: Report, other: Report) -> bool:
    """Whether both have the same reward and trials, or with no reward the same status."""
    if one.reward is None or other.reward is None:
        return one.status == other.status
    close = math.isclose(one.reward, other.reward, rel_tol=_SAME_WITHIN)
    return close and one.trials == other.trials


def _said(report: Report) -> str:
    if report.reward is None:
        return f"as {report.status}"
    trials = "" if report.trials == 1 else f" in {report.trials:g} trials"
    return f"with reward {report.reward:.12g}{trials}"
