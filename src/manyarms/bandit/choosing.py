"""From draws to choices: batches, distinct batches, and running out of actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from manyarms.errors import ExhaustedError, UnsupportedError
from manyarms.protocols import Contexts, Floats, Found, Ints, Posterior, RowSet, Scores, Stream

Top = Callable[[Scores, int, RowSet | None], Found]
"""A search: (scores, k, barred rows) to the best k."""

# Each draw of a distinct batch needs as many runners-up as there are draws before it.
_DISTINCT_AT_ONCE = 128


def exhausted(wanted: int, left: int) -> ExhaustedError:
    asked = "1 action was" if wanted == 1 else f"{wanted:,} actions were"
    return ExhaustedError(
        f"{asked} asked for, but {left:,} {'is' if left == 1 else 'are'} eligible"
    )


def needs_rows(option: str, space: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{option} needs actions that can be counted, as in a Catalogue or Grid, but a "
        f"{type(space).__name__}'s are points"
    )


def choices(
    posterior: Posterior,
    top: Top,
    stream: Stream,
    n: int,
    contexts: Contexts | None,
    *,
    distinct: bool,
    minimize: bool,
    barred: RowSet | None,
) -> Ints | Floats:
    """The row number or point that each of n ≥ 1 draws prefers.

    If `distinct`, each takes the best that the draws before it have left.
    """
    step = min(posterior.draws_at_once, _DISTINCT_AT_ONCE) if distinct else posterior.draws_at_once
    if distinct and n > step:
        barred = RowSet() if barred is None else barred.copy()
    parts: list[Any] = []
    for start in range(0, n, step):
        count = min(step, n - start)
        own = (
            contexts if contexts is None or len(contexts) == 1 else contexts[start : start + count]
        )
        scores = posterior.draw(Stream(stream.key, stream.first + start), count, own)
        found = top(-scores if minimize else scores, count if distinct else 1, barred)
        if found.points is not None:
            parts.append(found.points[:, 0])
        elif found.index[-1, -1] < 0:
            raise exhausted(n, int((found.index[-1] >= 0).sum()) + start * distinct)
        elif distinct and count > 1:
            taken: dict[int, None] = {}
            for ranking in found.index.tolist():
                taken[next(row for row in ranking if row not in taken)] = None
            parts.append(np.array([*taken]))
        else:
            parts.append(found.index[:, 0])
        if distinct and n > step and barred is not None:
            barred.add(parts[-1])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
