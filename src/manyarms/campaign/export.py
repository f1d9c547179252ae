"""The decisions as a frame."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.bandit.context_keys import SLOT
from manyarms.bandit.events import ContextShape, context_shape
from manyarms.bandit.log import REWARD
from manyarms.campaign import entries
from manyarms.campaign.candidates import CandidateSets
from manyarms.campaign.session import Session
from manyarms.protocols import Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import as_series
from manyarms.spaces.grid import Grid
from manyarms.storage import overall
from manyarms.tables.table import folded

CONTEXT = "context_"
# Each page is a transaction of its own, so that writers never wait long.
_PAGE = 500
_OWN = ("decision", "action", "status", "propensity", "slot", "trials", "suggested", "time")
_ADDED = ("plate", "task", "features", "censored")
_DETAILS: dict[str, Any] = {"censored": pl.Int64, "plate": pl.String, "weighed": pl.String}
_REPORT: dict[str, Any] = {"status": pl.String, "reward": pl.Float64, "trials": pl.Float64}
_SCHEMA: dict[str, Any] = {
    "decision": pl.Int64,
    "time": pl.Float64,
    "row": pl.Int64,
    "features": pl.String,
    "situation": pl.Int64,
    "slot": pl.Int64,
    "propensity": pl.Float64,
    "suggested": pl.Int64,
    "task": pl.String,
    **_REPORT,
    **_DETAILS,
}
_SITUATIONS: dict[str, Any] = {"situation": pl.Int64, "context": pl.String, "offered": pl.Binary}


class Exported(NamedTuple):
    frame: pl.DataFrame
    offered: pl.Series
    """What each decision's situation holds of its candidates."""


def outcome_column(outcome: str) -> str:
    """An outcome such as `time` must not take the name of one of the export's own columns."""
    return f"outcome_{outcome}" if folded(outcome) in (*_OWN, *_ADDED) else outcome


def censored_column(outcome: str) -> str:
    return "censored" if outcome == REWARD else f"{outcome}_censored"


