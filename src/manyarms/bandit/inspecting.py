"""What campaigns, reports and the simulator may ask of a bandit, beyond its public methods."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.bandit import deciding
from manyarms.bandit.bounds import Bounds
from manyarms.bandit.choices import Offer
from manyarms.bandit.explaining import Explanation
from manyarms.bandit.loop import Bandit
from manyarms.bandit.marks import Labels
from manyarms.bandit.measured import Measured, measured
from manyarms.bandit.outcomes import read_outcomes
from manyarms.bandit.summary import action_column
from manyarms.protocols import Contexts, Ints, Observations, Posterior, Rows, Space, Stream
from manyarms.rules import Request, Rule, Search
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.records import has_records


def best_few(
    bandit: Bandit, most: int, context: Any, exclude: Any, level: float = 0.9, among: Any = None
) -> pl.DataFrame | None:
    """`best` for as many actions as are eligible, up to `most`. None if none is."""
    count = 1
    with bandit.lock:
        if bandit.space.schema.size is not None:
            outlook, contexts = bandit.engine.outlook(context, among, exclude)
            count = int((outlook.top(outlook.posterior.expected(contexts), most).index >= 0).sum())
        scope = {"context": context, "among": among, "exclude": exclude}
        return bandit.best(count, level=level, **scope) if count else None


def belief_of(bandit: Bandit, context: Any) -> tuple[Posterior, Contexts | None, Space]:
    """The posterior on all results, a context as it takes one, and the bandit's own space."""
    outlook, contexts = bandit.engine.outlook(context)
    return outlook.posterior, contexts, bandit.engine.space


def any_eligible(bandit: Bandit, exclude: Any) -> bool:
    """Whether any action is neither removed, excluded nor used up. It makes no search."""
    with bandit.lock:
        space, barred = bandit.space, bandit.engine.barred(exclude or None, tried=True)
        if isinstance(space, Catalogue):
            return (rows := space.eligible_rows(None, barred)) is None or len(rows) > 0
        return not barred or len(barred) < (space.schema.size or 0)


def has_fixed_contexts(bandit: Bandit) -> bool:
    return bandit.engine.fixed


def explanation_of(bandit: Bandit, outcome: str, context: Any) -> Explanation:
    """What `explain` makes its frames of. Hold the bandit's lock while you use it."""
    return Explanation.of(bandit.engine, outcome, context)


def bounds_of(bandit: Bandit, outcome: str) -> Bounds:
    return bandit.engine.bounds_of.get(bandit.engine.key_of(outcome), Bounds())


def outcome_meant(bandit: Bandit, name: Any) -> str:
    """The one of `bandit.outcomes` that a user means by `name`."""
    key = bandit.engine.key_of(name)
    return next(outcome for outcome, own in bandit.engine.outcome_keys.items() if own == key)


def outcomes_in(
    bandit: Bandit, name: str, rewards: Any, censored: Any, count: int
) -> dict[str, tuple[Any, Any]] | None:
    """Each outcome's values and sides of a limit, from `observe_many`'s. None without goals."""
    goals = bandit.engine.goals
    return None if goals is None else read_outcomes(goals, name, rewards, censored, count)


def known_column(bandit: Bandit, name: str, rows: Rows) -> Any:
    """The values of one of the space's own columns that a goal names."""
    return bandit.engine.known.column(name, rows)


def observations_of(bandit: Bandit, outcome: str) -> tuple[list[Observations], Labels]:
    """An outcome's logged results, as `Log.observations` has them, and their plates' labels."""
    engine = bandit.engine
    return engine.log.observations(engine.space, engine.key_of(outcome)), engine.plates


def measured_by(bandit: Bandit) -> Measured:
    """The rows and means behind `results_of`."""
    return measured(bandit.engine)


def results_of(bandit: Bandit) -> pl.DataFrame:
    """Each tested `action`, its mean result for each outcome, and the known columns of the goals.

    Plates' shifts are taken off, and a result at a limit counts as that limit.
    """
    with bandit.lock:
        engine = bandit.engine
        rows, means, *_ = measured(engine)
        own = rows.index < 0
        actions = np.empty(len(rows), object)
        for part in (own, ~own):
            for at, action in zip(np.flatnonzero(part), engine.actions(rows[part]), strict=True):
                actions[at] = action
        columns = {
            name: engine.known.column(name, rows) for name in getattr(engine.goals, "columns", ())
        }
        columns = {name: pl.Series(it, nan_to_null=True) for name, it in means.items()} | columns
        return pl.DataFrame({"action": None} | columns | {"action": action_column([*actions])})


def next_request(bandit: Bandit, context: Any) -> tuple[Posterior, Search, Request]:
    """What the rule would be given for one more choice, with randomness that no decision uses."""
    return deciding.rehearsal(bandit.engine, 1, bandit.decisions << 24, context)


def likely_choices(
    rule: Rule, posterior: Posterior, search: Search, request: Request, times: int
) -> NDArray[Any]:
    """The rule's answers to a request for one row or point: `times` of them, if it is random."""
    times = times if rule.is_random(posterior, search, request) else 1
    if search.space.schema.size is not None:
        return rule.rehearse(posterior, search, request, times)[:, 0]
    again = (replace(request, stream=request.draws(turn, 1)[0]) for turn in range(times))
    return np.concatenate([rule.checked_choice(posterior, search, each) for each in again])


def rehearsed(
    bandit: Bandit, n: int, size: int, first: int, context: Any, slate: bool, *eligible: Any
) -> tuple[Ints, list[Any] | None]:
    """As `Bandit.rehearse`, given `among` and `exclude`. If any candidate is a record, it gives
    positions in the list that comes with them, and skips those that the bandit cannot score."""
    with bandit.lock:
        engine, (among, exclude) = bandit.engine, eligible
        engine.require_rows("rehearse")
        offer = Offer.of(engine, among, exclude, skip_unknown=has_records(among))
        asked = deciding.rehearsal(engine, size, first, context, slate, offer)
        return engine.rule.rehearse(*asked, n), offer.given


def optimism(bandit: Bandit, first: int, rows: Rows, contexts: Contexts | None) -> float:
    """Σ a·(draw − posterior mean) over the decisions from `first` on. Draws are made again."""
    posterior, total = bandit.engine.learner.posterior, 0.0
    for at in range(len(rows)):
        row, context = rows[at : at + 1], None if contexts is None else contexts[at : at + 1]
        drawn = posterior.draw(Stream(bandit.engine.key, first + at), 1, context)
        total += (drawn.values(row) - posterior.expected(context).values(row)).item()
    return total
