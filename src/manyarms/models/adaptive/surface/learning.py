"""From results to a field, plus a residual for each row if the space is a catalogue."""

from dataclasses import replace

import numpy as np

from manyarms.models.adaptive.residuals import Tried
from manyarms.models.adaptive.surface import layout
from manyarms.models.adaptive.surface.evidence import (
    LENGTHS,
    NOISE,
    RESIDUAL,
    Guess,
    most_probable,
)
from manyarms.models.adaptive.surface.field import Field
from manyarms.models.adaptive.surface.sites import Sites
from manyarms.models.adaptive.warp import Warp
from manyarms.protocols import (
    Contexts,
    Floats,
    Ints,
    Observations,
    Plan,
    Posterior,
    Rows,
    Schema,
    State,
)
from manyarms.scores.rough import SCANNED
from manyarms.threads import one_blas_thread

_KNOTS, _SITES = 256, 4096
_RESULTS_AT_ONCE = 1 << 16
_REFIT_GROWTH, _KNOT_GROWTH = 0.2, 0.04
_INWARD = 1.0
"""A range is usually drawn around a good guess, so a continuous space's edges may be worse."""
_PROMISING = 64
_SAVED = ("quantiles", "order", "logs", "replicates", "scatters")
_SAVED_NUMBERS = ("weight", "refit_due", "knots_due", "spread", "rate", "residual", "surveyed")


