"""The decisions as a frame."""

import io
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.context_keys import SLOT
from manyarms.bandit.events import ContextShape, context_shape
from manyarms.campaign import entries
from manyarms.campaign.session import Session
from manyarms.protocols import Space
from manyarms.spaces.catalogue.source import as_series

CONTEXT = "context_"
# Each page is a transaction of its own, so that writers never wait long.
_PAGE = 2000
_SCHEMA = pl.Schema(
    {
        "decision": pl.Int64,
        "row": pl.Int64,
        "reward": pl.Float64,
        "status": pl.String,
        "propensity": pl.Float64,
        "slot": pl.Int64,
        "trials": pl.Float64,
        "suggested": pl.Int64,
        "time": pl.Float64,
        "features": pl.String,
        "context": pl.String,
    }
)


def decisions(session: Session, pending: bool) -> pl.DataFrame:
    """One row for each decision, in order."""
    store, pages = session.store, [pl.DataFrame(schema=_SCHEMA)]
    with session.transaction(write=False):
        last, bandit = store.last("decisions"), session.replica.bandit
        space, shape = bandit.space.private(), context_shape(bandit)
        first = store.first_pending() if pending else 1
    for start in range(first, last + 1, _PAGE):
        with session.transaction(write=False):
            rows = store.decisions(start, min(start + _PAGE - 1, last), pending=pending)
        pages.append(pl.DataFrame([*zip(*rows, strict=True)] or None, _SCHEMA, orient="col"))
    frame = pl.concat(pages, rechunk=True)
    action, contexts = _actions(space, frame), _contexts(frame["context"], shape)
    known = pl.col("status") != "retracted"
    own_features = space.schema.size is not None and frame["features"].count() > 0
    return frame.with_columns(
        action,
        *contexts,
        reward=pl.when(known).then("reward"),
        trials=pl.when(known).then("trials"),
        suggested=pl.col("suggested") == 1,
        time=(pl.col("time") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
    ).select(
        "decision",
        "action",
        *_SCHEMA.names()[2:-2],
        *["features"] * own_features,
        pl.selectors.starts_with(CONTEXT),
    )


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
