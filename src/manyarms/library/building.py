"""Making a library from tables: cut them into shards, survey them, and make each one's features.

A file of features is named by a digest of what it was made from. So a second run finds the shards
that the first one finished, and cannot mistake those of other input for its own.
"""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.executors import as_executor
from manyarms.features.shards import SparsePack
from manyarms.library import folder, keys
from manyarms.library.cells import Part, read_part, to_arrow
from manyarms.library.cutting import Cut, cut
from manyarms.library.folder import HEADER, MANIFEST, Folder, Seal
from manyarms.library.header import header_bytes, read_header
from manyarms.library.library import REPEATS, Library
from manyarms.library.repeats import repeats, respellings
from manyarms.library.site import building_site, check_target
from manyarms.library.survey import survey
from manyarms.processes import Processes
from manyarms.protocols import Bools
from manyarms.tables import Features, Table, read_like
from manyarms.threads import on_one_core, thread_count
from manyarms.wording import counted

Advance = Callable[[float], object]
Progress = Callable[[str, float], AbstractContextManager[Advance]]

_JOBS_AHEAD = 4096


def _silent(description: str, total: float) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _: None)


def index(
    tables: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    id: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    reward: str | None = None,
    kinds: Mapping[str, str] | None = None,
    levels: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    force: bool = False,
    executor: Any = None,
    progress: Progress = _silent,
    tell: Callable[[str], object] = lambda _: None,
) -> Library:
    """Make the library `out` from files with the same columns, or finish one that was stopped.

    The options on columns are those of `Catalogue`. `reward` names a column of results, which is
    no feature. `force` replaces another library. An `executor`'s workers must see `out` at the
    same path; by default, each core has a process. `progress(description, total)` opens each
    stage, and `tell` is given notes.
    """
    paths = [*map(Path, [tables] if isinstance(tables, str | os.PathLike) else tables)]
    if not paths:
        raise InputError("give at least one table to index")
    features, ignore = ([it] if isinstance(it, str) else it for it in (features, ignore))  # type: ignore[assignment]
    results = [reward] if reward else []
    ignore = [*ignore, *results]
    options = {"id": id, "features": features, "ignore": ignore, "kinds": kinds, "levels": levels}
    target = Path(out).resolve()
    is_taken = check_target(target, paths)
    with ExitStack() as stack:
        pool = stack.enter_context(as_executor(executor))
        site = stack.enter_context(building_site(target))
        if pool is None:
            pool = _local_workers(stack)
        with progress("Reading", sum(path.stat().st_size for path in paths)) as advance:
            read = cut(
                paths, site, [*filter(None, [id]), *(features or ())], sheet, encoding, advance
            )
        header, mark, again = _surveyed(read, site, options, results)
        notes = [*read.notes, *header.notes]
        if header.id_name is not None and again.any():
            _drop(read, site, again)
            count = counted(int(again.sum()), "row")
            notes.append(f"Left out {count} with the id and features of an earlier one.")
        read.files[HEADER] = folder.write(site / HEADER, header_bytes(header))
        names = [_features_name(read.files, part, mark) for part in read.parts]
        for note in notes:
            tell(note)
        if is_taken and not force:
            return _unchanged(target, names, tell)
        receipts = _make_features(read, names, site, mark, pool, progress, tell)
        content = _finished(read, names, receipts, header, mark, again, site)
        origin = {"sources": [Path(part.source).name for part in read.parts], "notes": header.notes}
        folder.write(site / MANIFEST, folder.manifest_bytes(content, origin))
    return Library(target)


def _local_workers(stack: ExitStack) -> Executor:
    pool = Processes() if thread_count() > 1 else ThreadPoolExecutor(1)
    stack.callback(pool.shutdown, cancel_futures=True)
    for _ in range(thread_count()):  # they load their libraries while the input is read
        pool.submit(_warm_up)
    return pool


def _warm_up() -> None:
    folder.seal_of(bytes(9))


def _surveyed(
    read: Cut, site: Path, options: dict[str, Any], results: list[str]
) -> tuple[Features, str | None, Bools]:
    """The header, the decimal mark, and the rows that repeat."""
    cells = read.cells(site)
    header, mark = survey(cells, read.index, options)
    results = Table(header.frame).columns(results)
    if options["id"] or header.id_name is None or header.id_name != read.index:
        return header, mark, repeats(cells, header, mark, results, site)
    # Names in a SMILES file, or a frame's index, are ids only if each row has its own.
    with suppress(InputError):
        if not (again := repeats(cells, header, mark, results, site)).any():
            return header, mark, again
    header, mark = survey(cells, None, options | {"ignore": [*options["ignore"], read.index]})
    note = f"{read.index} is empty or repeats in some rows, so it does not serve as the ids."
    return (
        replace(header, notes=(*header.notes, note)),
        mark,
        repeats(cells, header, mark, results, site),
    )


def _drop(read: Cut, site: Path, rows: Bools) -> None:
    cells = read.cells(site)
    parts = []
    for at, part in enumerate(cells.parts):
        kept = np.flatnonzero(~rows[cells.starts[at] : cells.starts[at + 1]])
        if not len(kept):
            del read.files[part.file]
            continue
        if len(kept) < part.rows:
            data = to_arrow(cells.table(at).take(kept))
            read.files[part.file] = folder.write(site / part.file, data)
        parts.append(part._replace(rows=len(kept)))
    read.parts = parts


