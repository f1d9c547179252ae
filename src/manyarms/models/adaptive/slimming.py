"""The default model's two large parts as a state holds them: without spare room, hash buckets or
the features that the catalogue has anyway."""

from dataclasses import fields
from typing import Any

import numpy as np

from manyarms.kernels.adaptive.index import KEYS, key_count, new_index
from manyarms.models.adaptive.interactions import Interactions
from manyarms.models.adaptive.pool import Pool, padded
from manyarms.protocols import Ints, Schema

_MOST_ROWS = 1 << 22  # a larger catalogue may be on disk, and slow to read from


def _index_parts(index: Ints) -> list[Any]:
    return [index[KEYS, : key_count(index)], index.shape[1] - 1]


def pool_parts(schema: Schema, pool: Pool) -> list[Any]:
    count, index = len(pool), _index_parts(pool.index)
    numbers, listed = pool.numbers[:count], np.zeros(count, np.bool_)
    if schema.listed and schema.dim and not schema.sparse and (schema.size or 0) <= _MOST_ROWS:
        usual = schema.source.take(index[0].clip(0)).numbers
        listed = (usual == numbers).all(axis=1)
    arrays = numbers[~listed], pool.codes[:count], pool.statistics[:count]
    others = [getattr(pool, field.name) for field in fields(pool)[4:]]
    return [index, listed, len(pool.statistics), *arrays, *others]


def pool_from(schema: Schema, index: list[Any], listed: Any, room: int, *parts: Any) -> Pool:
    unlisted, codes, statistics, *others = parts
    numbers = np.zeros((room, unlisted.shape[1]))
    numbers[np.flatnonzero(~listed)] = unlisted
    if listed.any():
        numbers[np.flatnonzero(listed)] = schema.source.take(index[0][listed].clip(0)).numbers
    return Pool(new_index(*index), numbers, padded(codes, room), padded(statistics, room), *others)


def table_parts(table: Interactions) -> list[Any]:
    parts = {field.name: getattr(table, field.name) for field in fields(table)}
    parts |= {"cells": _index_parts(table.cells), "sparse": table.sparse[: key_count(table.cells)]}
    return [len(table.sparse), *parts.values()]


def table_from(room: int, *values: Any) -> Interactions:
    parts = dict(zip((field.name for field in fields(Interactions)), values, strict=True))
    whole = {"cells": new_index(*parts["cells"]), "sparse": padded(parts["sparse"], room)}
    return Interactions(**parts | whole)
