"""`manyarms sweep`."""

from dataclasses import asdict
from pathlib import Path

from manyarms.cli.console import note, print_json
from manyarms.cli.simulating import (
    Generated,
    Output,
    aligned,
    bounds_of,
    command_line,
    playing,
    read_count,
)

_PROBLEM, _OUTPUT = Generated(), Output()


def sweep(
    file: Path,
    /,
    *,
    actions: str = "100,1000,10000",
    problem: Generated = _PROBLEM,
    rounds: str = "1000,10000",
    rule: str | None = None,
    policies: str | None = None,
    runs: int = 50,
    batch: int = 1,
    delay: int = 0,
    seed: int = 0,
    output: Output = _OUTPUT,
) -> None:
    """Simulate over sizes, horizons and policies; stop and resume at will.

    Run the command again after an interruption, or with more of anything, and it plays only what
    is missing.

    Args:
        file: Where finished runs are kept.
        actions: Numbers of actions, or ball, as A,B.
        rounds: Horizons, as A,B.
        rule: A rule to play before the policies, such as ids, thompson:0.5 or satisficing:0.1.
        policies: Some of ts, two-step, linucb, greedy, epsilon-greedy, independent, uniform and
            any rules, as A,B. The others are compared with the first. By default, ts and two-step;
            with --rule, ts.
        runs: How many runs of each size, horizon and policy.
        batch: Actions chosen at once.
        delay: Rounds by which each reward is late.
        seed: Another number gives other runs.
    """
    from manyarms import limits, simulation
    from manyarms.rules.names import parse_rule
    from manyarms.simulation.wording import simple_regret
    from manyarms.wording import counted, with_error

    output.check(file)
    horizons = [read_count("--rounds", text, limits.ROUNDS) for text in rounds.split(",")]
    model, sizes = problem.make_model(), map(problem.make_actions, actions.split(","))
    problems = {size: {"model": model, **space} for size, space in sizes}
    chosen = None if rule is None else parse_rule(rule)
    policies = policies or ("ts" if chosen else "ts,two-step")
    settings = {"runs": runs, "batch": batch, "delay": delay, "seed": seed}
    try:
        with playing("Sweeping") as progress:
            done = simulation.sweep(
                problems, rounds=horizons, policies=[name.strip() for name in policies.split(",")],
                rule=chosen, path=file, executor=output.scheduler, progress=progress, **settings,
            )  # fmt: skip
    except KeyboardInterrupt:
        note(f"Finished runs are kept in {file}. Run the command again to resume.")
        raise
    if done.resumed:
        note(f"Read {counted(done.resumed, 'finished run')} from {file}.")
    given = {
        "actions": actions,
        **asdict(problem),
        "rounds": rounds,
        "rule": rule,
        "policies": policies,
    }
    command, table = command_line(["sweep", file], given | settings), done.summary()
    if output.json:
        bounds = [
            {"actions": name, "rounds": horizon, "policy": result.policy, **bounds_of(result)}
            for (name, horizon), result in done.items()
        ]
        results = table.rename({"problem": "actions"}).to_dicts()
        print_json({"answer": str(done), "command": command, "results": results, "bounds": bounds})
    else:
        lines = [
            [
                row["policy"],
                str(row["problem"]),
                str(row["rounds"]),
                with_error(row["regret"], row["error"]),
                simple_regret(row),
            ]
            for row in table.to_dicts()
        ]
        print(
            done,
            aligned([["policy", "actions", "rounds", "regret", "simple regret"], *lines]),
            sep="\n\n",
        )
    output.write(done, command)
