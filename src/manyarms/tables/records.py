"""Text files that need no header: SMILES with their names, and sequences in FASTA."""

import io
import re
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.tables.layout import SPACES
from manyarms.tables.molecules import SMILES_TITLE, are_smiles, is_smiles, is_surely_smiles
from manyarms.tables.table import UNNAMED, Table, check_size, folded
from manyarms.tables.text import Text

_SMILES_FILE = re.compile(r"\.(smi|smiles|ism|cxsmiles)(\.gz)?$", re.IGNORECASE)
_SMILES_TITLE = re.compile(rf"\w*smiles\w*|{SMILES_TITLE.pattern}", re.IGNORECASE)
_FASTA = re.compile(r"\s*>.*\n\s*[A-Za-z*\- \t]+\n")
_TOP_LINES = 100
_REMARK = "#"


@dataclass(frozen=True)
class Layout:
    """How the lines of a SMILES file are split."""

    titles: tuple[str, ...]
    separator: str
    """A space stands for any run of spaces and tabs. The last column takes the rest of a line."""
    skipped: int
    """The lines above the first molecule."""

    def cells(self, lines: pl.Series) -> pl.DataFrame:
        """A row for each of these lines. That of a remark or an empty line is all null."""
        line = pl.first().str.strip_chars(SPACES.replace(self.separator, ""))
        separator = self.separator
        if separator == " " and not lines.str.contains(r"[^\S ]|  | \|").any():
            line = line.str.strip_chars()  # single spaces, which are several times quicker to split
        elif separator == " ":
            # The extension of a CXSMILES, between bars, belongs to the molecule.
            line = line.str.strip_chars().str.replace_all(r"\s+", " ")
            line = line.str.replace(r"^(\S+(?: \|[^|]*\|)?) ?", "${1}\t")
            for _ in self.titles[2:]:
                line = line.str.replace(r"(\t[^\t ]*) ([^\t]*)$", "${1}\t${2}")
            separator = "\t"
        line = pl.when(~line.str.starts_with(_REMARK)).then(line)
        parts = line.str.splitn(separator, len(self.titles)).struct.rename_fields([*self.titles])
        cells = lines.to_frame().select(parts.struct.unnest()).select(pl.all().str.strip_chars())
        return cells.select(pl.when(pl.all() != "").then(pl.all()))


def layout(text: str, name: str) -> Layout | None:
    """The layout of a SMILES file that starts with this text, or None if it is another table."""
    lines = map(str.strip, text.split("\n", _TOP_LINES))
    top = [(at, line) for at, line in enumerate(islice(lines, _TOP_LINES)) if line]
    remarks = [line for _, line in top if line.startswith(_REMARK)]
    top = [(at, line) for at, line in top if not line.startswith(_REMARK)]
    starts = [re.split(r"[\s,;]", line, maxsplit=1)[0] for _, line in top]
    if not top:
        return None
    is_named = bool(_SMILES_FILE.search(name))
    at, line = top[0]
    has_header = bool(_SMILES_TITLE.fullmatch(starts[0])) or not _may_be_smiles(starts[0])
    is_sure = is_surely_smiles(starts[0]) or (
        is_smiles(starts[0]) and not re.search("[,;\t]", line)
    )
    is_sure |= bool(_SMILES_TITLE.fullmatch(starts[0])) and all(" " in line for _, line in top)
    if not is_named and not (is_sure and are_smiles(starts[has_header:])):
        return None
    body = [line for _, line in top[has_header:]] or [line]
    after = [re.match(r"[^\s,;]*(?: \|[^|]*\|)?([\t,;]?)", line)[1] for line in body]  # type: ignore[index]
    marks = {mark for mark, line in zip(after, body, strict=True) if mark or " " in line}
    separator = marks.pop() or " " if len(marks) == 1 else " "
    split = None if separator == " " else separator
    if has_header:
        titles = [title.strip() for title in line.split(split)]
        is_plain = (
            separator in (" \t" if is_named else " ")
            and len(set(titles)) == len(titles)
            and all(titles)
        )
        return Layout(tuple(titles), separator, at + 1) if is_plain else None
    width = _width(body) if split is None else max(len(line.split(split)) for line in body)
    titles = remarks[-1].lstrip(_REMARK).split(split) if remarks else []
    if len(set(titles)) == len(titles) >= 2 and folded(titles[0]) == "smiles":
        return Layout(tuple(title.strip() for title in titles), separator, at)
    return Layout(("smiles", "id", *(f"{UNNAMED}{n + 1}" for n in range(2, width))), separator, at)


def read_records(file: Text, name: str) -> Table | None:
    """The table in a SMILES or FASTA file. None for any other text."""
    if _FASTA.match(file.top):
        return _read_fasta(file.whole().decode(), name)
    if (found := layout(file.top, name)) is None:
        return None
    text = file.whole().decode()
    check_size(name, text.count("\n"), len(found.titles))
    cells = found.cells(pl.Series([text]).str.split("\n")[0][found.skipped :])
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    lines = found.skipped + 1 + np.flatnonzero(filled.to_numpy())
    cells = cells.filter(filled).select(
        cells.columns[0], *(c.name for c in cells[:, 1:] if c.count())
    )
    return _with_names(Table(cells, name, lines, untyped=True))


def _width(lines: list[str]) -> int:
    """The columns between spaces. `Z1 312.4` is a name and a number, and `amine 1` is one name."""
    rows = [re.sub(r" \|[^|]*\|", "", line).split() for line in lines]
    has_names = len({tuple(row[1:2]) for row in rows}) == len(rows) > 1
    has_numbers = all(re.fullmatch(r"[-+]?[\d.]+", it) for row in rows for it in row[2:])
    return max(2, min(map(len, rows))) if has_names and has_numbers else 2


def _may_be_smiles(word: str) -> bool:
    """Whether a first line starts with a molecule, even a broken one, and not with a title."""
    return is_smiles(word) or bool(re.search(r"[(=\[]|[Cc]\d[Cc]", word))


def _with_names(table: Table) -> Table:
    """Names serve as ids only if each row has one of its own."""
    for name in filter(None, map(table.find, ("id", "name", "title"))):
        names = table.cells[name]
        if names.drop_nulls().n_unique() == len(names):
            return replace(table, index=name)
        if name == "id" and not table.find("name"):
            return replace(table, cells=table.cells.rename({"id": "name"}))
    return table


def _read_fasta(text: str, name: str) -> Table:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    text = re.sub(r"(?m)^[ \t]+", "", text)
    records = [*SimpleFastaParser(io.StringIO(text))]  # type: ignore[no-untyped-call, unused-ignore]
    lines = np.flatnonzero([line.startswith(">") for line in text.split("\n")]) + 1
    for line in (line for line, (_, letters) in zip(lines, records, strict=True) if not letters):
        raise InputError(f"{name}, row {line}: no sequence follows this name. Add it.")
    words = [title.split()[0] if title.strip() else None for title, _ in records]
    names = words if len(set(words)) == len(words) else [title or None for title, _ in records]
    cells = {"id": pl.Series(names, dtype=pl.String), "sequence": [it for _, it in records]}
    return _with_names(Table(pl.DataFrame(cells), name, lines))
