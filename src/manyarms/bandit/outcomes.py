"""Results of several outcomes in one call, taken as one call for each outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from manyarms.bandit import observing
from manyarms.bandit.context_keys import as_column, is_missing
from manyarms.bandit.engine import Engine
from manyarms.bandit.goals import Goals
from manyarms.bandit.log import REWARD
from manyarms.bandit.marks import Marks, label_text
from manyarms.bandit.rewards import written_results
from manyarms.checks import finite_array
from manyarms.errors import InputError, UnknownError, UnsupportedError
from manyarms.protocols import Floats, Ints
from manyarms.spaces.masks import check_aligned, pandas_index
from manyarms.tables.conditions.naming import meant
from manyarms.tables.proteins import ELSEWHERE
from manyarms.tables.spelling import near_miss
from manyarms.tables.table import listing


def is_named(given: Any) -> bool:
    """Whether it is a frame, a dict or a list of dicts."""
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(it, Mapping) for it in given)
    return isinstance(given, Mapping) or hasattr(given, "columns")


def columns_of(given: Any) -> dict[Any, Any]:
    """Those of something that `is_named`."""
    if isinstance(given, Mapping):
        check_aligned(**{str(name): column for name, column in given.items()})
        return dict(given)
    if isinstance(given, list | tuple):
        names = dict.fromkeys(name for record in given for name in record)
        return {name: [record.get(name) for record in given] for name in names}
    import narwhals

    frame = narwhals.from_native(given, eager_only=True)
    return {name: frame.get_column(name).to_list() for name in frame.columns}


def _by_outcome(goals: Goals, name: str, given: Any) -> dict[str, Any]:
    """What is given for each outcome. The space's own columns may come with them.

    So may other columns of a frame, if no outcome is absent that they could be a slip for.
    """
    if not is_named(given):
        if len(goals.outcomes) > 1:
            raise InputError(
                f"{name} must be by outcome, as a dict or a frame of {listing(goals.outcomes)}"
            )
        return {goals.outcomes[0]: given}
    columns = columns_of(given)
    keys, found = [key for key in columns if isinstance(key, str)], {}
    for outcome in goals.outcomes:
        others = [key for key in keys if key == outcome or key not in goals.outcomes]
        spelt = [key for key in others if meant(key, goals.outcomes) == outcome]
        if len(spelt) > 1:
            raise InputError(f"{name} gives {outcome!r} twice, as {listing(spelt)}")
        if key := spelt[0] if spelt else meant(outcome, others):
            found[outcome] = columns.pop(key)
    whole = hasattr(given, "columns") and len(found) == len(goals.outcomes)
    for key in () if whole else columns:
        if not found or not meant(str(key), goals.known.names):
            near = near_miss(str(key), goals.outcomes)
            raise UnknownError(
                f"{name} has {key!r:.60}, which is not one of the outcomes "
                f"({listing(goals.outcomes)})" + (f". Did you mean {near!r}?" if near else "")
            )
    return found


def _values(outcome: str, column: Any, signs: Any, count: int) -> tuple[Floats, Any]:
    """An outcome's values, with NaN where it is missing, and `Observations.censored`."""
    if isinstance(column, str) or not np.iterable(column):
        column = [column]
    if written := written_results(outcome, column):
        if signs is not None:
            raise InputError(f"give {outcome} as numbers with censored=, or as text without it")
        column, signs = written
    elif getattr(getattr(column, "dtype", None), "kind", "O") == "O":
        column = [np.nan if is_missing(cell) else cell for cell in column]
    return finite_array(outcome, column, (count,), missing=True), signs


def read_outcomes(
    goals: Goals, name: str, results: Any, censored: Any, count: int
) -> dict[str, tuple[Floats, Any]]:
    """The values of each outcome that is given, NaN where missing, and their signs or None."""
    signs = {} if censored is None else _by_outcome(goals, "censored", censored)
    given = _by_outcome(goals, name, results).items()
    return {outcome: _values(outcome, it, signs.get(outcome), count) for outcome, it in given}


