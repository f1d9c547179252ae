"""One problem, taken apart by rate and distortion and by the chain."""

from itertools import product

import numpy as np
import polars as pl

from manyarms import theory
from manyarms.models.finite import Finite
from manyarms.report.reproduce.exhibit import Effort, Exhibit, Row, frame, panels
from manyarms.theory.formulas import rate_distortion_bound

# What the right sign earns in each coordinate. Each level of the chain finds one more of them.
_WORTH = np.array([0.22, 0.16, 0.11, 0.01])
_RATIO = len(_WORTH) / 2


def _problem() -> Finite:
    """The corners of a box whose sides halve, with a θ that makes three of the sides matter."""
    signs = np.array([*product((1.0, -1.0), repeat=len(_WORTH))])
    sides = 0.75 * 0.5 ** np.arange(1, len(_WORTH) + 1)
    return Finite.from_parameters(
        signs * _WORTH / sides, rewards=(-0.5, 0.5), actions=signs * sides
    )


def _rate_rows(finite: Finite, rounds: int) -> list[Row]:
    rows = []
    for step in theory.rate_distortion_curve(finite):
        bound = rate_distortion_bound(_RATIO, step.entropy, step.eps, rounds)
        rows += [
            {"series": "R(ε)", "status": "exact", "eps": step.eps, "value": step.entropy},
            {"series": "Theorem 1", "status": "guarantee", "eps": step.eps, "value": bound},
        ]
    for slope in np.geomspace(1, 3000, 16):
        rate, eps = theory.blahut_arimoto(finite, slope)
        rows.append({"series": "Blahut–Arimoto", "status": "exact", "eps": eps, "value": rate})
    return rows


def _estimate(series: str, value: float, **place: int) -> Row:
    assert isinstance(value, theory.Estimate)
    row = {"series": series, "status": "estimate", **place, "value": float(value)}
    return row | {"error": value.standard_error}


def _chain_rows(finite: Finite, rounds: int, runs: int, seed: int) -> list[Row]:
    terms = theory.chained_terms(finite, finite.actions, rounds, runs=runs, seed=seed)
    rows = []
    for link, term in zip(theory.chain_links(finite, finite.actions), terms, strict=True):
        for series, value in (("link regret", link.regret), ("entropy", link.entropy)):
            rows.append({"series": series, "status": "exact", "level": link.level, "value": value})
        rows.append(_estimate("chained term", term, level=link.level))
    return rows


def decomposition(effort: Effort) -> Exhibit:
    rounds, runs = effort.pick((100, 200), (4, 10))
    finite = _problem()
    plain, two_step = (
        theory.bayes_regret(finite, rounds, refresh, runs=10 * runs, seed=effort.seed)
        for refresh in (1, 2)
    )
    rows = _rate_rows(finite, rounds) + _chain_rows(finite, rounds, runs, effort.seed)
    data = frame([*rows, _estimate("TS", plain), _estimate("two-step TS", two_step)])
    data = data.select("series", "status", "eps", "level", "value", "error")
    lines = {name: line for (name,), line in data.group_by("series")}
    figure, (rate, bound, links, terms) = panels(
        "One problem in both papers' terms\n16 actions at the corners of a box, a parameter for "
        f"each, rewards ±½ of mean a·θ, T = {rounds}",
        2,
        2,
    )
    steps, averaged = lines["R(ε)"], lines["Blahut–Arimoto"]
    rate.step(steps["eps"], steps["value"], ".-", where="post", label="R(ε), over ε-partitions")
    rate.plot(averaged["eps"], averaged["value"], ":", label="Blahut–Arimoto (does not bound TS)")
    rate.set(title="Rate and distortion", ylabel="nats")
    total, loss = lines["Theorem 1"]["value"], steps["eps"] * rounds
    bound.plot(steps["eps"], total, ".-", label="Theorem 1, Γ = d/2 (guarantee)")
    bound.plot(steps["eps"], total - loss, ".--", label="learning the cell, √(ΓR(ε)T)")
    bound.plot(steps["eps"], loss, ".--", label="distortion, εT")
    bound.axhline(plain, color="k", label="regret of TS (estimate)")
    bound.set(title="The bound at each ε", ylabel="regret", ylim=(0, 2 * total[0]))
    for panel in (rate, bound):
        panel.set_xscale("symlog", linthresh=1e-3)
        panel.set(xlabel="distortion ε", xlim=(0, 1.1))
    rate.legend(loc="lower left")
    bound.legend()
    regrets, shares = lines["link regret"], lines["chained term"]
    entropies = [f"H = {entropy:.2f}" for entropy in lines["entropy"]["value"]]
    links.bar_label(links.bar(regrets["level"], regrets["value"]), entropies, size=8)
    first = regrets["value"].sum()
    links.set(
        title=f"The first round's regret, {first:.3f}, by link", ylabel="link regret in round 1"
    )
    terms.bar(
        shares["level"], shares["value"], yerr=2 * shares["error"], label="√(2Γ̄TH) (estimate)"
    )
    terms.axhline(two_step, color="k", label="regret of two-step TS (estimate)")
    chained = shares["value"].sum()
    terms.set(
        title=f"The measured chained bound, about {chained:.1f}, by link",
        ylabel="the link's term of the bound",
    )
    terms.legend()
    for panel in (links, terms):
        panel.set(xlabel="level k: cells of radius $2^{-k}$", xticks=regrets["level"])
    least = lines["Theorem 1"].filter(pl.col("value") == total.min()).row(0, named=True)
    finding = (
        f"Theorem 1 guarantees {least['value']:.1f} at ε = {least['eps']:.2g}. The estimates are "
        f"{chained:.1f} for the chained bound and {float(plain):.1f} for the regret."
    )
    return Exhibit(figure, data, finding)
