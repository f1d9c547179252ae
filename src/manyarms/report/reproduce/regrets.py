"""Simulated regret beside the papers' bounds: by actions, by dimension and rounds, and by slope."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms import theory
from manyarms.models.finite import Finite
from manyarms.protocols import Bound
from manyarms.report.reproduce.exhibit import (
    Effort,
    Exhibit,
    Row,
    bound_row,
    draw_series,
    frame,
    on_sphere,
    panels,
)
from manyarms.report.reproduce.truncated import BallPrior
from manyarms.simulation import Result, simulate
from manyarms.spaces.ball import Ball
from manyarms.spaces.catalogue import Catalogue
from manyarms.theory import published
from manyarms.theory.formulas import rate_distortion_bound

_POLICIES = {1: "TS", 2: "two-step TS"}
_SETTING = "means a·θ/2, θ Gaussian cut to the unit ball, Gaussian noise of deviation 0.4"


def _regret_row(result: Result, place: int = -1, series: str = "TS", **where: Any) -> Row:
    point = result.curve.row(place, named=True)
    estimate = Bound(point["regret"], "estimate", series)
    return bound_row(estimate, **where) | {"error": point["error"]}


def actions(effort: Effort) -> Exhibit:
    dim, (rounds, runs) = 2, effort.pick((500, 30), (100, 4))
    rng, rows = np.random.default_rng(effort.seed), []
    flat = [
        replace(published.dv_theorem_2(dim, rounds), name="rate-distortion: DV Theorem 2"),
        Bound(theory.bounded_linear_bound(dim, rounds), "guarantee", "rate-distortion: G1"),
    ]
    for size in (10**power for power in range(1, effort.pick(7, 4))):
        space = Catalogue(on_sphere(rng, size, dim))
        result = simulate(space, BallPrior(), rounds=rounds, runs=runs, seed=effort.seed)
        entropy = rate_distortion_bound(dim / 2, math.log(size), 0, rounds)
        rows.append(_regret_row(result, actions=size))
        for bound in (Bound(entropy, "guarantee", "entropy: √(dT log(K)/2)"), *flat):
            rows.append(bound_row(bound, actions=size))
    data = frame(rows)
    figure, (panel,) = panels(
        f"Regret against the number of actions: d = {dim}, T = {rounds:,}, {runs} runs\n"
        f"actions on the circle, {_SETTING}"
    )
    draw_series(panel, data, "actions")
    panel.set(xscale="log", xlabel="actions K", ylabel="Bayesian regret", ylim=0)
    figure.legend(loc="outside lower center", ncols=2)
    regrets = data.filter(status="estimate")["value"]
    finding = f"Regret is {regrets[0]:.1f} with 10 actions and {regrets[-1]:.1f} with {size:,}."
    return Exhibit(figure, data, finding)


def _exponents(line: pl.DataFrame) -> tuple[float, float]:
    """The least-squares a and b of value ∝ dᵃ Tᵇ, over the last tenfold of rounds."""
    late = line.filter(pl.col("rounds") >= pl.col("rounds").max() / 10)
    logs = np.log(late.select("dim", "rounds", "value").to_numpy())
    fit = np.linalg.lstsq(np.column_stack([logs[:, :2], np.ones(len(logs))]), logs[:, 2])[0]
    return float(fit[0]), float(fit[1])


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
    dims, rounds, runs = effort.pick(((4, 8, 16, 32), 20_000, 6), ((4, 8), 300, 3))
    rows = []
    for dim in dims:
        for refresh, series in _POLICIES.items():
            result = simulate(
                Ball(dim), BallPrior(), rounds=rounds, runs=runs, refresh=refresh, seed=effort.seed
            )
            marks = result.curve["round"].to_numpy()
            places = np.unique(marks.searchsorted(np.geomspace(rounds / 100, rounds, 13).round()))
            rows += [
                _regret_row(result, int(place), series, dim=dim, rounds=int(marks[place]))
                for place in places
            ]
        rows += [row for place in places for row in _ball_bounds(dim, int(marks[place]))]
    data = frame(rows)
    fits = {name: _exponents(line) for (name,), line in data.group_by("series")}
    data = data.with_columns(
        pl.col("series").replace_strict({k: fit[i] for k, fit in fits.items()}).alias(name)
        for i, name in enumerate(("exponent_in_dim", "exponent_in_rounds"))
    )
    laws = {name: f"{name}: $d^{{{a:.2f}}}T^{{{b:.2f}}}$" for name, (a, b) in fits.items()}
    shown = data.with_columns(pl.col("series").replace(laws))
    figure, (by_rounds, by_dim) = panels(
        f"Thompson sampling on the unit ball, {runs} runs; exponents for T ≥ {rounds // 10:,}"
        f"\n{_SETTING}",
        columns=2,
    )
    middle = dims[len(dims) // 2]
    draw_series(by_rounds, shown.filter(dim=middle), "rounds")
    by_rounds.set(xscale="log", yscale="log", title=f"d = {middle}", xlabel="rounds T")
    by_rounds.set_ylabel("Bayesian regret")
    figure.legend(loc="outside lower center", ncols=2)
    draw_series(by_dim, shown.filter(rounds=rounds), "dim")
    by_dim.set(xscale="log", yscale="log", title=f"T = {rounds:,}", xlabel="dimension d")
    by_dim.set_xticks(dims, list(map(str, dims)))
    by_dim.set_xticks([], minor=True)
    growth = [
        f"d^{fits[name][0]:.2f} T^{fits[name][1]:.2f} for {name}" for name in _POLICIES.values()
    ]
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
            _regret_row(result, slope=beta),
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
