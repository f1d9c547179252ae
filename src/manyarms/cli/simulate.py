"""`manyarms simulate`."""

from dataclasses import asdict

from manyarms.cli.simulating import Generated, Output, command_line, playing, read_policies, show

_RUNS, _BASELINE_RUNS = 50, 10
_PROBLEM, _OUTPUT = Generated(), Output()


def simulate(
    *,
    actions: str = "1000",
    problem: Generated = _PROBLEM,
    rounds: int = 5000,
    runs: int | None = None,
    refresh: int = 1,
    batch: int = 1,
    delay: int = 0,
    baselines: str = "all",
    baseline_runs: int | None = None,
    within: float | None = None,
    seed: int = 0,
    output: Output = _OUTPUT,
) -> None:
    """Measure and certify the regret of Thompson sampling on a generated problem.

    Each run draws its θ from the prior. Baselines play the same runs.

    Args:
        actions: How many actions, spread over the unit sphere; or ball, for the whole unit ball.
        rounds: Actions tried in each run.
        runs: How many runs. By default, 50.
        refresh: The posterior sees rewards this many at a time; 2 is two-step TS.
        batch: Actions chosen at once.
        delay: Rounds by which each reward is late.
        baselines: all, none, or some of two-step, linucb, greedy, epsilon-greedy, independent and
            uniform, as A,B.
        baseline_runs: How many runs the baselines other than two-step TS play. By default, --runs
            if given, or else 10.
        within: Add runs until the certificate is within this ratio of the estimate, such as 1.25.
        seed: Another number gives other runs.
    """
    from manyarms import simulation
    from manyarms.checks import whole_number
    from manyarms.simulation.result import checked_ratio

    output.check()
    if within is not None:
        checked_ratio(within)
    total = whole_number("--runs", _RUNS if runs is None else runs)
    if baseline_runs is None:
        baseline_runs = _BASELINE_RUNS if runs is None else total
    baseline_runs = min(total, whole_number("--baseline-runs", baseline_runs))
    settings = {"rounds": rounds, "refresh": refresh, "batch": batch, "delay": delay, "seed": seed}
    model, space, executor = problem.make_model(), problem.make_space(actions), output.scheduler
    with playing("Playing every policy") as progress:
        result = simulation.simulate(
            space, model, runs=baseline_runs, baselines=read_policies(baselines),
            rule=None, executor=executor, progress=progress, **settings,
        )  # fmt: skip
    with playing("Playing Thompson sampling") as progress:
        if total > result.runs:
            result.extend(total - result.runs, executor=executor, progress=progress)
        if within is not None:
            result.certificate(within=within, executor=executor, progress=progress)
    if "two-step TS" in result.baselines:
        # It is so close to TS that only the very same runs can tell them apart.
        with playing("Playing two-step TS") as progress:
            result.compare("two-step", executor=executor, progress=progress)
    counts = {"runs": result.runs, "baselines": baselines, "baseline_runs": baseline_runs}
    command = command_line(
        ["simulate"], {"actions": actions, **asdict(problem), **counts, **settings}
    )
    show(result, command, output.json)
    output.write(result, command)
