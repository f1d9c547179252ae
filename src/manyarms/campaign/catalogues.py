"""A catalogue as plain data, and back. One on disk is stored by its path and digest."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.addresses import Place
from manyarms.errors import InputError
from manyarms.library import Library
from manyarms.protocols import SparseBlock
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import as_series
from manyarms.storage import Store
from manyarms.tables import Features
from manyarms.tables.kinds import Kinds

_FIELDS = ("number_names", "numbers", "category_names", "levels", "codes", "id_name", "frame")
KEYS = (*_FIELDS, "sparse", "sparse_blocks", "kinds", "fingerprints")


def to_plain(catalogue: Catalogue, path: Place) -> dict[str, Any]:
    """For a campaign's file at this path."""
    if (library := catalogue.library) is not None:
        places = [str(library.path)]
        if isinstance(path, Path):
            with suppress(ValueError):  # another drive
                places.append(os.path.relpath(library.path, path.resolve().parent))
        choice = library.choice
        return {"kind": "Library", "paths": places, "digest": library.digest, "choice": choice}
    features, ids = catalogue.features, catalogue.features.ids
    held = ids if ids is None else ids.to_list() if ids.dtype == pl.Object else ids.to_frame()
    columns = {key: getattr(features, key) for key in _FIELDS}
    columns |= {
        "frame": features.frame.drop(pl.selectors.object()),
        "kinds": features.kinds.plain(),
    }
    if (sparse := features.sparse) is not None:
        columns["sparse_blocks"] = features.sparse_blocks
        if features.kinds.libraries:
            # Every command would otherwise make them again. They are roots of small counts.
            columns["fingerprints"] = {
                "starts": sparse.indptr,
                "bins": sparse.indices.astype(np.min_scalar_type(sparse.shape[1])),
                "counts": np.rint(sparse.data**2).astype(np.uint8),
            }
        else:
            columns["sparse"] = sparse
    return {"kind": "Catalogue", "columns": columns, "ids": held}


def listed(columns: dict[str, Any], ids: Any) -> Catalogue:
    """A catalogue whose rows are in the file."""
    blocks = tuple(map(SparseBlock._make, columns.pop("sparse_blocks", ())))
    kinds = Kinds.of(columns.pop("kinds")) if "kinds" in columns else Kinds()
    if kept := columns.pop("fingerprints", None):
        from scipy.sparse import csr_array

        starts = kept["starts"]
        parts = np.sqrt(kept["counts"], dtype=np.float32), kept["bins"].astype(starts.dtype), starts
        shape = len(columns["numbers"]), sum(block.width for block in blocks)
        columns["sparse"] = csr_array(parts, shape)
    if ids is not None:
        ids = as_series(columns["id_name"], ids) if isinstance(ids, list) else ids.to_series()
    read = Features(**columns, ids=ids, sparse_blocks=blocks, kinds=kinds)
    return Catalogue(
        replace(read, descriptions=kinds.descriptions(read.category_names, read.levels))
    )


def on_disk(recipe: dict[str, Any], store: Store, own: Any) -> Catalogue:
    """The caller's `own` library, or else the one that is where it was, or moved with the file."""
    library = own.library if isinstance(own, Catalogue) else None
    if library is None:
        beside = [Path(recipe["paths"][0])]
        if isinstance(store.path, Path):
            beside = [store.path.resolve().parent / path for path in recipe["paths"]]
        places = [*map(Path, filter(None, [store.library_path()])), *beside]
        if not (found := [path for path in places if path.exists()]):
            raise InputError(
                f"the library of {store.path} is no longer at {places[0]}. {_remedy(store)}"
            )
        for path in found:
            if (library := Library(path)).digest == recipe["digest"]:
                break
    assert library is not None
    if library.digest != recipe["digest"]:
        raise InputError(
            f"{library.path} has changed since {store.path} began, or is another library: its "
            f"digest is {library.digest:.12}, not {recipe['digest']:.12}. Index the same table "
            f"again, or find the earlier library. {_remedy(store)}"
        )
    return Catalogue(library.using(**recipe["choice"]))


def _remedy(store: Store) -> str:
    return (
        f"Give its new place once, with `manyarms campaign locate {store.path} LIBRARY` or "
        "Campaign.open(path, space=Catalogue(LIBRARY))"
    )


def new_library_path(store: Store, own: Any, space: Any) -> str | None:
    """The path of a library that the caller gave, if the file does not have it yet."""
    if own is None or not isinstance(space, Catalogue) or space.path is None:
        return None
    known = store.library_path() or store.settings()["space"]["paths"][0]
    return None if known == str(space.path) else str(space.path)