def _features_name(files: Mapping[str, Seal], part: Part, mark: str | None) -> str:
    made_from = folder.FORMAT, files[HEADER], files[part.file], part.untyped, part.separator, mark
    return f"{folder.digest_of(made_from)[:32]}.features"


def _unchanged(target: Path, names: list[str], tell: Callable[[str], object]) -> Library:
    library = Library(target)
    if library.feature_files != names:
        raise InputError(
            f"{target} was made from other input or with other options. Give --force to replace "
            "it, or another --out."
        )
    library.verify()
    tell(f"{target} is up to date.")
    return library


def _receipt(site: Path, name: str) -> dict[str, Any] | None:
    """What a worker said of a file of features, if it was finished and is sound."""
    try:
        receipt: dict[str, Any] = json.loads((site / f"{name}.receipt").read_bytes())
        Folder(site, {name: receipt["seal"]}).read(name)
    except (OSError, ValueError):
        return None
    return receipt


def _make_features(
    read: Cut,
    names: list[str],
    site: Path,
    mark: str | None,
    pool: Executor,
    progress: Progress,
    tell: Callable[[str], object],
) -> list[dict[str, Any]]:
    """Each shard's receipt. Shards are awaited in order, so an error names the first bad row."""
    earlier = {path.stem for path in site.glob("*.receipt")}
    if stale := earlier - {*names}:
        count = counted(len(stale), "finished shard")
        tell(f"The input or options have changed, so {count} cannot be used.")
        for name in stale:
            (site / f"{name}.receipt").unlink()
            (site / name).unlink(missing_ok=True)
    if kept := earlier - stale:
        tell(f"Resuming, with {len(kept):,} of {counted(len(names), 'shard')} finished.")
    receipts: list[dict[str, Any]] = []
    jobs: deque[Future[dict[str, Any]]] = deque()
    with progress("Indexing", sum(part.rows for part in read.parts)) as advance:
        try:
            for at, part in enumerate(read.parts):
                while len(jobs) < _JOBS_AHEAD and (ahead := at + len(jobs)) < len(names):
                    next_part = read.parts[ahead]
                    files = {name: read.files[name] for name in (HEADER, next_part.file)}
                    job = Folder(site, files), next_part, names[ahead], mark
                    jobs.append(pool.submit(_make_shard, *job))
                receipts.append(jobs.popleft().result())
                advance(part.rows)
        except (EOFError, BrokenPipeError):
            raise InputError("a worker was killed. Run the same command again to resume.") from None
        finally:
            for pending in jobs:
                pending.cancel()
    return receipts


@lru_cache(maxsize=1)
def _header(data: bytes) -> Features:
    return replace(read_header(data), id_name=None, ids=None)  # the ids are checked already


def _make_shard(site: Folder, part: Part, name: str, mark: str | None) -> dict[str, Any]:
    """On a worker: write a shard's features unless they are there, and return its receipt."""
    if not site.path.is_dir():
        raise InputError(f"a worker cannot see {site.path}. Give an --out that all workers share.")
    if (receipt := _receipt(site.path, name)) is not None:
        return receipt
    header = _header(site.read(HEADER).tobytes())
    table = read_part(site.checked(part.file), part, header.frame.columns)
    with on_one_core():
        rows = read_like(replace(table, usual_mark=mark), header)
    assert rows.levels == header.levels
    arrays = {"numbers": rows.numbers, "codes": rows.codes}
    if rows.sparse is not None:
        pack = SparsePack.of(rows.sparse)._asdict()
        arrays |= {f"sparse {key}": it for key, it in pack.items() if it is not None}
        arrays["molecules"] = keys.molecule_hashes(rows.sparse)
    receipt = {
        "seal": folder.write(site.path / name, folder.to_bytes(arrays)),
        "ranges": [rows.numbers.min(axis=0).tolist(), rows.numbers.max(axis=0).tolist()],
    }
    folder.write(site.path / f"{name}.receipt", json.dumps(receipt).encode())
    return receipt


def _finished(
    read: Cut,
    names: list[str],
    receipts: list[dict[str, Any]],
    header: Features,
    mark: str | None,
    again: Bools,
    site: Path,
) -> dict[str, Any]:
    """Write the keys and the repeats, and return the manifest's content."""
    cells = read.cells(site)
    files = read.files | {name: it["seal"] for name, it in zip(names, receipts, strict=True)}
    if (id_name := header.id_name) is not None:
        ids = (keys.text_hashes(table.cells[id_name]) for table in cells.tables([id_name]))
        files |= keys.write_keys(keys.ID, ids, len(cells), site)
    if header.kinds.libraries:
        made = Folder(site, files)

        def molecules() -> Iterator[Any]:
            return (made.arrays(name, check=False)["molecules"] for name in names)

        files |= keys.write_keys(keys.MOLECULE, molecules(), len(cells), site)
        if id_name is None:
            again[respellings(cells, header, mark, molecules(), again, site)] = True
    if id_name is None and again.any():
        files[REPEATS] = folder.write(site / REPEATS, folder.to_bytes({"bits": np.packbits(again)}))
    ends = np.array([receipt["ranges"] for receipt in receipts])
    return {
        "columns": read.columns,
        "shards": [[*part[:-1], name] for part, name in zip(read.parts, names, strict=True)],
        "ranges": [ends[:, 0].min(axis=0).tolist(), ends[:, 1].max(axis=0).tolist()],
        "files": files,
        "mark": mark,
    }
