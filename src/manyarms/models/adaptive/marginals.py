"""Each action's mean and spread, worked out once for all the draws of a request."""

from dataclasses import dataclass

import numpy as np

from manyarms.features.actions import keys_of, shared_keys
from manyarms.features.columns import Columns
from manyarms.kernels.adaptive import marginals as kernels
from manyarms.kernels.compiler import plain
from manyarms.models.adaptive.draws import own_settings
from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.models.adaptive.prior import Prior
from manyarms.protocols import Contexts, Floats, Ints, Listing, Rows, Schema, Spread, Stream
from manyarms.scores.effects import Effects
from manyarms.threads import one_blas_thread

_DRAWS = 8  # of the shared effects: they give each action's spread to within a quarter
_FEWEST_TABULATED = 1024  # fewer actions are scored afresh after each result
_STALENESS, _LONGEST_WAIT = 0.05, 1 << 14  # a share of the results, and a number of them


def _drawn_effects(known: Knowledge) -> tuple[Effects, Effects | None]:
    """The mean, and draws unless they differ only by a constant."""
    solution, related = known.shared.solution, known.shared.columns.relate_actions
    return solution.mean(), solution.draw(Stream(known.seen, 0), _DRAWS, 1, 1) if related else None


def _shared_moments(mean: Effects, draws: Effects | None, rows: Rows) -> Floats:
    """2 × rows. The variances leave out what moves all the rows alike."""
    moments = np.zeros((2, len(rows)))
    moments[0] = mean.values(rows)[0]
    if draws is not None and len(rows) > 1:
        gaps = draws.values(rows) - moments[0]
        gaps -= gaps.mean(axis=1, keepdims=True)
        moments[1] = np.square(gaps).mean(axis=0) * len(rows) / (len(rows) - 1)
    return moments


@dataclass
class Tabulated:
    """The shared effects of every row of a catalogue, so that no request need work them out."""

    prior: Prior
    """That under which they were."""
    moments: Floats
    due: float
    """The count of results at which they will be again."""

    @classmethod
    def kept_up(
        cls, last: "Tabulated | None", known: Knowledge, schema: Schema
    ) -> "Tabulated | None":
        """`last`, a longer one or a new one. None for too few actions, too many, or no contexts."""
        size, prior = schema.size or 0, known.shared.prior
        suits = (
            schema.listed
            and schema.contextual
            and prior.columns.relate_actions
            and not schema.sparse
        )
        if not (suits and size > _FEWEST_TABULATED and Listing.can_hold(size, schema.dim)):
            return None
        if last is None or last.prior is not prior or known.seen >= last.due:
            moments = _shared_moments(*_drawn_effects(known), schema.source.whole())
            wait = min(_STALENESS * known.schedule.count, _LONGEST_WAIT)
            return cls(prior, moments, known.seen + wait)
        if more := size - last.moments.shape[1]:
            rows = schema.source.take(np.arange(size - more - _FEWEST_TABULATED // 16, size))
            added = _shared_moments(*_drawn_effects(known), rows)[:, -more:]
            return cls(prior, np.hstack([last.moments, added]), last.due)
        return last


@dataclass
class _Standard:
    """The standard values of all of a catalogue's rows."""

    rows: Rows
    columns: Columns
    values: Floats


class Marginals:
    """It holds what requests share, and must be told whenever the posterior changes."""

    def __init__(self) -> None:
        self._standard: _Standard | None = None
        self.outdate()

    def outdate(self) -> None:
        self._whole: tuple[Rows, Spread, Floats] | None = None
        self._effects: tuple[Effects, Effects | None] | None = None
        self._keys: tuple[Ints, Ints] | None = None

    def _alone(
        self, known: Knowledge, tabulated: Tabulated | None, spread: Spread, listing: Listing
    ) -> Floats:
        """moods × 2 × rows, with no context."""
        rows, shared, last = listing.rows, known.shared, self._whole
        if last is not None and last[0] is rows and last[1] == spread:
            return last[2]
        if tabulated is None or listing.own:
            with one_blas_thread():
                self._effects = self._effects or _drawn_effects(known)
                moments = _shared_moments(*self._effects, rows)
        else:
            moments = tabulated.moments.take(rows.index, axis=1)
        features = keys_of(rows), plain(rows.numbers), plain(rows.codes, np.int32)
        alone = kernels.with_own_effects(
            moments, spread.effects, shared.pool.entries, *features, own_settings(shared, spread)
        )
        if listing.whole:
            self._whole = rows, spread, alone
        return alone

    def _standard_values(self, columns: Columns, listing: Listing) -> Floats:
        rows, last = listing.rows, self._standard
        if last is not None and last.rows is rows and last.columns is columns:
            return last.values
        values = kernels.standard_values(plain(rows.numbers), columns.scale.units)
        if listing.whole:
            self._standard = _Standard(rows, columns, values)
        return values

    def moments(
        self,
        known: Knowledge,
        tabulated: Tabulated | None,
        spread: Spread,
        listing: Listing,
        contexts: Contexts,
    ) -> Floats:
        """As `EffectsPosterior.marginals`."""
        alone, rows = self._alone(known, tabulated, spread, listing), listing.rows
        columns = known.shared.columns
        if (contextual := known.contextual) is None:
            return alone.take(listing.places, axis=2)[None].repeat(len(contexts), axis=0)
        if self._keys is None:
            self._keys = shared_keys(columns), np.array(columns.category_levels, np.int64)
        return kernels.in_contexts(
            alone,
            self._standard_values(columns, listing),
            plain(rows.codes, np.int32),
            rows.index,
            listing.places,
            contextual.features.encoder,
            contextual.table.weights,
            *self._keys,
            plain(contexts.numbers, np.float64),
            plain(contexts.codes, np.int32),
            contextual.unit / known.shared.likelihood.unit,
            float(spread.patience),
            float(spread.context_lift),
            float(spread.context),
        )
