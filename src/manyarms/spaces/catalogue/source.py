"""Reading a catalogue's input (an array, a table or names) into `Features`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, starmap
from operator import index
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.checks import check_finite, finite_array
from manyarms.errors import InputError
from manyarms.protocols import Floats, SparseBlock, SparseRows
from manyarms.tables import Features, read_features, read_like
from manyarms.tables.recognition import title_of

# An entry of a sparse matrix takes as much memory as this many cells of a full one.
_FULL_CELLS = 2


def is_table(source: Any) -> bool:
    """Whether it has named columns: a path, a frame, a dict, or a list of dicts."""
    if isinstance(source, list | tuple):
        return len(source) > 0 and hasattr(source[0], "keys") and not _is_sparse(source[0])
    named = isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "columns")
    return named and not _is_sparse(source)


def is_matrix(source: Any) -> bool:
    """Whether it is rows of numbers."""
    if isinstance(source, list | tuple):
        first = source[0] if len(source) else None
        return isinstance(first, list | tuple | np.ndarray) or _is_sparse(first)
    return getattr(source, "ndim", 1) > 1


def _is_sparse(source: Any) -> bool:
    return hasattr(source, "tocsr")


def as_list(name: str, actions: Any) -> list[Any]:
    """A sequence as a list of plain Python values."""
    if isinstance(actions, str | bytes) or not isinstance(actions, Iterable):
        raise InputError(f"{name} must be a list, not {actions!r}; for one, write [{actions!r}]")
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(actions, method):
            return list(getattr(actions, method)())
    listed = [*actions]
    if any(issubclass(kind, np.generic) for kind in {*map(type, listed)}):
        return [item.item() if isinstance(item, np.generic) else item for item in listed]
    return listed


def as_series(name: str, values: list[Any]) -> pl.Series:
    """A Polars series. Values of mixed types are kept as objects, not cast."""
    mixed = len(set(map(type, values))) > 1
    return pl.Series(name, values, dtype=pl.Object if mixed else None)


def _matrix(name: str, source: Any, dim: int | None) -> Floats:
    """A private copy in C order. float32 stays so; all else becomes float64."""
    shape: Any = getattr(source, "shape", ())
    if len(shape) == 2:
        limits.check_limit("rows", shape[0], limits.ROWS)
        limits.check_limit(
            "columns", shape[1], limits.COLUMNS, "Actions are rows: is it transposed?"
        )
        limits.check_limit("rows × columns", shape[0] * shape[1], limits.CELLS)
    if isinstance(source, list | tuple) and any(map(_is_sparse, source)):
        source = [row.toarray().ravel() if _is_sparse(row) else row for row in source]
    if hasattr(source, "toarray"):
        source = source.toarray()
    if np.ma.is_masked(source):
        raise InputError(f"{name} has masked entries; fill them or drop their rows")
    single = getattr(source, "dtype", None) in (np.float32, np.float16)
    if not single or len(shape) != 2 or dim not in (None, shape[1]):
        return finite_array(name, source, (None, dim))
    numbers = np.array(source, np.float32, order="C")
    check_finite(name, numbers)
    return numbers


def sparse_records(matrix: SparseRows) -> list[dict[str, list[Any]]]:
    """Each row's `columns` and `values`: plain data, which `read_more` takes."""
    columns, values = matrix.indices.tolist(), matrix.data.tolist()
    spans = starmap(slice, pairwise(matrix.indptr.tolist()))
    return [{"columns": columns[span], "values": values[span]} for span in spans]


def _is_sparse_records(source: Any) -> bool:
    return isinstance(source, list) and all(
        isinstance(it, Mapping) and it.keys() == {"columns", "values"} for it in source
    )


def _of_sparse_records(name: str, records: list[Any], width: int) -> Any:
    from scipy.sparse import csr_array

    try:
        rows = [at for at, it in enumerate(records) for _ in zip(*it.values(), strict=True)]
        columns, values = ([x for it in records for x in it[key]] for key in ("columns", "values"))
        return csr_array((values, (rows, [*map(index, columns)])), (len(records), width))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} needs a value for each of its columns: {error}") from None


