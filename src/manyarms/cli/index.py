"""`manyarms index`: tables to a library on disk."""

from pathlib import Path

from manyarms.cli.options import READING, Flag, Names, Reading, Texts, expanded, pairs, split_names


def index(
    *tables: Path,
    out: Path,
    id: str | None = None,
    features: Names = (),
    ignore: Names = (),
    reward: str | None = None,
    kind: Texts = (),
    levels: Texts = (),
    reading: Reading = READING,
    cluster: str | None = None,
    force: Flag = False,
) -> None:
    """Turn tables of any size into a library that is searched without being loaded.

    Give the library to suggest, backtest or a campaign in place of a table. If indexing is
    stopped, run the same command again to resume.

    Args:
        tables: CSV, TSV, SMILES, Excel or Parquet files with the same columns, or wildcards.
            Text may be gzipped.
        out: The folder to make, such as library.arms.
        id: The column that names each row. By default, the one called id.
        features: The columns that describe a row, as A,B. By default, all that seem to.
        ignore: Columns that are kept but are not features, as A,B.
        reward: A column of results. It is kept, and is no feature.
        kind: COLUMN=KIND, to overrule what is recognised: number, category, molecule or protein.
        levels: NAME=FILE: SMILES or descriptors of a factor's levels.
        cluster: The address of a Dask scheduler, whose workers see --out at the same path.
        force: Replace another library at --out.
    """
    from manyarms import library
    from manyarms.cli.console import note, progress_bar
    from manyarms.tables.table import listing
    from manyarms.wording import counted

    made = library.index(
        expanded(tables),
        out,
        id=id,
        features=split_names(features) or None,
        ignore=split_names(ignore),
        reward=reward,
        kinds=pairs("--kind", kind, "smiles=molecule"),
        levels=pairs("--levels", levels, "ligand=ligands.csv"),
        **vars(reading),
        force=force,
        executor=cluster,
        progress=progress_bar,
        tell=note,
    )
    used = listing(made.feature_columns, 20) or "none"
    ids = f" Ids: {made.features.id_name}." if made.features.id_name else ""
    note(f"{out} has {counted(len(made), 'row')}. Features: {used}.{ids} Digest: {made.digest}")
