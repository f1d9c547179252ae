"""`manyarms simulate`."""

from dataclasses import asdict
from typing import Any

from manyarms.cli.options import Flag
from manyarms.cli.simulating import (
    Generated,
    Output,
    aligned,
    command_line,
    playing,
    read_policies,
    show,
)

_RUNS, _BASELINE_RUNS = 50, 10
_PROBLEM, _OUTPUT = Generated(), Output()


def simulate(
    *,
    actions: str = "1000",
    problem: Generated = _PROBLEM,
    rule: str | None = None,
    rounds: int = 5000,
    runs: int | None = None,
    refresh: int = 1,
    batch: int = 1,
    delay: int = 0,
    baselines: str = "all",
    baseline_runs: int | None = None,
    within: float | None = None,
    information_ratio: Flag = False,
    seed: int = 0,
    output: Output = _OUTPUT,
) -> None:
    """Measure and certify the regret of a rule on a generated problem.

    Each run draws its θ from the prior. Baselines play the same runs.

    Args:
        actions: How many actions, spread over the unit sphere; or ball, for the whole unit ball.
        rule: How to decide, such as ids, thompson:0.5, ucb:2, satisficing:0.1 or top-two. By
            default, Thompson sampling.
        rounds: Actions tried in each run.
        runs: How many runs. By default, 50.
        refresh: The posterior sees rewards this many at a time; 2 is two-step TS.
        batch: Actions chosen at once.
        delay: Rounds by which each reward is late.
        baselines: all, none, or some of ts, two-step, linucb, greedy, epsilon-greedy, independent,
            uniform and any rules, as A,B.
        baseline_runs: How many runs the baselines play, but for the closest: two-step TS, or with
            --rule, TS. By default, --runs if given, or else 10.
        within: Add runs until the certificate is within this ratio of the estimate, such as 1.25.
        information_ratio: Also print the information ratio along the runs.
        seed: Another number gives other runs.
    """
    from manyarms import simulation
    from manyarms.checks import whole_number
    from manyarms.rules.names import parse_rule
    from manyarms.simulation.result import checked_ratio

    output.check()
    if within is not None:
        checked_ratio(within)
    total = whole_number("--runs", _RUNS if runs is None else runs)
    if baseline_runs is None:
        baseline_runs = _BASELINE_RUNS if runs is None else total
    baseline_runs = min(total, whole_number("--baseline-runs", baseline_runs))
    settings: dict[str, Any] = {"rounds": rounds, "refresh": refresh, "batch": batch}
    settings |= {"delay": delay, "seed": seed}
    model, space = problem.make_model(), problem.make_actions(actions)[1]
    executor, chosen = output.scheduler, None if rule is None else parse_rule(rule)
    with playing("Playing every policy") as progress:
        result = simulation.simulate(
            **space, model=model, runs=baseline_runs, baselines=read_policies(baselines),
            rule=chosen, executor=executor, progress=progress, **settings,
        )  # fmt: skip
    with playing(f"Playing {result.policy}") as progress:
        if total > result.runs:
            result.extend(total - result.runs, executor=executor, progress=progress)
        if within is not None:
            result.certificate(within=within, executor=executor, progress=progress)
    closest = "two-step TS" if result.policy == "Thompson sampling" else "Thompson sampling"
    if closest in result.baselines:
        # It is so close that only the very same runs can tell them apart.
        with playing(f"Playing {closest}") as progress:
            rival = result.baselines[closest].entry.policy
            result.compare(rival, executor=executor, progress=progress)
    counts = {"runs": result.runs, "baselines": baselines, "baseline_runs": baseline_runs}
    given = {"actions": actions, **asdict(problem), "rule": rule, **counts, **settings}
    command = command_line(["simulate"], given | {"information_ratio": information_ratio})
    ratios = result.information_ratios().to_dicts() if information_ratio else []
    show(result, command, output.json, **({"information_ratios": ratios} if ratios else {}))
    if ratios and not output.json:
        print(f"\n{_ratio_table(ratios)}")
    output.write(result, command)


def _ratio_table(rows: list[dict[str, Any]]) -> str:
    from manyarms.wording import figure, with_error

    lines = [
        [f"{row['round']:,}", with_error(row["ratio"], row["error"]), figure(row["bound"], up=True)]
        for row in rows
    ]
    return aligned([["round", "information ratio (estimate)", "B²d/2 (guarantee)"], *lines])
