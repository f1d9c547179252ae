"""Every tuned number of the default model and of the rule that plays it, with its reason.

Variances are shares of the variance of the mean rewards. The formulas are in
`docs/mathematics/adaptive.md`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The prior. Each variance has a log-normal prior with this median.
    residual: float = 0.1
    """Columns explain most of a table, and never all of it."""
    polynomial: float = 0.3
    """Of the line, and of the squares: a best value lies inside a range as often as at an end."""
    curve: float = 0.5
    """The Matérn term takes whatever else is smooth."""
    length: float = 1.15
    """Its length scale, in typical distances from the centre: one or two bends across a range."""
    main_effects: float = 0.4
    pairs: float = 0.3
    triples: float = 0.15
    """Each order of interaction between factors explains less than the one before."""
    noise: float = 0.05
    """Until repeats measure it, noise is taken to be half of a residual."""
    variance_sd: float = 1.3
    """The log standard deviation of those priors: a hundredfold error is possible."""
    noise_sd: float = 2.0
    """Rewards range from exact to mostly noise."""
    factor_sd: float = 0.7
    """Of a factor's log relevance. Factors are chosen because they matter."""
    column_sd: float = 1.4
    """Of a numeric column's log relevance. Columns are often there because they were to hand."""
    common_context: float = 0.25
    """What a context does to all actions alike, beside what it does to each: it seldom matters."""
    paired: float = 0.35
    """Of the dot product of an action's vector and a context's, where they are as long."""
    context_boost: float = 3.0
    """For rewards of 0 or 1, times the likeliest variance of an action's own effect in a context.
    Failures say that it is small until a few successes have been followed up."""
    rarity: float = 1.5
    """Rates p differ by about (p (1 − p)) to half this power: between log odds and the noise."""
    least_noise: float = 0.06
    """A share of p (1 − p). No smooth function fits rewards of 0 or 1 exactly."""
    least_context: float = 0.05
    """The least share of its prior median that a context's variance keeps, so it can return."""
    lean_start: float = 0.1
    """For clicks in a large catalogue, the context's variances start at this times their medians.
    So many weights add more noise than they explain, until many clicks have come."""
    lean_least: float = 0.4
    """`least_context` there, for an action's numbers, whose weights are too small to show alone."""

    # Fitting.
    growth: float = 1.25
    """Variances are refitted when the results have grown by this factor, which bounds the cost."""
    staleness: float = 0.02
    """Solvers that cannot take one result at a time are rerun once this share is new."""
    negligible: float = 2.0
    """A term is left out if the log evidence falls by less than this without it."""
    wild: float = 20.0
    """A value is wild if a gap of this many times the range of the rest sets it apart."""
    few_events: float = 30.0
    """With fewer clicks than this, the evidence about variances is discounted."""
    long_tail: float = 10.0
    """A column with more kurtosis than this, an exponential's, is read on a log-like scale."""
    caution: float = 1.6
    """How much wider than the fit's own an honest spread is, until forecasts have been checked."""
    calibrated_at: float = 0.92
    """The share of past 90% intervals made to cover. Later choices are overrated a little more."""

    # Auto, when actions can be repeated. Scales are multiples of the posterior's spread.
    effects_scale: float = 0.6
    """Full draws explore more than a finite run can repay."""
    between_scale: float = 0.4
    """Most of a continuous space is far from every result, so some of it is always drawn high."""
    tried_scale: float = 0.55
    """For an action's own effect, once its results outweigh the prior."""
    untried_scale: float = 0.25
    """Enough to spread a batch. The luckiest of many would win on any more."""
    lift: float = 0.6
    """Times an index like Gittins's: what trying an action is worth, in standard deviations."""
    eagerness: float = 1.3
    """Times what a new action may gain over what it costs. Above 1, exploring is eager."""
    upset: float = 1.3
    """Times the spread of untried actions, when asking whether any could be the best."""
    least_venture: float = 0.1
    """After t results, at least this ÷ √t of the draws take an untried action."""
    eager_scale: float = 0.75
    """What `effects_scale` becomes while exploring is eager, or if there is only a line."""
    dome: float = 1.5
    """A range is usually drawn around a good guess, so its edges are likely to be worse."""
    context_scale: float = 0.15
    """New contexts explore by themselves."""
    context_lift: float = 0.55
    """As `lift`, for an action in contexts unlike those that it has met."""
    lean_effects: float = 0.3
    """`effects_scale` in a large catalogue with contexts, where each request brings its own mix."""
    lean_context: float = 0.1
    """`context_scale` there. Less would earn a little more, and leave logs that say less."""
    lean_doubt: float = 0.04
    """The most that is added there to own effects' variance, until rounds outnumber weights."""
    usual_rounds: int = 1000
    """The least number of rounds that are taken to be left when no horizon is known."""
    rounds_to_doubt: float = 16.0
    """After this many rounds for each action, columns no longer rule any action out."""

    # Auto and UpperBound, when each action is tried once. Widths are standard deviations.
    first_width: float = 6.5
    """At the start of a known budget. It falls to 0 in the last batch."""
    width: float = 2.0
    """With no budget."""
    range_width: float = 2.7
    """On ranges, where a curve is sure of itself too soon. It is halved in a known last batch."""
    range_fan: float = 0.7
    """On ranges, a batch's widths run from this share below the width to as much above."""
    range_error: float = 0.3
    """The share of a result's error that is allowed for there, so that places are not twins."""
    edge_cost: float = 0.6
    """Doubt counts as 1 ÷ (1 + this × the mean square of a row's standard values on ranges)."""


TUNING = Tuning()


@dataclass(frozen=True)
class ExperimentTuning:
    """Those of the terms for sparse columns, described levels, plates and related tasks."""

    sparse: float = 0.15
    """As `Tuning.main_effects`. A line in fingerprints explains little more than it leaves."""
    described: float = 0.3
    """The share of a level's effect that its description explains, until results say more."""
    few_molecules: float = 24.0
    """Among so many, likeness counts half. Each can be tried, and a look-alike hides the best."""
    plate: float = 0.03
    """The median variance of a plate's shift. Most laboratories see a small one."""
    borrowed: float = 0.8
    """The mean slope on a related task's scores. Its results are given because it is alike."""
    borrowing: float = 0.15
    """The median variance of that slope: it may well be 0."""


EXPERIMENT_TUNING = ExperimentTuning()


@dataclass(frozen=True)
class GoalTuning:
    """The tuned numbers of a batch that is planned for goals.

    `docs/mathematics/rules.md#goals-and-limits` has the formulas.
    """

    draws: int = 128
    """Of every outcome, for a batch's finalists. With few, a batch is picked by their luck."""
    directions: int = 8
    """For each draw, with several goals. No two draws share one, so few are enough."""
    spread: float = 0.8
    """Times an honest one, which is widened to cover the worst forecasts, not the usual ones."""
    kept: float = 0.125
    """With one goal, this share of a batch's size is how many of the best results count."""
    kept_near_target: float = 0.4
    """The same for a target. Too few draws land nearer than the very nearest result to go by."""
    edge_power: float = 2.0
    """A gain grows faster than the doubt behind it, so `edge_cost` applies to this power."""
    margin: float = 0.1
    """The worst point lies this share of a goal's range below its worst, so that the ends count."""
    spent: float = 0.1
    """A batch starts afresh when what is left to gain is this share of what a row gains alone."""


GOAL_TUNING = GoalTuning()
