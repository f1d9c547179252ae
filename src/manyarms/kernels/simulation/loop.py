"""The compiled loop that plays many simulated rounds in one call, for any policy."""

import math
from typing import Any, NamedTuple

from manyarms.kernels.compiler import inner, lean_kernel, method
from manyarms.kernels.simd import dot
from manyarms.protocols import Floats, Ints

LINKS = ("identity", "logistic", "exp")
"""The links that a compiled world can have. `Truth.link` is a position here."""


class Truth(NamedTuple):
    """Mean rewards: `means` by row, or if that is empty link(slope × [1, context] weights a)."""

    means: Floats
    weights: Floats
    link: int
    slope: float


class Outcomes(NamedTuple):
    """The values that a reward can take, or none if it is Gaussian.

    `laws` gives each row's running probabilities. It is empty if a mean settles the law.
    """

    values: Floats
    laws: Floats


class Pending(NamedTuple):
    """The latest tests, in a ring whose length is a power of two."""

    rows: Ints
    points: Floats
    contexts: Floats
    rewards: Floats


class Stretch(NamedTuple):
    """Arrays with one entry per round from `first` on. `play` writes the last three."""

    first: int
    visible: Ints
    """How many results the player knows when it chooses."""
    explore: Ints
    """A row to play in place of the policy's choice, or -1."""
    contexts: Floats
    noise: Floats
    rows: Ints
    means: Floats
    optimism: Floats
    """How much more the draw expected of its action than the posterior mean did."""


class Player(NamedTuple):
    """A chooser, a search and a learner, each compiled on its own, with two scratch arrays."""

    chooser: Any
    search: Any
    learner: Any
    weights: Floats
    lift: Floats


@method
def choose(chooser: Any, number: int, context: Floats, weights: Floats, lift: Floats) -> Any:
    """The row of decision `number`; or -1, to search for the best action under `weights`.

    A draw writes to `lift` how far its weights lie from the posterior mean's.
    """


@method
def find(search: Any, row: int, weights: Floats, point: Floats) -> Any:
    """`row`, or if that is -1 the best under `weights`. Its features go to `point`."""


@method
def find_each(search: Any, weights: Floats, rows: Ints) -> Any:
    """Write the best row under each row of `weights`, or -1 for a point. None is struck off."""


@method
def learn(learner: Any, row: int, point: Floats, context: Floats, reward: float) -> Any:
    """Whether the result could be learnt."""


@inner
def copy_features(numbers: Floats, row: int, point: Floats) -> None:
    for column in range(len(point)):
        point[column] = numbers[row, column]


@inner
def through_link(link: int, score: float) -> float:
    if link == 1:
        return 1 / (1 + math.exp(-score))
    return math.exp(score) if link == 2 else score


@inner
def _mean_at(truth: Truth, point: Floats, context: Floats) -> float:
    score = 0.0
    for term in range(len(truth.weights)):
        part = 0.0
        for column in range(len(point)):
            part += truth.weights[term, column] * point[column]
        score += part * context[term - 1] if term else part
    return through_link(truth.link, score * truth.slope)


@lean_kernel
def respond(values: Floats, laws: Floats, row: int, mean: float, noise: float) -> float:
    """A reward under `Outcomes`. `noise` is added if they are Gaussian; else it is a uniform."""
    if len(values) == 0:
        return mean + noise
    outcome = 0
    if len(laws) == 0:
        outcome += noise * (values[1] - values[0]) < mean - values[0]
    else:
        while outcome < len(values) - 1 and laws[row, outcome] <= noise:
            outcome += 1
    return float(values[outcome])


@lean_kernel
def play(
    player: Player,
    truth: Truth,
    outcomes: Outcomes,
    pending: Pending,
    stretch: Stretch,
    start: int,
    end: int,
    known: int,
) -> bool:
    """Play rounds `start` to `end`, with `known` results learnt. False if one could not be."""
    first, wrap = stretch.first, len(pending.rows) - 1
    for step in range(start - first, end - first):
        while known < stretch.visible[step]:
            slot = known & wrap
            point, context = pending.points[slot], pending.contexts[slot]
            if not learn(player.learner, pending.rows[slot], point, context, pending.rewards[slot]):
                return False
            known += 1
        slot = (first + step) & wrap
        point, context = pending.points[slot], pending.contexts[slot]
        for column in range(len(context)):
            context[column] = stretch.contexts[step, column]
        row = stretch.explore[step]
        if row < 0:
            row = choose(player.chooser, first + step, context, player.weights, player.lift)
        row, optimism = find(player.search, row, player.weights, point), 0.0
        for column in range(len(point)):
            optimism += point[column] * player.lift[column]
        mean = truth.means[row] if len(truth.means) else _mean_at(truth, point, context)
        pending.rows[slot] = row
        pending.rewards[slot] = respond(
            outcomes.values, outcomes.laws, row, mean, stretch.noise[step]
        )
        stretch.rows[step], stretch.means[step], stretch.optimism[step] = row, mean, optimism
    return True


@lean_kernel
def choose_rows(
    chooser: Any, scratch: Floats, key: int, first: int, contexts: Floats, rows: Ints
) -> None:
    """Fill `rows` with decisions from `first` on, for a chooser that finds its rows itself."""
    chooser.key[0] = key
    for place in range(len(rows)):
        context = contexts[place % len(contexts)]
        rows[place] = choose(chooser, first + place, context, scratch, scratch)


@lean_kernel
def score_rows(numbers: Floats, weights: Floats, out: Floats) -> None:
    """Every row's score under `weights[0]`, as the search defines it."""
    for row in range(len(numbers)):
        out[row] = dot(numbers, row, weights, 0)