def _sparse(name: str, source: Any, width: int | None) -> Features:
    """Rows whose columns are all sparse: a private copy, with repeated entries summed."""
    from scipy.sparse import csr_array, vstack

    if isinstance(source, list | tuple) and all(map(_is_sparse, source)):
        source = vstack([row.reshape(-1, row.shape[-1]) for row in source])
    if not _is_sparse(source):
        source = csr_array(_matrix(name, source, width))
    if source.ndim != 2 or width not in (None, source.shape[1]):
        raise InputError(f"{name} must have shape (any, {width or 'any'}), not {source.shape}")
    if source.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, not {source.dtype}")
    count, width = source.shape
    limits.check_limit("rows", count, limits.ROWS)
    limits.check_limit("sparse columns", width, limits.SPARSE_COLUMNS)
    limits.check_limit("non-zeros", source.nnz, limits.CELLS)
    # The type comes first, since repeated entries of a small one could overflow.
    matrix = csr_array(source.astype(np.float32 if source.dtype == np.float32 else np.float64))
    matrix.sum_duplicates()
    limit, data = np.float64(limits.MAGNITUDE), matrix.data
    if not -limit <= data.min(initial=0) <= data.max(initial=0) <= limit:
        entry = np.argmin(np.abs(data) <= limit)
        row = np.searchsorted(matrix.indptr, entry, "right") - 1
        check_finite(f"{name}[{row}, {matrix.indices[entry]}]", np.array(data[entry]))
    blocks = (SparseBlock("x", width),)
    return replace(_bare(np.empty((count, 0))), sparse=matrix, sparse_blocks=blocks)


def _is_full(source: Any) -> bool:
    """Whether a sparse matrix would take little more memory written out in full."""
    if source.ndim != 2 or source.shape[1] > limits.COLUMNS:
        return False
    rows, width = source.shape
    return bool(rows * width <= min(_FULL_CELLS * (rows + source.nnz), limits.CELLS))


def _bare(numbers: Floats, ids: pl.Series | None = None) -> Features:
    return Features(
        number_names=tuple(f"x{column}" for column in range(numbers.shape[1])),
        numbers=numbers,
        category_names=(),
        levels=(),
        codes=np.empty((len(numbers), 0), np.int32),
        id_name=None if ids is None else ids.name,
        ids=ids,
        frame=pl.DataFrame(),
        notes=(),
    )


def _named(name: str, source: Any) -> Features:
    if isinstance(source, set | frozenset):
        raise InputError(f"{name} is a set, whose order changes from run to run; give a list")
    if isinstance(source, Sequence):
        limits.check_limit("rows", len(source), limits.ROWS)
    names = as_list(name, source)
    seen = set()
    for row, item in enumerate(names):
        if not isinstance(item, str | int | float) or item != item:
            raise InputError(f"{name}[{row}] is {item!r}; a name must be text or a number")
        if item in seen:
            raise InputError(f"{name}[{row}] repeats the name {item!r}; names must differ")
        seen.add(item)
    return _bare(np.empty((len(names), 0)), as_series("action", names))


def read_source(source: Any, **options: Any) -> Features:
    """The features of a new catalogue. The options are those of `read_features`."""
    if isinstance(source, Features):
        return source
    if is_table(source):
        return read_features(source, **options)
    for name in (name for name, option in options.items() if option is not None):
        raise InputError(f"{name} is about a table's columns, but source is not a table")
    if _is_sparse(source) and not _is_full(source):
        return _sparse("source", source, None)
    if is_matrix(source):
        return _bare(_matrix("source", source, None))
    if isinstance(source, np.ndarray) and source.dtype.kind == "f":
        raise InputError(
            f"source must have shape (actions, features), not {source.shape}; "
            "for a single feature, use source.reshape(-1, 1)"
        )
    named = _named("source", source)
    assert named.ids is not None
    title = title_of(named.ids)
    return named if title is None else read_features(pl.DataFrame({title: named.ids}))


def read_more(name: str, source: Any, like: Features) -> Features:
    """Further rows with the columns of `like`."""
    dim, width = len(like.number_names), sum(block.width for block in like.sparse_blocks)
    if width and not like.frame.width and _is_sparse_records(source):
        source = _of_sparse_records(name, source, width)
    if (is_table(source) and not isinstance(source, str)) or (
        isinstance(source, str) and like.frame.width
    ):
        if like.frame.width:
            return read_like(source, like)
        raise InputError(
            f"{name} must be {'rows of numbers' if dim or width else 'names'}, as the catalogue is"
        )
    has_features = dim or width or like.category_names
    if like.ids is not None and (like.frame.columns == [like.id_name] or not has_features):
        more = _named(name, source)
        return (
            read_like(pl.DataFrame({like.ids.name: more.ids}), like) if like.frame.width else more
        )
    if width and like.frame.width:
        needed = dict.fromkeys(block.name for block in like.sparse_blocks)
        raise InputError(f"{name} must be a table or dicts, with {', '.join(needed)}")
    if width:
        return _sparse(name, source if is_matrix(source) else [source], width)
    if like.category_names:
        raise InputError(f"{name} must be a table or dicts, with {', '.join(like.category_names)}")
    bare = _bare(_matrix(name, source if is_matrix(source) else [source], dim))
    return replace(bare, number_names=like.number_names)
