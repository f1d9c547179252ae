"""What a reported result does to a decision: repeats, conflicts, corrections and late rewards."""

import math
from collections.abc import Callable, Sequence, Set
from typing import Literal, get_args

from manyarms.campaign.errors import ConflictError
from manyarms.errors import UnknownError
from manyarms.storage import Report, Store
from manyarms.tables.rewards import SIGNS

Effect = Literal["corrected", "late", "added", "recorded", "repeat", "erased", "empty"]
"""`corrected` replaced or retracted a reported result. `late` replaced a window's default. `added`
came under a new key, on top of a reported reward. `erased` was ignored, since the decision's user
has been erased. `empty` gave no outcome."""
STRONGEST_FIRST: tuple[Effect, ...] = get_args(Effect)

FAILED = Report("failed")
RETRACTED = Report("retracted")
# A spreadsheet rounds what it saves.
SAME_WITHIN = 1e-9


def enter(
    store: Store,
    ids: Sequence[int],
    reported: Sequence[Report],
    outcome: str | None,
    *,
    name: str = "reward",
    correct: bool = False,
    wait: bool = False,
    late: Set[int] = frozenset(),
    place: Callable[[int], str] = lambda at: "",
) -> list[Effect]:
    """Write the reports that are not repeats, or raise and write none. `place` prefixes errors.

    They are of one `outcome`, as the store names it, which the user calls `name`.
    If `wait`, a new reward is only noted on its decision, for the caller to log as a result.
    The changes to the decisions in `late` count as late rewards, and not as corrections.
    """
    held = store.reports(ids, outcome)
    fresh: dict[int, Report] = {}
    changed: dict[int, Report] = {}
    revised: list[Report] = []
    are_late: list[bool] = []
    told: dict[int, Report] = {}
    effects: list[Effect] = []
    for at, (id, new) in enumerate(zip(ids, reported, strict=True)):
        if (old := held.get(id)) is None:
            raise missing(store, id, place(at))
        if old.status == "erased":
            effects.append("erased")
            continue
        if id in told and not _same(told[id], new):
            raise ConflictError(
                f"{place(at)}decision {id} is given twice, {_said(told[id], name)} and "
                f"{_said(new, name)}. Keep one"
            )
        if new.status == old.status == "observed":
            new = _completed(old, new, correct)
        effect = "repeat" if id in told else _effect(old, new, correct)
        if effect != "repeat" and 0 < (old.result or 0) <= store.last("pooled results"):
            raise missing(store, id, place(at))
        if effect is None:
            raise ConflictError(
                f"{place(at)}decision {id} is on file {_said(old, name)}, not "
                f"{_said(new, name)}. "
                "To replace it, mark this as a correction (correct)"
            )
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
        if old.result is not None and (not _same(old, new) or old[4:] != new[4:]):
            revised.append(new._replace(result=old.result))
            are_late.append(effect == "late" or id in late)
    if fresh or changed:
        store.set_reports(held, changed | store.add_results(fresh, outcome), outcome)
    if revised:
        store.add_revisions(revised, are_late)
    return effects


def missing(store: Store, id: int, place: str = "") -> Exception:
    """The error for a report on a decision that never was, or that has been compacted."""
    if not 0 < id <= store.last("pooled decisions"):
        return UnknownError(f"{place}there is no decision {id} in this campaign")
    return ConflictError(
        f"{place}decision {id} has been compacted, so its result can no longer be reported or "
        "changed. Leave it out"
    )


def _completed(old: Report, new: Report, correct: bool) -> Report:
    """Only a correction replaces a plate or amounts, since a spreadsheet respells dates."""
    first, second = (new, old) if correct else (old, new)
    return new._replace(plate=first.plate or second.plate, weighed=first.weighed or second.weighed)


def _effect(old: Report, new: Report, correct: bool) -> Effect | None:
    if old.status == new.status and (new.status == "retracted" or _same(old, new)):
        return "corrected" if new.status == "observed" and old[4:] != new[4:] else "repeat"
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
    close = math.isclose(one.reward, other.reward, rel_tol=SAME_WITHIN)
    return close and one.trials == other.trials and one.censored == other.censored


def _said(report: Report, name: str) -> str:
    if report.reward is None:
        return f"as {report.status}"
    trials = "" if report.trials == 1 else f" in {report.trials:g} trials"
    return f"with {name} {SIGNS[report.censored or 0]}{report.reward:.12g}{trials}"
