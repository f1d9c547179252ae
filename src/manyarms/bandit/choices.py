"""What a request may choose from, and what it is answered with."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from manyarms.bandit.engine import Engine
from manyarms.bandit.searching import CandidateSearch, SpaceSearch, reusable
from manyarms.errors import InputError
from manyarms.protocols import Ints, Rows, RowSet, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.records import has_records
from manyarms.spaces.catalogue.source import as_list, is_matrix


class Choices(NamedTuple):
    """The answer to one request."""

    actions: list[Any]
    """A candidate that came as a record comes back as that record."""
    rows: list[int]
    """Each action's row number, or -1."""
    features: list[dict[str, Any] | None]
    """Each action's whole record, where its row number does not give its features."""
    propensities: list[float] | None
    """None under `once`, `same` or a rule that is not random, and for points."""
    candidates: Ints | None
    """The sorted rows of a catalogue that `among` left eligible, less those that were records."""
    records: list[dict[str, Any]]
    """The eligible candidates that came as records."""
    skipped: list[Any]
    """The unknown and removed ids that were passed over."""


@dataclass(slots=True)
class Offer:
    """A request's eligible actions."""

    search: SpaceSearch
    own: Rows | None = None
    """Their features, if any came with the request. The search then finds positions in these."""
    given: list[Any] | None = None
    """Each of `own` as the request had it, unless it is to be answered with positions."""
    skipped: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, engine: Engine, among: Any, exclude: Any, skip_unknown: bool = False) -> "Offer":
        space, among, skipped = engine.space, reusable(among), list[Any]()
        if skip_unknown:
            among, exclude = known_exclusions(space, among, exclude)
        barred = engine.barred(exclude, tried=True)
        if skip_unknown and among is not None:
            engine.catalogue("skip_unknown")
        if isinstance(space, Catalogue) and among is not None:
            among = _frame_as_records(among)
            if skip_unknown and _is_list_of_actions(among):
                among, skipped = space.without_unknown(as_list("among", among))
            if has_records(among) and space.features.frame.width:
                return cls._of_records(engine, space, [*among], barred, skipped)
        search = SpaceSearch(space, engine.plan.minimize, engine.eligible(among), barred)
        return cls(search, skipped=skipped)

    @classmethod
    def of_candidates(cls, engine: Engine, candidates: Any, exclude: Any) -> "Offer":
        own = engine.catalogue("candidates").encode(candidates)
        barred = _barred_among(engine, own, engine.barred(exclude, tried=True))
        return cls(CandidateSearch(engine.space, engine.plan.minimize, own, barred), own)

    @classmethod
    def _of_records(
        cls,
        engine: Engine,
        space: Catalogue,
        among: list[Any],
        barred: RowSet | None,
        skipped: list[Any],
    ) -> "Offer":
        own, id_name = space.encode(among), space.features.id_name
        barred = _barred_among(engine, own, barred)
        offered = space.allows(own.index.clip(0)) | (own.index < 0)
        if barred:
            offered &= barred.others(len(own))
        places: dict[Any, int] = {}
        for at, row in zip(
            np.flatnonzero(offered).tolist(), own.index[offered].tolist(), strict=True
        ):
            action = among[at]
            name = row if row >= 0 else str(action[id_name]) if id_name in action else (at,)
            earlier = among[places.setdefault(name, at)]
            if type(earlier) is not dict:  # a record says more than its id alone
                places[name] = at
            elif type(action) is dict and places[name] != at and _differ(own, places[name], at):
                raise InputError(
                    f"among[{places[name]}] and among[{at}] give different features for "
                    f"{action.get(id_name)!r}; give each action once"
                )
        kept = np.array([*places.values()], np.int64)
        search = CandidateSearch(space, engine.plan.minimize, own := own.take(kept), None)
        return cls(search, own, [among[at] for at in kept], skipped)

    def answer(self, found: Any, propensities: list[float] | None) -> Choices:
        """For the row numbers, positions or points that were `found`."""
        space, own, given = self.search.space, self.own, self.given
        features: list[dict[str, Any] | None] = [None] * len(found)
        if own is None:
            rows = found.tolist() if found.ndim == 1 else [-1] * len(found)
            listed = None if self.search.among is None else self.search.eligible_rows()
            actions = space.decode(found) if len(found) else []
            return Choices(actions, rows, features, propensities, listed, [], self.skipped)
        rows = own.index[found].tolist()
        if given is None:
            return Choices(found.tolist(), rows, features, propensities, None, [], [])
        assert isinstance(space, Catalogue)
        actions = [given[at] for at in found]
        unlike = [
            place
            for place, at in enumerate(found)
            if type(given[at]) is dict and not space.holds(own[at : at + 1])
        ]
        whole = space.whole_records([actions[place] for place in unlike]) if unlike else []
        for place, record in zip(unlike, whole, strict=True):
            features[place] = record
        records = [it for it in given if type(it) is dict]
        listed = np.sort(own.index[[type(it) is not dict for it in given]])
        return Choices(actions, rows, features, propensities, listed, records, self.skipped)


def known_exclusions(space: Space, among: Any, exclude: Any) -> tuple[Any, Any]:
    """`exclude` without its unknown ids, and `among` without the records that have those ids."""
    if not isinstance(space, Catalogue) or exclude is None or isinstance(exclude, RowSet):
        return among, exclude
    exclude, unknown = space.without_unknown(as_list("exclude", exclude))
    if unknown and has_records(among := _frame_as_records(among)):
        id_name, barred = space.features.id_name, {*map(str, unknown)}
        among = [it for it in among if type(it) is not dict or str(it.get(id_name)) not in barred]
    return among, exclude


def _frame_as_records(among: Any) -> Any:
    if not hasattr(among, "columns"):
        return among
    import narwhals

    return [*narwhals.from_native(among, eager_only=True).iter_rows(named=True)]


def _is_list_of_actions(among: Any) -> bool:
    """As opposed to a condition, a mask or a matrix."""
    if isinstance(among, list | tuple):
        return not (among and isinstance(among[0], bool | np.bool_)) and not is_matrix(among)
    if hasattr(among, "__array__"):
        return np.asarray(among).dtype != np.bool_ and not is_matrix(among)
    return hasattr(among, "__len__") and not isinstance(among, str)


def _differ(rows: Rows, one: int, other: int) -> bool:
    first, second = rows[one : one + 1], rows[other : other + 1]
    return not (
        np.array_equal(first.dense(), second.dense()) and np.array_equal(first.codes, second.codes)
    )


def _barred_among(engine: Engine, own: Rows, barred: RowSet | None) -> RowSet | None:
    """The positions of the rows that are `barred`, or that break a limit."""
    if barred:
        known = barred.rows
        barred = RowSet(at for at, row in enumerate(own.index.tolist()) if row in known)
    return barred if engine.goals is None else engine.goals.barred_among(own, barred)