def decisions(session: Session, pending: bool) -> Exported:
    """One row for each decision, or each that awaits an outcome, in order."""
    store, settings = session.store, session.settings
    with session.transaction(write=False):
        bandit = session.replica.bandit
        space, shape = bandit.space.private(), context_shape(bandit)
        ids: Sequence[int] = range(1, store.last("decisions") + 1)
        pooled = store.last("pooled decisions")
        if pending:
            ids = sorted({id for name in settings.defaults for id in store.pending(name)})
    situations, frame, *others = _read(session, ids)
    reports = [_unless_retracted(part) for part in (frame, *others)]
    outcomes = []
    for name, report in zip(settings.outcomes, reports, strict=True):
        outcomes.append(report["reward"].alias(outcome_column(name)))
        if report["censored"].count():
            outcomes.append(report["censored"].fill_null(0).alias(censored_column(name)))
    shared = {
        it: pl.coalesce(part[it] for part in reports) for it in ("trials", "plate", "weighed")
    }
    if others:
        each = zip(*(part["status"] for part in reports), strict=True)
        shared["status"] = pl.lit(pl.Series([*map(overall, each)], dtype=pl.String))
    frame = frame.with_columns(**shared)
    action = _actions(space, frame)
    own = "features" if isinstance(space, Catalogue) else None
    frame = frame.with_columns(
        features=pl.coalesce("weighed", own),
        # What compacting left of its stretch is no fair sample, so it must not be evaluated.
        propensity=pl.when(pl.col("decision") > pooled).then("propensity"),
        suggested=pl.col("suggested") == 1,
        time=(pl.col("time") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
    )
    added = (name for name in _ADDED[:3] if frame[name].count())
    columns = [frame["decision"], action, *outcomes, *frame.select(*_OWN[2:], *added)]
    # A slate's context is parsed once. The last situation is that of decisions with none.
    situations = pl.concat([situations.unique("situation"), situations.clear(1)])
    places = frame.select("situation").join(
        situations.with_row_index(), "situation", "left", nulls_equal=True, maintain_order="left"
    )
    columns += (it.gather(places["index"]) for it in _contexts(situations["context"], shape))
    return Exported(pl.DataFrame(columns), places["offered"])


def with_candidates(
    session: Session, exported: Exported, *, numbered: bool = False
) -> pl.DataFrame:
    """With `numbered`, a grid's candidates are row numbers, as the actions of a sheet are."""
    frame, suggested = exported.frame, exported.frame["suggested"]
    sets = CandidateSets(session, frame["decision"], exported.offered)
    return frame.with_columns(sets.as_json(numbered=numbered).set(~suggested, None))


def _read(session: Session, ids: Sequence[int]) -> list[pl.DataFrame]:
    """The situations, the decisions with their first outcome, and each other outcome's reports."""
    store, others = session.store, session.settings.outcomes[1:]
    schemas = [_SITUATIONS, _SCHEMA, *[_REPORT | _DETAILS] * len(others)]
    pages = [[pl.DataFrame(schema=schema)] for schema in schemas]
    for start in range(0, len(ids), _PAGE):
        with session.lock, store.reading():
            made = store.decisions(ids[start : start + _PAGE])
            tables = [store.situations({row[4] for row in made} - {None}), made]
            page = [row[0] for row in made]
            for reports in (store.reports(page, name) for name in others):
                tables.append([reports[id][:3] + reports[id][4:] for id in page])
        for held, rows, schema in zip(pages, tables, schemas, strict=True):
            held.append(pl.DataFrame([*zip(*rows, strict=True)] or None, schema, orient="col"))
    return [pl.concat(held, rechunk=True) for held in pages]


def _unless_retracted(reports: pl.DataFrame) -> pl.DataFrame:
    known = pl.col("status") != "retracted"
    return reports.select("status", pl.when(known).then(pl.col("reward", "trials", *_DETAILS)))


def action_series(actions: list[Any]) -> pl.Series:
    """Ids as they are, a grid's dicts as a struct, and points as an array."""
    if actions and isinstance(actions[0], np.ndarray):
        return pl.Series("action", np.array(actions))
    if actions and isinstance(actions[0], dict):
        columns = {name: [action[name] for action in actions] for name in actions[0]}
        return pl.DataFrame(columns, strict=False).to_struct("action")
    return as_series("action", actions)


def _actions(space: Space, frame: pl.DataFrame) -> pl.Series:
    if space.schema.size is None:
        points = np.array(entries.parsed(frame["features"].to_list()) or [], np.float64)
        return pl.Series("action", points.reshape(len(frame), space.schema.dim))
    if isinstance(space, Grid) and (frame["row"].has_nulls() or not space.lasting_rows):
        # One action of the grid's own gives the column its type and its order of factors.
        first = {name: space.levels_of(name)[0] for name in space.factors}
        rest = entries.actions_of(space, frame["row"].to_list(), frame["features"].to_list())
        return action_series([first, *rest])[1:]
    # Row 0 gives an empty log's column its type.
    rows = np.unique(np.append(frame["row"].drop_nulls().to_numpy(), 0))
    places = pl.Series(rows).search_sorted(frame["row"]).set(frame["row"].is_null(), None)
    return action_series(space.decode(rows)).gather(places)


def number_columns(key: str, size: int) -> list[str]:
    """The names of a key's columns, after `CONTEXT`: `age`, or for a list `taste.0` and so on."""
    return [f"{key}.{at}" for at in range(size)] or [key]


def _contexts(texts: pl.Series, shape: ContextShape) -> list[pl.Series]:
    """A column for each number and category of the contexts. What a bandit cannot read is null."""
    if shape.length:
        lists = texts.set(texts.str.starts_with("{").fill_null(False), None)
        names = [f"{CONTEXT}{at}" for at in range(shape.length)]
        return _unnested(lists.str.json_decode(pl.List(pl.Float64)), names)
    types: dict[str, Any] = dict.fromkeys([*shape.numbers, *shape.categories], pl.String)
    if shape.slates and texts.str.contains(f'[{{,]"{SLOT}":').any():  # a key of the user's own
        types[SLOT] = pl.String
    if not types:
        return []
    types |= {key: pl.List(pl.Float64) for key, size in shape.numbers.items() if size}
    dicts = texts.set(texts.str.starts_with("[").fill_null(False), None).fill_null("{}")
    lines, columns = dicts.str.join("\n").item().encode(), []
    for part in (
        pl.read_ndjson(io.BytesIO(lines), schema=types, ignore_errors=True)
        if lines
        else pl.DataFrame(None, types)
    ):
        size = shape.numbers.get(part.name)
        names = [CONTEXT + name for name in number_columns(part.name, size or 0)]
        if size == 0:  # a bandit takes true and false for numbers
            part = part.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
        columns += _unnested(part, names) if size else [part.alias(names[0])]
    return columns


def _unnested(lists: pl.Series, names: list[str]) -> list[pl.Series]:
    whole = pl.select(pl.when(lists.list.len() == len(names)).then(lists)).to_series()
    return [whole.list.get(at, null_on_oob=True).alias(name) for at, name in enumerate(names)]
