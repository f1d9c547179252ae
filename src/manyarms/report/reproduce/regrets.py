"""Simulated regret beside the papers' bounds: by actions, by dimension and rounds, and by slope."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from manyarms import theory
from manyarms.models.finite import Finite
from manyarms.protocols import Bound, Floats, Ints
from manyarms.report.reproduce.exhibit import (
    Effort,
    Exhibit,
    Row,
    bound_row,
    draw_series,
    frame,
    on_sphere,
    panels,
    regret_row,
)
from manyarms.report.reproduce.polygon import Polygon
from manyarms.report.reproduce.truncated import BallPrior
from manyarms.simulation import Thompson, simulate
from manyarms.simulation.problem import Entry
from manyarms.spaces.ball import Ball
from manyarms.theory import published
from manyarms.theory.formulas import rate_distortion_bound

_POLICIES = {1: "TS", 2: "two-step TS"}
_FIT_COLUMNS = ["exponent_in_dim", "exponent_in_rounds", "error_in_dim", "error_in_rounds"]
_SETTING = "means a·θ/2, θ Gaussian cut to the unit ball, Gaussian noise of deviation 0.4"


def actions(effort: Effort) -> Exhibit:
    dim, (rounds, runs), rows = 2, effort.pick((1000, 60), (100, 4)), []
    flat = [
        replace(published.dv_theorem_2(dim, rounds), name="rate-distortion: DV Theorem 2"),
        Bound(theory.bounded_linear_bound(dim, rounds), "guarantee", "rate-distortion: G1"),
    ]
    sizes = [10**power for power in effort.pick((1, 2, 3, 4, 6, 8, 10, 12), (1, 4, 12))]
    for size in sizes:
        result = simulate(Polygon(size), BallPrior(), rounds=rounds, runs=runs, seed=effort.seed)
        rows += [regret_row(result, actions=size), *(bound_row(it, actions=size) for it in flat)]
    for size in np.unique([*sizes, *np.geomspace(10, sizes[-1], 45).astype(np.int64)]).tolist():
        entropy = rate_distortion_bound(dim / 2, math.log(size), 0, rounds)
        rows.append(bound_row(Bound(entropy, "guarantee", "entropy: √(dT log(K)/2)"), actions=size))
    data = frame(rows)
    figure, (panel,) = panels(
        f"Regret against the number of actions: d = {dim}, T = {rounds:,}, {runs} runs\n"
        f"actions evenly spaced on the circle, {_SETTING}"
    )
    draw_series(panel, data, "actions")
    crossings = [math.exp(2 * bound.value**2 / (dim * rounds)) for bound in flat]
    panel.plot(crossings, [bound.value for bound in flat], "ko", fillstyle="none")
    panel.set(xscale="log", xlabel="actions K", ylabel="Bayesian regret", ylim=0)
    figure.legend(loc="outside lower center", ncols=2)
    regrets = data.filter(status="estimate")["value"]
    finding = (
        f"Regret is {regrets[0]:.1f} with 10 actions and {regrets[-1]:.1f} with {sizes[-1]:.0e}. "
        f"Theorem 2 is below the entropy bound from {crossings[0]:.1e} actions on, and G1 from "
        f"{crossings[1]:.1e}."
    )
    return Exhibit(figure, data, finding)


def _exponents(dims: Sequence[int], marks: Ints, values: Floats) -> Floats:
    """The least-squares a and b of dims × marks `values` ∝ dᵃ Tᵇ, over the last tenfold of T."""
    late = marks >= marks[-1] / 10
    terms = [[math.log(dim), math.log(mark), 1] for dim in dims for mark in marks[late]]
    return np.asarray(np.linalg.lstsq(np.array(terms), np.log(values[:, late]).ravel())[0][:2])


def _ball_regrets(
    series: str, dims: Sequence[int], marks: Ints, curves: Floats
) -> tuple[list[Row], Floats]:
    """Rows from runs × dims × marks `curves`, and the standard errors of their exponents.

    A run's points are correlated, so the errors come from leaving out one whole run at a time.
    """
    runs, means = len(curves), curves.mean(axis=0)
    errors = curves.std(axis=0, ddof=1) / math.sqrt(runs)
    others = [_exponents(dims, marks, (runs * means - own) / (runs - 1)) for own in curves]
    rows = [
        bound_row(Bound(mean, "estimate", series), dim=dim, rounds=mark) | {"error": error}
        for (dim, mark), mean, error in zip(
            product(dims, marks.tolist()), means.flat, errors.flat, strict=True
        )
    ]
    return rows, np.std(others, axis=0) * math.sqrt(runs - 1)


def _ball_bounds(dim: int, rounds: int) -> list[Row]:
    place = {"dim": dim, "rounds": rounds}
    bounds = [
        Bound(theory.bounded_linear_bound(dim, rounds, 2), "guarantee", "G1, two-step"),
        published.dv_theorem_2(dim, rounds),
        published.gros_proposition_3(dim, rounds),
    ]
    floor = {"series": "lower bound d√T, constant arbitrary", "status": "rate"}
    rate = place | floor | {"value": dim * math.sqrt(rounds) / 10}
    return [*(bound_row(bound, **place) for bound in bounds), rate]


def ball(effort: Effort) -> Exhibit:
    dims, rounds, runs = effort.pick(((4, 8, 16, 32), 20_000, 32), ((4, 8), 300, 3))
    recorded = Entry(Thompson(), rounds).marks()
    places = np.unique(recorded.searchsorted(np.geomspace(rounds / 100, rounds, 13).round()))
    marks, rows, errors = recorded[places], [], {}

    def curve(run: int, dim: int, refresh: int) -> Floats:
        seed = effort.seed * runs + run
        result = simulate(Ball(dim), BallPrior(), rounds=rounds, runs=1, refresh=refresh, seed=seed)
        return result.curve["regret"].to_numpy()[places]

    for refresh, series in _POLICIES.items():
        curves = np.array([[curve(run, dim, refresh) for dim in dims] for run in range(runs)])
        estimates, errors[series] = _ball_regrets(series, dims, marks, curves)
        rows += estimates
    rows += [row for place in product(dims, marks.tolist()) for row in _ball_bounds(*place)]
    data, fits, powers = frame(rows), [], {}
    for (name,), line in data.group_by("series", maintain_order=True):
        both = _exponents(dims, marks, line["value"].to_numpy().reshape(len(dims), -1)).tolist()
        spread = errors[name].tolist() if name in errors else [None, None]
        fits.append({"series": name, **dict(zip(_FIT_COLUMNS, both + spread, strict=True))})
        powers[name] = [
            f"{power:.2f}" if error is None else f"{power:.3f} ± {error:.3f}"
            for power, error in zip(both, spread, strict=True)
        ]
    data = data.join(frame(fits), on="series", maintain_order="left")
    laws = {name: f"{name}: $d^{{{a}}}T^{{{b}}}$" for name, (a, b) in powers.items()}
    shown = data.with_columns(pl.col("series").replace(laws))
    figure, (by_rounds, by_dim) = panels(
        f"Thompson sampling on the unit ball, {runs} runs; exponents for T ≥ {rounds // 10:,}"
        f"\n{_SETTING}",
        columns=2,
    )
    middle = dims[len(dims) // 2]
    draw_series(by_rounds, shown.filter(dim=middle), "rounds")
    by_rounds.set(xscale="log", yscale="log", xlabel=f"rounds T, at d = {middle}")
    by_rounds.set_ylabel("Bayesian regret")
    figure.legend(loc="outside lower center", ncols=2)
    draw_series(by_dim, shown.filter(rounds=rounds), "dim")
    by_dim.set(xscale="log", yscale="log", xlabel=f"dimension d, at T = {rounds:,}")
    by_dim.set_xticks(dims, list(map(str, dims)))
    by_dim.set_xticks([], minor=True)
    growth = ["d^({}) T^({}) for {}".format(*powers[name], name) for name in _POLICIES.values()]
    return Exhibit(figure, data, f"Regret grows as {' and '.join(growth)}.")


def slope(effort: Effort) -> Exhibit:
    dim, (size, rounds, runs) = 3, effort.pick((1000, 1000, 100), (50, 100, 4))
    rng, space, rows = np.random.default_rng(effort.seed), Ball(dim), []
    thetas = on_sphere(rng, size, dim) * rng.uniform(0.1, 1, (size, 1))
    margin = float(np.linalg.norm(thetas, axis=1).min())
    for beta in np.geomspace(0.1, 1000, effort.pick(13, 3)).tolist():
        model = Finite.from_parameters(thetas, "logistic", slope=beta)
        result = simulate(space, model, rounds=rounds, runs=runs, seed=effort.seed)
        proved = theory.guarantee(space, model, rounds)
        rows += [
            regret_row(result, slope=beta),
            bound_row(published.dv_theorem_4(dim, rounds, beta, margin), slope=beta),
            bound_row(replace(proved, name="least proved bound"), slope=beta) | {"by": proved.name},
        ]
    data = frame(rows)
    figure, (panel,) = panels(
        f"Logistic regret against the slope: d = {dim}, T = {rounds:,}, {runs} runs\n"
        f"actions in the unit ball, {size:,} parameters of norm {margin:.2f} to 1"
    )
    draw_series(panel, data, "slope")
    for beta, value, name in data.drop_nulls("by").select("slope", "value", "by").iter_rows():
        panel.annotate(name, (beta, value), (0, 4), textcoords="offset points", ha="center", size=8)
    panel.set(xscale="log", yscale="log", xlabel="slope β", ylabel="Bayesian regret")
    figure.legend(loc="outside lower center", ncols=3)
    regrets = data.filter(status="estimate")
    peak = regrets.sort("value").row(-1, named=True)
    finding = (
        f"Regret peaks at {peak['value']:.1f} for β = {peak['slope']:.2g}, "
        f"and is {regrets['value'][-1]:.1f} at β = 1,000."
    )
    return Exhibit(figure, data, finding)
