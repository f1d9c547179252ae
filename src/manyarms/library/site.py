"""The folder in which a library is built, and its move into place. No other file is touched."""

import os
import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from manyarms.errors import InputError
from manyarms.library.folder import HEADER, MANIFEST, read_manifest, unfinished
from manyarms.tables.table import listing

_LOCK = "manyarms.lock"
_OWN = re.compile(
    r"\d+\.(arrow|run)|[0-9a-f]{32}\.features(\.receipt)?|[0-9a-f]{16}\.draft|\w+-\d+\.keys"
    rf"|repeats\.bits|{re.escape(HEADER)}|{re.escape(MANIFEST)}|{re.escape(_LOCK)}(-journal)?"
)
_SYNCS_AT_ONCE = 16


def _check_own(folder: Path) -> None:
    if others := sorted(path.name for path in folder.iterdir() if not _OWN.fullmatch(path.name)):
        raise InputError(
            f"{folder} holds {listing(others, 3)}, which manyarms did not put there. Move that "
            "away, or give another --out."
        )


def check_target(target: Path, inputs: Sequence[Path]) -> bool:
    """Refuse to build where that would harm anything. Return whether a library is there."""
    for path in inputs:
        if not path.exists():
            raise InputError(f"cannot read {path}: No such file or directory")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: the folder {target.parent} does not exist")
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return False
    # A library whose manifest is damaged is still known by its other files.
    if not (target / HEADER).is_file() or not any(target.glob("*.features")):
        try:
            read_manifest(target)
        except InputError:
            raise InputError(f"{target} exists and is not a library. Give another --out.") from None
    return True


@contextmanager
def building_site(target: Path) -> Iterator[Path]:
    """The folder, for this process alone. Once it has a manifest, it becomes `target`.

    Otherwise it stays only if it holds finished shards.
    """
    site = unfinished(target)
    if target.is_dir():
        _check_own(target)
    if site.exists() and (
        not site.is_dir() or (any(site.iterdir()) and not (site / _LOCK).exists())
    ):
        raise InputError(f"{site} is in the way. Move it, or give another --out.")
    try:
        site.mkdir(exist_ok=True)
        # SQLite's lock works on every system, and ends with the process that holds it.
        lock = sqlite3.connect(site / _LOCK, timeout=0, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot write {site}: {error}") from None
    with closing(lock):
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(f"another `manyarms index` is making {target}") from None
        (site / MANIFEST).unlink(missing_ok=True)
        try:
            yield site
        finally:
            lock.close()
            if (site / MANIFEST).exists():
                _move_into_place(site, target)
            elif not any(site.glob("*.receipt")):
                _remove(site)


def _move_into_place(site: Path, target: Path) -> None:
    files = {*read_manifest(site)["content"]["files"], MANIFEST}
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        [*pool.map(_sync, map(site.joinpath, files))]
    if target.exists():
        _check_own(target)
        _remove(target)
    site.rename(target)
    _remove(target, keep=files)


def _remove(folder: Path, keep: Collection[str] = ()) -> None:
    """Delete our files, and last those by which the folder is known as ours; then the folder."""
    for path in sorted(folder.iterdir(), key=lambda path: path.name in (MANIFEST, _LOCK)):
        if _OWN.fullmatch(path.name) and path.name not in keep:
            path.unlink(missing_ok=True)
    if not any(folder.iterdir()):
        folder.rmdir()


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
