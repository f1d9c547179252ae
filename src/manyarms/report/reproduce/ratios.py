"""Dong and Van Roy's Figure 1, and the counterexamples."""

import numpy as np
import polars as pl

from manyarms import theory
from manyarms.report.reproduce.exhibit import Effort, Exhibit, frame, on_sphere, panels
from manyarms.theory.refutations import cone_problem

SLOPES = (0.1, 1.0, 10.0, 100.0)
DIMS = range(2, 21)
SIZE = 100
REPEATS = 20


def figure_1(effort: Effort) -> Exhibit:
    rng, rows = np.random.default_rng(effort.seed), []
    for slope in SLOPES:
        for dim in DIMS:
            actions, thetas = on_sphere(rng, 2, REPEATS, SIZE, dim)
            priors = rng.dirichlet(np.ones(SIZE), REPEATS)
            ratios = theory.logistic_ratios(actions, thetas, priors, slope).tolist()
            rows += [{"problem": "random", "slope": slope, "dim": dim, "ratio": r} for r in ratios]
    random = frame(rows)
    cone = theory.information_ratio(cone_problem(slope=SLOPES[-1]))
    figure, axes = panels(
        f"Dong and Van Roy's Figure 1: the information ratios of logistic bandits\n{SIZE} actions "
        f"and {SIZE} parameters on the sphere, a Dirichlet prior, {REPEATS} problems for each d",
        2,
        2,
    )
    for panel, slope in zip(axes, SLOPES, strict=True):
        some = random.filter(pl.col("slope") == slope)
        panel.plot(some["dim"], some["ratio"], ".", alpha=0.4, label="random problems")
        panel.plot(DIMS, np.array(DIMS) / 2, "k--", label="d/2, Conjecture 1 (false in general)")
        panel.set(xlabel="dimension d", ylabel=f"information ratio at β = {slope:g}")
        panel.set(xticks=DIMS[::2], ylim=(0, 10.3))
    axes[-1].plot(3, cone, "*", color="C3", markersize=13, label=f"counterexample X3: {cone:.4f}")
    axes[-1].legend()
    above = random.filter(pl.col("ratio") > pl.col("dim") / 2).height
    marked = frame([{"problem": "X3", "slope": SLOPES[-1], "dim": 3, "ratio": cone}])
    finding = (
        f"{above} of {random.height:,} random ratios are above d/2. X3 is {cone:.4f}, against 1.5."
    )
    return Exhibit(figure, pl.concat([random, marked]), finding)


def counterexamples(effort: Effort) -> Exhibit:
    cases = sorted(theory.counterexamples(), key=lambda case: not case.refutes)
    data = frame(
        {
            "name": case.name,
            "quantity": case.quantity,
            "actual": case.actual,
            "claim": case.claim.name,
            "status": case.claim.kind,
            "claimed": case.claim.value,
            "refutes": case.refutes,
            "caution": case.caution,
        }
        for case in cases
    )
    figure, (panel,) = panels("Refutations and cautions: how far each lies above the bound")
    figure.set_size_inches(11, 6.5)
    for refutes, colour, meaning in (
        (True, "C3", "refutes a published claim"),
        (False, "0.6", "a caution, which refutes nothing in the two papers"),
    ):
        some = [case for case in cases if case.refutes == refutes]
        names = [f"{case.name}: {case.quantity}\n{case.claim.name}" for case in some]
        excesses = [case.actual / case.claim.value - 1 for case in some]
        bars = panel.barh(names, excesses, left=1, color=colour, height=0.6, label=meaning)
        texts = [
            f"{case.actual:,.6g} > {case.claim.value:,.6g}" + f": {case.caution}" * (not refutes)
            for case in some
        ]
        panel.bar_label(bars, texts, padding=4)
    panel.set(xscale="log", xlim=(1, 1e4), xlabel="actual value ÷ bound")
    panel.tick_params(axis="y", labelsize=8)
    panel.invert_yaxis()
    panel.legend(loc="upper right")
    refuting, cautions = (
        ", ".join(data.filter(refutes=it)["name"].unique(maintain_order=True))
        for it in (True, False)
    )
    finding = (
        f"{refuting} refute published claims, X6 only if smoothness is read as centred. "
        f"{cautions} are cautions."
    )
    return Exhibit(figure, data, finding)
