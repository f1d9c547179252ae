"""Options that the commands on tables share."""

import csv
import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from manyarms.errors import InputError

if TYPE_CHECKING:
    from manyarms.bandit.bounds import Bounds
    from manyarms.rules import Rule
    from manyarms.screening.seeking import Sought
    from manyarms.screening.setup import Setup
    from manyarms.tables import Table

TablePath = Annotated[
    Path, Parameter(help="A CSV, TSV, Excel, Parquet, SMILES or FASTA file, or a library.")
]
Minimize = Annotated[
    bool,
    Parameter(
        negative="--maximize",
        show_default=False,
        help="Whether low or high rewards are the good ones. By default, high.",
    ),
]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Force = Annotated[
    Flag, Parameter(help="Overwrite a file even if it is not manyarms's own untouched output.")
]
BoundsText = Annotated[
    str | None,
    Parameter(
        allow_leading_hyphen=True,
        help="What a reward can be, as LOW,HIGH, such as 0,100. Either may be left empty.",
    ),
]
Names = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]


Texts = Annotated[
    tuple[str, ...], Parameter(negative=(), show_default=False, json_list=False, json_dict=False)
]
OutcomeBounds = Annotated[
    Texts,
    Parameter(
        allow_leading_hyphen=True,
        help="What a reward can be, as LOW,HIGH, such as 0,100. Either may be left empty. With "
        "several outcomes, write NAME=LOW,HIGH.",
    ),
]
RuleText = Annotated[
    str | None,
    Parameter(
        help="How to decide: auto, thompson, greedy, ucb, ids, satisficing:TOLERANCE or top-two. "
        "By default, auto."
    ),
]
Same = Annotated[Names, Parameter(help="Columns that must have one value in a whole batch.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How files are read."""

    sheet: str | None = None
    """The sheet to read from a workbook that has several."""
    encoding: str | None = None
    """The encoding of text files, such as shift_jis. By default, UTF-8 or Windows-1252."""

    def results(self, paths: Sequence[Path], *expect: str) -> list["Table"]:
        """Files of results, which have the columns in `expect`."""
        from manyarms.tables import read_table

        return [read_table(path, expect, **vars(self)) for path in paths]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Columns:
    """What is sought, and what the columns of a table mean."""

    reward: str | None = None
    """The column of results. It is short for --goal "max COLUMN"."""
    minimize: Minimize = False
    goal: Texts = ()
    """Such as "max yield", "min cost", "target pH 7" or "max 2*yield - cost". Give one or more."""
    limit: Texts = ()
    """A condition on what is measured, such as "impurity <= 0.5"."""
    id: str | None = None
    """The column that names each row. By default, the one called id."""
    features: Names = ()
    """The columns that describe a row, as A,B. By default, all that seem to."""
    ignore: Names = ()
    """Columns that are not features, as A,B."""
    kind: Texts = ()
    """COLUMN=KIND, to overrule what is recognised: number, category, molecule or protein."""
    levels: Texts = ()
    """NAME=FILE: SMILES or descriptors of a factor's levels. With no table, they make a grid."""
    task: str | None = None
    """COLUMN=VALUE, such as substrate=new. Results with another value are related data."""
    parent: str | None = None
    """The protein that the variants come from: its sequence, or a FASTA file."""

    def setup(
        self, reading: Reading, variants: "Sites | None" = None, grid: bool = False
    ) -> "Setup":
        """These options, as `open_candidates` takes them."""
        from manyarms.screening.setup import Setup
        from manyarms.screening.tasks import Task
        from manyarms.tables.conditions.naming import quoted

        if self.reward is None and (self.minimize or not self.goal):
            raise InputError(
                '--minimize goes with --reward. In a goal, write "min", as in --goal "min cost"'
                if self.goal
                else 'say what to seek: --reward COLUMN, or a goal such as --goal "max yield"'
            )
        short = [] if self.reward is None else [quoted(self.reward)]
        tasks = pairs("--task", filter(None, [self.task]), "substrate=new")
        levels = pairs("--levels", self.levels, "ligand=ligands.csv")
        return Setup(
            goals=[*(f"{'min' if self.minimize else 'max'} {it}" for it in short), *self.goal],
            limits=self.limit,
            id=self.id,
            features=split_names(self.features),
            ignore=split_names(self.ignore),
            kinds=pairs("--kind", self.kind, "smiles=molecule"),
            levels={name: Path(file).expanduser() for name, file in levels.items()},
            task=next((Task(*pair) for pair in tasks.items()), None),
            grid=grid,
            parent=self.parent,
            **vars(variants or SITES),
            **vars(reading),
        )


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Sites:
    """Variants of --parent, in place of a table."""

    sites: str | None = None
    """The positions to vary, such as 39-41,54. Any amino acid may stand at each."""
    mutations: int | None = None
    """At most how many of those sites may differ from the parent."""


READING, COLUMNS, SITES = Reading(), Columns(), Sites()


def expanded(patterns: Sequence[Path]) -> list[Path]:
    """Each file that these paths or wildcards name, once. Windows shells expand none."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        found = [pattern]
        if not os.path.lexists(pattern) and {*"*?["} & {*str(pattern)}:
            # An open workbook has a lock file beside it, whose name starts with ~$.
            matches = map(Path, sorted(glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
            found = [path for path in matches if path.is_file() and not path.name.startswith("~$")]
            if not found:
                raise InputError(f"no file matches {pattern}")
        for path in found:
            files.setdefault(path.resolve(), path)
    return list(files.values())


def parse_bounds(text: str | None) -> "Bounds | None":
    """The value of --bounds."""
    from manyarms.bandit.bounds import read_bounds

    if text is None:
        return None
    try:
        return read_bounds([float(end) if end.strip() else None for end in text.split(",")])
    except ValueError:
        raise InputError(
            f"--bounds must be a low number and a higher one, such as 0,100, not {text!r}"
        ) from None


def read_rule(text: str | None) -> "Rule | None":
    from manyarms.rules.names import parse_rule

    return None if text is None else parse_rule(text)


def outcome_bounds(texts: Sequence[str], sought: "Sought") -> dict[str, "Bounds"]:
    """The values of --bounds, by outcome."""
    from manyarms.tables.conditions.naming import meant

    found = {}
    for text in texts:
        name, _, ends = text.rpartition("=")
        outcome = meant(name.strip(), sought.outcomes) if name else sought.outcomes[0]
        if outcome is None or outcome in found or (not name and len(sought.outcomes) > 1):
            raise InputError(
                f"--bounds {text}: name one of the outcomes ({', '.join(sought.outcomes)}) in "
                f'each, and each once, as in --bounds "{sought.outcomes[0]}=0,100"'
            )
        found[outcome] = parse_bounds(ends)
    return {name: bounds for name, bounds in found.items() if bounds is not None}


def pairs(option: str, texts: Iterable[str], example: str) -> dict[str, str]:
    """The values of an option that is written NAME=VALUE."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = map(str.strip, text.partition("="))
        if not name or not value:
            raise InputError(f"{option} takes a name and a value, such as {example}, not {text!r}")
        if found.setdefault(name, value) != value:
            raise InputError(f"{option} is given twice for {name}. Keep one of them.")
    return found


def split_names(lists: tuple[str, ...]) -> list[str]:
    """Names separated by commas. One that holds a comma goes in double quotes."""
    rows = csv.reader((" ".join(text.split()) for text in lists), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]
