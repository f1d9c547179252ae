"""How a library's rows become features: `Features` with no rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from manyarms.errors import InputError
from manyarms.packing import pack, unpack
from manyarms.tables import Features, Table
from manyarms.tables.kinds import Kinds
from manyarms.tables.table import listing

NO_ROWS = np.arange(0)
_FIELDS = ("number_names", "numbers", "category_names", "levels", "codes", "id_name", "frame")


def header_bytes(header: Features) -> bytes:
    plain = {name: getattr(header, name) for name in _FIELDS}
    return bytes(pack(plain | {"left_out": header.left_out, "kinds": header.kinds.plain()}))


def read_header(data: bytes) -> Features:
    plain = unpack(data)
    kinds = Kinds.of(plain.pop("kinds"))
    return _completed(Features(**plain, ids=None), kinds)


def _completed(header: Features, kinds: Kinds) -> Features:
    """With all that follows from `kinds`. Fingerprints need no RDKit, since there are no rows."""
    sparse = None
    if blocks := kinds.sparse_blocks:
        from scipy.sparse import csr_array

        sparse = csr_array((0, sum(block.width for block in blocks)), dtype=np.float32)
    return replace(
        header,
        ids=None if header.id_name is None else header.frame[header.id_name],
        kinds=kinds,
        sparse=sparse,
        sparse_blocks=blocks,
        descriptions=kinds.descriptions(header.category_names, header.levels),
    )


def _sources(header: Features) -> dict[str, tuple[str, ...]]:
    """The columns of the table behind each numeric column, category and column of molecules."""
    sites = {site: it.columns for it in header.kinds.proteins for site in it.site_names}
    names = *header.number_names, *header.category_names, *header.kinds.libraries
    return {
        name: sites.get(name) or (name if name in header.frame else name.rpartition("[")[0],)
        for name in names
    }


def feature_columns(header: Features) -> list[str]:
    """The columns of the table that features are made from."""
    return [*dict.fromkeys(column for its in _sources(header).values() for column in its)]


def narrowed(
    header: Features, name: str, features: Sequence[str] | None, ignore: Sequence[str]
) -> Features:
    """With only the columns in `features`, if given, and without those in `ignore`."""
    table, kinds, usable = Table(header.frame, name), header.kinds, feature_columns(header)
    ignored = set(table.columns(ignore))
    wanted = set(usable if features is None else table.columns(features)) - ignored
    again = "Index the table again with these options."
    if unread := wanted - {*usable}:
        raise InputError(f"{name} has no features from {listing(sorted(unread))}. {again}")
    kept = {it for it, columns in _sources(header).items() if wanted.issuperset(columns)}
    tables = {it: known for it, known in kinds.tables.items() if it in kept}
    tied = [kinds.libraries, *(protein.columns for protein in kinds.proteins)]
    parted = [it for its in tied if wanted.intersection(its) for it in its if it not in wanted]
    parted += [it for known in tables.values() for it in known.frame.columns if it in ignored]
    if parted:
        raise InputError(f"{name} cannot leave out {listing(parted)} alone. {again}")
    if len(wanted) == len(usable):
        return header
    numbers, categories = (
        [at for at, it in enumerate(names) if it in kept]
        for names in (header.number_names, header.category_names)
    )
    fewer = replace(
        header,
        number_names=tuple(header.number_names[at] for at in numbers),
        numbers=header.numbers[:, numbers],
        category_names=tuple(header.category_names[at] for at in categories),
        levels=tuple(header.levels[at] for at in categories),
        codes=header.codes[:, categories],
    )
    libraries = tuple(it for it in kinds.libraries if it in kept)
    proteins = tuple(it for it in kinds.proteins if wanted.issuperset(it.columns))
    return _completed(fewer, replace(kinds, libraries=libraries, tables=tables, proteins=proteins))
