"""`manyarms backtest`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from manyarms.cli.console import note
from manyarms.cli.options import (
    READING,
    Columns,
    Flag,
    Minimize,
    Reading,
    TablePath,
    parse_bounds,
)
from manyarms.cli.simulating import Output, command_line, playing, read_policies, show

_BATCHES, _FEWEST_ROUNDS = 10, 100
_OUTPUT = Output()


def backtest(
    table: TablePath,
    /,
    *,
    columns: Columns,
    reading: Reading = READING,
    rounds: int | None = None,
    batch: int = 10,
    once: Flag = False,
    noise: float = 0.0,
    minimize: Minimize = False,
    bounds: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    runs: int = 20,
    baselines: str | None = None,
    seed: int = 0,
    output: Output = _OUTPUT,
) -> None:
    """Replay the search on a table whose every reward is known.

    It plays the policy of `suggest`, which sees only the rewards of the rows that it tests.

    Args:
        rounds: Tests in each run. By default, ten batches and at least 100.
        batch: Tests chosen at once.
        once: Never test a row twice, as in `suggest`.
        noise: The standard deviation of Gaussian noise added to each test.
        bounds: Refuse a reward far outside LOW,HIGH. As in `suggest`, they change no choice.
        runs: How many runs.
        baselines: all, none, or some of two-step, linucb, greedy, epsilon-greedy, independent and
            uniform, as A,B. By default, uniform; with --report, greedy too.
        seed: Another number gives other runs.
    """
    from manyarms import simulation
    from manyarms.screening.results import check_bounds
    from manyarms.screening.screen import read_known
    from manyarms.spaces.catalogue import Catalogue
    from manyarms.tables import read_rewards

    output.check(table)
    limits, source = parse_bounds(bounds), reading.candidates(table, columns)
    check_bounds(source, columns.reward, read_rewards(source, columns.reward).values, limits)
    features, rewards = read_known(source, **columns.keywords())
    note(*features.notes)
    if rounds is None:
        rounds = max(_BATCHES * batch, _FEWEST_ROUNDS)
        rounds = min(rounds, max(1, len(rewards) // 2)) if once else rounds
    baselines = baselines or ("greedy,uniform" if output.report else "uniform")
    settings = {"rounds": rounds, "batch": batch, "once": once, "noise": noise}
    settings |= {"minimize": minimize, "runs": runs, "seed": seed}
    with playing("Playing") as progress:
        result = simulation.backtest(
            Catalogue(features), rewards, baselines=read_policies(baselines),
            executor=output.scheduler, progress=progress, **settings,  # type: ignore[arg-type]
        )  # fmt: skip
    options = {**asdict(columns), **asdict(reading), **settings, "baselines": baselines}
    command = command_line(["backtest", table], options)
    show(result, command, output.json)
    output.write(result, command, columns.reward)
