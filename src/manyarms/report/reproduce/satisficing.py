"""What a coarser target saves in a short run, and costs in a long one."""

import polars as pl

from manyarms.models.linear import Linear
from manyarms.report.reproduce.exhibit import Effort, Exhibit, frame, panels, regret_row
from manyarms.rules import Rule, Satisficing, Thompson
from manyarms.simulation import simulate
from manyarms.spaces.catalogue import Catalogue

_NOISE = 0.1
_TOLERANCES = (0.03, 0.1, 0.2, 0.4, 0.7, 1.0, 1.5, 2.2)


def satisficing(effort: Effort) -> Exhibit:
    size, horizons, runs = effort.pick((100, (40, 1000), 40), (10, (5, 30), 3))
    space, rows = Catalogue([f"arm {arm}" for arm in range(size)]), []
    rules: dict[float | None, Rule] = {None: Thompson()}
    rules |= {tolerance: Satisficing(tolerance) for tolerance in _TOLERANCES}
    for tolerance, rule in rules.items():
        for rounds in horizons:
            result = simulate(
                space, Linear(1.0, _NOISE), rule=rule, rounds=rounds, runs=runs, seed=effort.seed
            )
            series = "Satisficing" if tolerance else "TS"
            rows.append(regret_row(result, series, rounds=rounds, tolerance=tolerance))
    data, findings = frame(rows), []
    figure, axes = panels(
        f"Regret against the tolerance of Satisficing, {runs} runs\n"
        f"{size} independent arms with N(0, 1) means, Gaussian noise of deviation {_NOISE}",
        columns=2,
    )
    for panel, rounds in zip(axes, horizons, strict=True):
        line = data.filter(series="Satisficing", rounds=rounds)
        plain, error = data.filter(series="TS", rounds=rounds)["value", "error"].row(0)
        panel.errorbar(
            line["tolerance"], line["value"], 2 * line["error"], marker="o", markersize=3,
            capsize=2, label="Satisficing (estimate)",
        )  # fmt: skip
        panel.axhline(plain, color="k", label="TS (estimate)")
        panel.axhspan(plain - 2 * error, plain + 2 * error, color="k", alpha=0.1, linewidth=0)
        panel.set(xscale="log", xlabel="tolerance", ylim=0)
        panel.set_ylabel(f"Bayesian regret at T = {rounds:,}")
        best = line.filter(pl.col("value") == pl.col("value").min()).row(0, named=True)
        findings.append(
            f"At T = {rounds:,} the best tolerance is {best['tolerance']:g}, with "
            f"{best['value'] / plain:.2f} of TS's regret."
        )
    axes[0].legend()
    return Exhibit(figure, data, " ".join(findings))