class SurfaceLearning(Posterior):
    """Every result enters the field at once. Knots and variances are renewed as the data grows."""

    def __init__(self, schema: Schema, plan: Plan, binary: bool) -> None:
        self.schema, self.plan, self.binary = schema, plan, binary
        self.sites = Sites.none(layout.width(schema))
        self._places: dict[bytes, int] = {}
        self.replicates = np.zeros(2)
        """The scatter of rewards within sites, and its degrees of freedom."""
        self.weight = self.refit_due = self.knots_due = 0.0
        self._survey()
        self.rate = 0.5
        self.logs = self._guess().mean
        with one_blas_thread():
            self._refit()

    def _survey(self) -> None:
        schema = self.schema
        self.quantiles, self.surveyed = layout.survey(schema), float(schema.size or 0)
        self.frame = layout.frame(schema, self.quantiles, self.sites.points)
        self.order = np.empty(0, np.int64)
        self.scatters = layout.scatters(schema, self.frame)
        if schema.listed and self.surveyed > SCANNED and schema.dim <= layout.FEW_COLUMNS:
            self.order = layout.tree_order(self.frame.bent(schema.sample().numbers))

    def _guess(self) -> Guess:
        varying = np.count_nonzero(self.frame.scale[: self.schema.dim])
        odds = min(self.rate, 1 - self.rate) / max(self.rate, 1 - self.rate)
        return layout.guess(
            self.schema, self.plan, int(varying), self.scatters, odds / 2 if self.binary else None
        )

    def _setting(self, contexts: Contexts | None) -> Floats:
        if contexts is None:
            return self.frame.centre[None, self.schema.dim :]
        return layout.settings(contexts)

    def _points(self, rows: Rows, contexts: Contexts | None) -> Floats:
        setting = self._setting(contexts)
        return np.hstack([rows.numbers, np.broadcast_to(setting, (len(rows), setting.shape[1]))])

    def update(self, observations: Observations) -> None:
        rows, before = observations.rows, self.sites
        points, ones = self._points(rows, observations.contexts), np.ones(len(rows))
        results = Sites(points, rows.index, observations.weights, observations.rewards, ones)
        self.weight += float(observations.weights.sum())
        with one_blas_thread():
            places = None
            for start in range(0, len(rows), _RESULTS_AT_ONCE):
                part = np.arange(start, min(start + _RESULTS_AT_ONCE, len(rows)))
                places = self._gather(results.take(part))
            unlike = self.sites.means.max(initial=-np.inf) > self.sites.means.min(initial=np.inf)
            count = len(self.sites.rows)
            if self.weight >= self.refit_due or (unlike and not self.spread):
                self._refit()
            elif (
                places is None
                or len(rows) > _KNOTS // 4
                or self.weight >= self.knots_due
                or len(before.rows) < count <= _KNOTS
                or self._ranked
            ):
                self._rebuild()
            else:
                touched = np.unique(places)
                self.field.add(*self._evidence(self.sites.take(touched)))
                self.field.add(
                    *self._evidence(before.take(touched[touched < len(before.rows)])), -1
                )
                self._settle()

    def _gather(self, results: Sites) -> Ints | None:
        """Add results to their sites. Give their places, or None if sites had to be merged."""
        known, count = self._places, len(self.sites.rows)
        places = np.array([known.setdefault(key, len(known)) for key in results.keys()])  # noqa: SIM118
        self.sites, scatter = self.sites.plus(results, places)
        repeats = (len(places) - len(known) + count) * np.minimum(results.weights, 1).mean()
        self.replicates = self.replicates + np.array([scatter, repeats])
        if len(known) <= _SITES:
            return places
        frame = layout.frame(self.schema, self.quantiles, self.sites.points)
        self._keep(self.sites.merged(frame.bent(self.sites.points) / self._lengths(), _SITES // 2))
        return None

    def _keep(self, sites: Sites) -> None:
        self.sites = sites
        self._places = {key: place for place, key in enumerate(sites.keys())}
        if len(self._places) < len(sites.rows):
            # Two merged sites have one centre. Later results go to the last of them.
            self._places |= {
                b"%d" % spare: 0 for spare in range(len(sites.rows) - len(self._places))
            }

    @property
    def _ranked(self) -> bool:
        return self.plan.once and not self.binary

    def _lengths(self) -> Floats:
        return np.exp(self.logs[LENGTHS:])[self._guess().ties]

    def _standardise(self) -> None:
        """Choose the warp, and measure the variance of the sites' means after it."""
        means = self.sites.means
        first = means[0] if len(means) else 0.0
        centre = first + np.sum(means - first) / max(len(means), 1)
        between = np.sum((means - centre) ** 2) / max(len(means), 1)
        variance = between + self.replicates[0] / max(self.weight, 1e-300) / max(len(means), 1)
        if self.binary:
            self.rate = centre = float(self.sites.weights @ means + 0.5) / (self.weight + 1)
            variance = centre * (1 - centre)
        sd = max(variance**0.5, 1e-12 * abs(centre)) if variance else abs(centre) or 1.0
        self.warp = Warp(centre + np.array([-sd, sd]), np.array([-1.0, 1.0]))
        self.spread = float(between / sd**2)

    def _evidence(self, sites: Sites) -> tuple[Floats, Floats, Floats]:
        """Each site's point, its value in standard units, and that value's variance."""
        variances = np.exp(self.logs[NOISE]) / self._trials(sites) + self.residual / sites.members
        return sites.points, self.warp.forward(sites.means), variances

    def _trials(self, sites: Sites) -> Floats:
        """The weights, less for clicks where a site's own rate makes it noisier than most."""
        if not self.binary:
            return sites.weights
        spread = self.rate * (1 - self.rate)
        rates = self.rate + (sites.means - self.rate) * sites.weights / (sites.weights + 3 / spread)
        trials: Floats = sites.weights * spread / (rates * (1 - rates))
        return trials

    def _knots(self) -> Sites:
        sites = self.sites._replace(
            means=self.warp.forward(self.sites.means), weights=self._trials(self.sites)
        )
        return sites.merged(self.frame.bent(sites.points) / self._lengths(), _KNOTS)

    def _refit(self) -> None:
        self._standardise()
        self._rank()
        self.frame = layout.frame(self.schema, self.quantiles, self.sites.points)
        guess = self._guess()
        if self.spread or self.replicates[0]:
            unit = np.diff(self.warp.rewards)[0] / 2
            replicates = self.replicates / [unit**2, 1] * (not self._ranked and not self.binary)
            self.logs = most_probable(self._knots(), self.frame, guess, replicates, self.logs)
        else:
            self.logs = guess.mean
        self.refit_due = (1 + _REFIT_GROWTH) * self.weight
        self._rebuild()

    def _rank(self) -> None:
        if self._ranked and self.spread:
            self.warp, self.spread = Warp.normal_scores(self.sites.means), 1.0

    def _rebuild(self) -> None:
        self._rank()
        self.residual = float(np.exp(self.logs[RESIDUAL]))
        self._start_field(self._knots().points)
        if not self.schema.listed:
            self.field.lean(np.full(self.schema.dim, _INWARD if self.plan.minimize else -_INWARD))
        self.field.add(*self._evidence(self.sites))
        self.knots_due = (1 + _KNOT_GROWTH) * self.weight
        self._settle()

    def _start_field(self, knots: Floats) -> None:
        self.field = Field(self.frame, self._lengths(), knots, np.exp(self.logs[:NOISE]))

    def _lessons(self) -> float:
        """The rounds so far, each counted for less if clicks are rare."""
        return self.weight * (2 * min(self.rate, 1 - self.rate) if self.binary else 1)

    def _settle(self) -> None:
        self.field.settle()
        # The latest site of each row.
        rows, places = np.unique(self.sites.rows[::-1], return_index=True)
        own = self.sites.take(len(self.sites.rows) - 1 - places[rows >= 0])
        targets = self.warp.forward(own.means)
        self._tried = Tried(own.rows, targets, np.exp(self.logs[NOISE]) / self._trials(own))
        standing = targets * own.weights / (own.weights + 1) * (1 if self.plan.minimize else -1)
        self._promising = own.rows[np.argsort(standing, kind="stable")[:_PROMISING]]

    def fade(self, keep: float) -> None:
        sites = self.sites._replace(weights=self.sites.weights * keep)
        self._keep(sites.take(np.flatnonzero(sites.weights > 1e-6)))
        self.replicates = self.replicates * keep
        self.refit_due -= (1 - keep) * self.weight
        self.weight *= keep
        with one_blas_thread():
            self._rebuild()

    def resize(self, schema: Schema) -> None:
        self.schema = schema
        if (schema.size or 0) > min(1.1 * self.surveyed, self.surveyed + SCANNED):
            self._survey()
            with one_blas_thread():
                self._rebuild()

    def state(self) -> State:
        state = {name: getattr(self, name) for name in (*_SAVED, *_SAVED_NUMBERS)}
        state |= {f"site_{name}": column for name, column in self.sites._asdict().items()}
        state |= {
            "centre": self.frame.centre,
            "scale": self.frame.scale,
            "warp": [self.warp.rewards, self.warp.scores],
            "knots": self.field.basis.knots,
            "precision": self.field.precision,
            "pull": self.field.pull,
        }
        return {name: np.array(value) for name, value in state.items()}

    def restore(self, state: State) -> None:
        state = {name: array.copy() for name, array in state.items()}
        for name in _SAVED:
            setattr(self, name, state[name])
        for name in _SAVED_NUMBERS:
            setattr(self, name, float(state[name]))
        self._keep(Sites(*(state[f"site_{name}"] for name in Sites._fields)))
        frame = layout.frame(self.schema, self.quantiles, self.sites.points)
        self.frame = replace(frame, centre=state["centre"], scale=state["scale"])
        self.warp = Warp(*state["warp"])
        with one_blas_thread():
            self._start_field(state["knots"])
            self.field.precision, self.field.pull = state["precision"], state["pull"]
            self._settle()