def _some(name: str, given: Any, count: int, which: Ints) -> Any:
    """Some entries of an argument that has one for each action, or else one for all."""
    if len(which) == count or isinstance(given, str | Mapping) or not bool(np.iterable(given)):
        return given
    length = given.shape[0] if hasattr(given, "shape") else len(given := [*given])
    if length != count:
        raise InputError(f"{name} has {length} entries, but there are {count} actions")
    if isinstance(given, list):
        return [given[at] for at in which]
    if hasattr(given, "iloc"):
        return given.iloc[which]
    return given.take(which) if hasattr(given, "to_pydict") else given[which]


def with_tasks(engine: Engine, actions: Any, tasks: Any) -> tuple[Any, Any]:
    """Results' actions and tasks, once those that `Space.as_observed` sets apart have their own."""
    read, apart = engine.space.as_observed(actions)
    if apart is None or not apart.any():
        return read, tasks
    if not engine.model.flexible_results:
        model = type(engine.model).__name__
        raise UnsupportedError(f"{model} cannot learn from {ELSEWHERE}; use the default model")
    if isinstance(tasks, str) or not np.iterable(tasks):
        tasks = [tasks] * len(apart)
    if len(tasks := [*tasks]) != len(apart):
        raise InputError(f"tasks has {len(tasks)} entries, but there are {len(apart)} actions")
    pairs = zip(tasks, apart, strict=True)
    return read, [ELSEWHERE if is_apart and not label_text(it) else it for it, is_apart in pairs]


def observe(
    engine: Engine,
    name: str,
    actions: Any,
    results: Any,
    contexts: Any,
    slots: Any,
    trials: Any,
    marks: Marks,
) -> None:
    """Learn every outcome that is given, or none. `name` is "reward" for a single action."""
    goals = engine.goals
    actions, tasks = with_tasks(engine, actions, marks.tasks)
    marks = marks if tasks is marks.tasks else marks._replace(tasks=tasks)
    if goals is None and isinstance(results, dict):
        raise InputError(f'{name} is by outcome, which needs goals, such as goals=["max yield"]')
    if goals is not None and name == "reward" and pandas_index(results) is not None:
        results = results.to_dict() if results.ndim == 1 else results  # a frame's row
    if goals is None or (len(goals.outcomes) == 1 and not is_named(results)):
        return observing.observe(
            engine, name, actions, results, contexts, slots, trials, REWARD, marks
        )
    if np.iterable(actions) and not hasattr(actions, "__len__"):
        actions = [*actions]
    if not (count := len(engine.space.encode(actions))):
        return None
    calls: list[tuple[str, Any]] = []
    read = read_outcomes(goals, name, results, marks.censored, count)
    for outcome, (values, censored) in read.items():
        if not len(which := np.flatnonzero(~np.isnan(values))):
            continue
        each = {"actions": actions, "slots": slots, "trials": trials}
        each |= marks._replace(censored=censored)._asdict()
        some = [_some(key, given, count, which) for key, given in each.items()]
        seen = _contexts(engine, contexts, count, which)
        given = some[0], values[which], seen, *some[1:3], engine.key_of(outcome), Marks(*some[3:])
        calls.append((outcome, given))
    for checking in (True, False)[len(calls) < 2 :]:
        for outcome, given in calls:
            observing.observe(
                engine, name, *given, learn=not checking, record=not checking, label=outcome
            )
    return None


def _contexts(engine: Engine, given: Any, count: int, which: Ints) -> Any:
    if given is None or len(which) == count:
        return given
    if not engine.fixed and not engine.coder.keys.length:
        given = as_column(given, count)
    records = engine.coder.keys.records("contexts", given, count)
    return records if len(records) == 1 else _some("contexts", records, count, which)
