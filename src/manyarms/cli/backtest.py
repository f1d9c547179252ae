"""`manyarms backtest`."""

from dataclasses import asdict

from manyarms.cli.console import note
from manyarms.cli.options import (
    COLUMNS,
    READING,
    Columns,
    Flag,
    Names,
    OutcomeBounds,
    Reading,
    RuleText,
    Same,
    TablePath,
    outcome_bounds,
    read_rule,
    split_names,
)
from manyarms.cli.simulating import Output, command_line, playing, read_policies, show

_BATCHES, _FEWEST_ROUNDS = 10, 100
_OUTPUT = Output()


def backtest(
    table: TablePath,
    /,
    *,
    columns: Columns = COLUMNS,
    known: Names = (),
    reading: Reading = READING,
    rounds: int | None = None,
    batch: int = 10,
    once: Flag = False,
    noise: float = 0.0,
    same: Same = (),
    bounds: OutcomeBounds = (),
    rule: RuleText = None,
    runs: int = 20,
    baselines: str | None = None,
    seed: int = 0,
    output: Output = _OUTPUT,
) -> None:
    """Replay the search on a table whose every reward is known.

    It plays the policy of `suggest`, which sees only the rewards of the rows that it tests.

    Args:
        known: Columns in goals and limits that need no test, such as cost. Others are hidden.
        rounds: Tests in each run. By default, ten batches and at least 100.
        batch: Tests chosen at once.
        once: Never test a row twice, as in `suggest`.
        noise: The standard deviation of Gaussian noise added to each test.
        runs: How many runs.
        baselines: all, none, or some of two-step, linucb, greedy, epsilon-greedy, independent,
            uniform and any rules, as A,B. By default, uniform; with --report, greedy too.
        seed: Another number gives other runs.
    """
    from manyarms import simulation
    from manyarms.screening.replay import open_replay
    from manyarms.screening.results import check_bounds
    from manyarms.tables import read_rewards

    setup, chosen_rule = columns.setup(reading), read_rule(rule)
    output.check(table, *setup.files)
    candidates, outcomes, earlier = open_replay(table, setup, split_names(known))
    source, sought = candidates.table, candidates.sought
    limits = outcome_bounds(bounds, sought)
    for name, ends in limits.items():
        check_bounds(source, name, read_rewards(source, name, limits=True).values, ends)
    note(*candidates.notes)
    if rounds is None:
        rounds = max(_BATCHES * batch, _FEWEST_ROUNDS)
        rounds = min(rounds, max(1, len(outcomes) // 2)) if once else rounds
    baselines = baselines or ("greedy,uniform" if output.report else "uniform")
    settings = {"rounds": rounds, "batch": batch, "once": once, "noise": noise}
    settings |= {"runs": runs, "seed": seed}
    with playing("Playing") as progress:
        result = simulation.backtest(
            candidates.space, outcomes, **sought.arguments(), known=sought.known,
            bounds=limits or None, same=split_names(same) or None, earlier=earlier,
            baselines=read_policies(baselines), executor=output.scheduler, progress=progress,
            rule=chosen_rule, **settings,  # type: ignore[arg-type]
        )  # fmt: skip
    options = {**asdict(columns), "known": known, **asdict(reading), **settings}
    options |= {"same": same, "bounds": bounds, "rule": rule, "baselines": baselines}
    command = command_line(["backtest", table], options)
    show(result, command, output.json)
    output.write(result, command, sought.aims.goals[0].label)
