"""What `simulate`, `backtest` and `sweep` share: options, generated problems and printing."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from manyarms.cli.console import note, print_json, progress_bar
from manyarms.cli.options import Flag, Force
from manyarms.cli.outputs import Report
from manyarms.errors import InputError

if TYPE_CHECKING:
    from manyarms.protocols import Model
    from manyarms.simulation import Result, Sweep
    from manyarms.simulation.jobs import Progress


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Generated:
    """A generated problem's model."""

    model: Literal["linear", "logistic"] = "linear"
    """Gaussian rewards around a·θ, or 0 and 1 with chance sigmoid(slope a·θ)."""
    dim: int = 16
    """The length of θ and of each action."""
    prior_sd: float = 1.0
    """The standard deviation of each entry of θ."""
    noise: float | None = None
    """The linear model's noise. By default, 1."""
    slope: float | None = None
    """The logistic model's slope. By default, 1."""
    fresh_actions: Flag = False
    """Draw new actions for each run."""

    def make_model(self) -> "Model":
        from manyarms.models.generalized import Logistic
        from manyarms.models.linear import Linear

        if (self.slope if self.model == "linear" else self.noise) is not None:
            raise InputError("--noise goes with --model linear, and --slope with --model logistic")
        if self.model == "linear":
            return Linear(self.prior_sd, 1.0 if self.noise is None else self.noise)
        return Logistic(self.prior_sd, 1.0 if self.slope is None else self.slope)

    def make_actions(self, actions: str) -> tuple[int | str, dict[str, Any]]:
        """Their number or "ball", and the arguments of `simulate` that describe them."""
        import numpy as np

        from manyarms import limits
        from manyarms.checks import whole_number
        from manyarms.simulation import OnSphere
        from manyarms.spaces.ball import Ball

        dim = whole_number("--dim", self.dim, limit=limits.PARAMETERS)
        if actions.strip().lower() == "ball":
            if self.fresh_actions:
                raise InputError("--fresh-actions needs a number of actions, not ball")
            return "ball", {"space": Ball(dim)}
        count = read_count("--actions", actions, limits.ROWS, ", or ball")
        limits.check_limit("--actions × --dim", count * dim, limits.CELLS)
        if self.fresh_actions:
            return count, {"space": OnSphere(count, dim)}
        return count, {"space": OnSphere(count, dim)(np.random.default_rng(0))}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """Where the work is done, and where its result goes."""

    scheduler: Annotated[str | None, Parameter(name=["--scheduler", "--cluster"])] = None
    """The address of a Dask scheduler to run on. By default, this machine's threads."""
    report: Path | None = None
    """Write a report to this HTML file."""
    force: Force = False
    json: Flag = False
    """Print one JSON object."""

    def check(self, *inputs: Path) -> None:
        if self.report is not None:
            Report(self.report, self.force, inputs)

    def write(self, subject: "Result | Sweep", command: str, reward: str = "reward") -> None:
        if self.report is not None:
            from manyarms.report import write_report

            with Report(self.report, self.force).writing() as draft:
                write_report(subject, draft, command=command, reward=reward)
            note(f"Wrote the report to {self.report}.")


def read_count(option: str, text: str, limit: int, or_else: str = "") -> int:
    """A whole number, written out or as 1e6."""
    from manyarms.checks import whole_number

    try:
        return whole_number(option, float(text), limit=limit)
    except ValueError as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{option} must be a whole number{or_else}, not {text!r}") from None


def read_policies(text: str) -> Any:
    """Names separated by commas; "all" or "none"."""
    names = [name.strip().lower() for name in text.split(",")]
    return True if names == ["all"] else [] if names == ["none"] else names


@contextmanager
def playing(description: str) -> Iterator["Progress"]:
    """A progress bar that listens to a simulation."""
    with progress_bar(description, 1.0) as advance:
        shown = 0.0

        def listen(done: int, total: int) -> None:
            nonlocal shown
            advance(done / total - shown)
            shown = done / total

        yield listen


def command_line(words: list[object], options: Mapping[str, Any]) -> str:
    """A command with every option that has a value, so that no default can change its meaning."""
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, tuple) else [value]:
            if each is not None and each is not False:
                dashed = str(each).startswith("-")
                words += [flag] if each is True else [f"{flag}={each}"] if dashed else [flag, each]
    return shlex.join(["manyarms", *map(str, words)])


def aligned(rows: list[list[str]]) -> str:
    """Rows of cells, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def bounds_of(result: "Result") -> dict[str, Any]:
    """For JSON: each bound, or null beside the reason why there is none."""
    found: dict[str, Any] = {}
    for kind, bound in result.bounds().items():
        refused = isinstance(bound, str)
        found |= {kind: None, f"no_{kind}": bound} if refused else {kind: asdict(bound)}  # type: ignore[arg-type]
    return found | {"comparisons": {name: asdict(it) for name, it in result.comparisons().items()}}


def show(result: "Result", command: str, json: bool, **more: Any) -> None:
    """Print the answer and a table of policies; or as JSON, with `more` entries."""
    from manyarms.simulation.wording import certified_savings, simple_regret
    from manyarms.wording import with_error

    policies = result.summary().to_dicts()
    if json:
        facts = {"answer": str(result), "command": command, "seed": result.seed}
        sizes = {"rounds": result.rounds, "runs": result.runs, "top": result.top}
        curves = {"policies": policies, "curve": result.curve.to_dict(as_series=False)}
        print_json(facts | sizes | bounds_of(result) | curves | more)
        return
    hits = [f"top {result.top} found"] if result.top else []
    simple = ["simple regret"] if result.problem.recommends else []
    lines = [["policy", *hits, "regret", "extra regret", *simple, "runs"]]
    for row in policies:
        found = [with_error(row["hits"], row["hits_error"])] if hits else []
        extra = with_error(row["excess"], row["excess_error"]) if len(lines) > 1 else ""
        regret = with_error(row["regret"], row["error"])
        last = [simple_regret(row)] if simple else []
        lines.append([row["policy"], *found, regret, extra, *last, f"{row['runs']:,}"])
    savings = certified_savings(result.policy, result.comparisons())
    print(*filter(None, [str(result), aligned(lines), savings]), sep="\n\n", flush=True)
    if not result.top:
        note(*(f"There is {why}" for why in result.bounds().values() if isinstance(why, str)))
