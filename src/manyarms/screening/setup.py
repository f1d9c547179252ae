"""What the user has said about the candidates and their columns, apart from the files."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from manyarms.errors import InputError
from manyarms.screening.tasks import Task
from manyarms.tables import Table, read_table
from manyarms.tables.conditions.aims import Aims


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The options of `suggest` that decide what the candidates are, and how results are read."""

    goals: Sequence[str]
    limits: Sequence[str] = ()
    id: str | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    levels: Mapping[str, Path] = field(default_factory=dict)
    """For each factor, the file that lists or describes its levels."""
    task: Task | None = None
    grid: bool = False
    """Whether the table is a sheet of levels."""
    parent: str | None = None
    sites: str | None = None
    mutations: int | None = None
    sheet: str | None = None
    encoding: str | None = None
    cluster: str | None = None
    """The address of a Dask scheduler, whose workers search a library."""

    @property
    def files(self) -> list[Path]:
        """Those that the options name."""
        is_file = self.parent is not None and os.path.isfile(self.parent)  # noqa: PTH113
        return [*self.levels.values(), *[Path(self.parent or "")] * is_file]

    @cached_property
    def level_tables(self) -> dict[str, Table]:
        return {name: self.read(path) for name, path in self.levels.items()}

    def asked(self) -> tuple[str, ...]:
        """The names in the goals and limits, as the user typed them."""
        # Some can be parsed only beside the table's own names, and any fault is reported then.
        with suppress(InputError):
            return tuple(Aims.read(self.goals, self.limits).names)
        return ()

    def read(self, path: Path, expect: Sequence[str] = (), *, numbers: bool = False) -> Table:
        """Any of the user's files. The other arguments are those of `read_table`."""
        return read_table(path, expect, numbers=numbers, sheet=self.sheet, encoding=self.encoding)

    def read_candidates(self, path: Path) -> Table:
        """The table of candidates, or the sheet of levels."""
        if self.grid:
            return self.read(path, self.features)
        names = [*self.features, *self.asked(), *self.kinds, *filter(None, [self.id])]
        return self.read(path, names, numbers=True)

    def read_results(self, paths: Sequence[Path]) -> list[Table]:
        return [self.read(path, self.asked()) for path in paths]
