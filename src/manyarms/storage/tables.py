"""The tables of the newest format, and their rows as Python values."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from manyarms.bandit import events

VERSION = 2
# `events` has no rowid, which makes any call fail of a release 0.1 that still has the file open.
TABLES = """
CREATE TABLE blobs (name TEXT, part INTEGER, data BLOB NOT NULL, PRIMARY KEY (name, part));
CREATE TABLE events (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX changes ON events (number) WHERE kind IN ('added', 'edited', 'removed', 'stocked');
CREATE INDEX rewrites ON events (number) WHERE kind = 'rewritten';
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time REAL, row INTEGER, features TEXT, situation INTEGER, slot INTEGER,
    propensity REAL, suggested INTEGER NOT NULL, task TEXT,
    status TEXT NOT NULL, reward REAL, trials REAL, result INTEGER,
    censored INTEGER, plate TEXT, weighed TEXT
);
CREATE INDEX related ON decisions (status) WHERE task NOTNULL;
CREATE INDEX pending ON decisions (time, id) WHERE status = 'pending';
CREATE INDEX waiting ON decisions (id) WHERE status = 'observed' AND result IS NULL;
CREATE TABLE situations (id INTEGER PRIMARY KEY, context TEXT, offered BLOB);
CREATE INDEX digested ON situations (offered) WHERE length(offered) = 17;
CREATE TABLE offers (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE results (
    number INTEGER PRIMARY KEY, event INTEGER NOT NULL, decision INTEGER NOT NULL, outcome TEXT,
    reward REAL, trials REAL, censored INTEGER, plate TEXT, weighed TEXT
);
CREATE TABLE other_outcomes (
    id INTEGER, outcome TEXT, status TEXT NOT NULL, reward REAL, trials REAL, result INTEGER,
    censored INTEGER, plate TEXT, weighed TEXT, PRIMARY KEY (id, outcome)
) WITHOUT ROWID;
CREATE INDEX awaited ON other_outcomes (outcome, id) WHERE status = 'pending';
CREATE INDEX others_waiting ON other_outcomes (outcome, id)
    WHERE status = 'observed' AND result IS NULL;
CREATE TABLE revisions (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, late INTEGER NOT NULL,
    status TEXT NOT NULL, reward REAL, trials REAL, result INTEGER NOT NULL,
    censored INTEGER, plate TEXT, weighed TEXT
);
CREATE INDEX revised ON revisions (result);
CREATE TABLE parts (
    decision INTEGER, outcome TEXT, key TEXT, reward REAL NOT NULL,
    PRIMARY KEY (decision, outcome, key)
) WITHOUT ROWID;
CREATE TABLE requests (
    key TEXT PRIMARY KEY, digest BLOB NOT NULL, first INTEGER NOT NULL, count INTEGER NOT NULL,
    skipped TEXT
) WITHOUT ROWID;
CREATE TABLE unavailable (row INTEGER PRIMARY KEY);
CREATE TABLE counts (status TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE checkpoints (
    stamp TEXT, event INTEGER, work INTEGER NOT NULL, revisions INTEGER NOT NULL,
    served INTEGER NOT NULL, time REAL NOT NULL, PRIMARY KEY (stamp, event)
) WITHOUT ROWID;
CREATE TABLE pools (
    event INTEGER PRIMARY KEY, decisions INTEGER NOT NULL, results INTEGER NOT NULL,
    revisions INTEGER NOT NULL, version INTEGER NOT NULL, data BLOB NOT NULL
);
"""
CHANGES = "kind IN ('added', 'edited', 'removed', 'stocked')"
"""The events that change what may be chosen, in the words that let their index serve."""
Kind = events.Kind | Literal["stocked", "rewritten", "pooled", "rebuilt"]
"""A bandit's events, and a campaign's own. A failed test is "observed" with no reward. "rebuilt"
comes only from format 1, and has no effect."""
STATUSES = ("pending", "observed", "defaulted", "failed", "retracted", "erased")


def overall(statuses: Iterable[str]) -> str:
    """A decision's status, from those of its outcomes."""
    found = {*statuses}
    if "pending" in found and len(found) > 1:
        return "partial"
    return next(status for status in STATUSES if status in found)


class StoredEvent(NamedTuple):
    """One step of the log.

    `first` and `size` give the decisions of "chose" and the results of "observed". `Store.change`
    gives what was "added", "edited", "removed" or "stocked". "pooled" stands for the events from
    `first` up to its own number, which made `size` choices.
    """

    number: int
    kind: Kind
    first: int
    size: int


class Entry(NamedTuple):
    """What was played. An action is a row number, or else features. Text is JSON."""

    row: int | None
    features: str | None
    context: str | None = None
    slot: int | None = None
    propensity: float | None = None
    task: str | None = None
    """The related task that it was played in. None is the campaign's own."""
    offered: bytes | None = None
    """What it was chosen from, unless that was everything."""


class Keyed(NamedTuple):
    """What was asked under a key, and the decisions that it got."""

    digest: bytes
    first: int
    size: int
    skipped: str | None = None
    """The ids that were passed over, as JSON. A request with several keys has it in its first."""


class Report(NamedTuple):
    """The latest state of one outcome of a decision. `result` numbers what was learnt."""

    status: str
    reward: float | None = None
    trials: float | None = None
    result: int | None = None
    censored: int | None = None
    """-1 if the reward was at most its value, and 1 if at least."""
    plate: str | None = None
    weighed: str | None = None
    """The features that were really tested, as JSON, if they are a little off the decision's."""


Result = tuple[Any, ...]
"""An entry's row, features, context and slot; the value and trials, which are None for a failed
test; the outcome's name, which is None for the first; the entry's task; and the report's last
three fields."""


class Revised(NamedTuple):
    """A result that was changed after it had been logged. None stands for a retracted one."""

    event: int
    before: Result | None
    after: Result | None
    late: bool
    """Whether it only replaced a default or was added to, and was not corrected."""


class Saved(NamedTuple):
    """A checkpoint: the bandit after `event`, with the first `revisions` revisions taken in."""

    event: int
    work: int
    """The cost of replaying the log up to there."""
    revisions: int
    served: bool
    """Whether a service made it, which takes late rewards in place and not by a replay."""
