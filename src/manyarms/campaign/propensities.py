"""The chance with which each action was chosen, which Thompson sampling gives in no closed form.

The choice is one of m exchangeable draws, and its propensity is the share of them that agree.
For an action of true chance p, the mean of 1{played} / share is then 1 − (1 − p)^m.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from manyarms.bandit.inspecting import LastCall
from manyarms.campaign.entries import parsed


def propensities(
    call: LastCall, rows: list[int], texts: Sequence[str | None], draws: int
) -> list[float]:
    """The estimated chance of each row that a call chose in its context, from `draws` or more."""
    size = len(rows)
    first = (call.bandit.decisions - size) * draws
    if call.slate or (call.distinct and len(set(texts)) > 1):
        # Each position has its own distribution, so whole batches are drawn.
        others = call.rehearse(draws - 1, size, first, parsed(texts))
        shares: list[float] = ((1 + (others == np.array(rows)).sum(axis=0)) / draws).tolist()
        return shares
    pools: dict[str | None, list[Any]] = {}
    for text, row in zip(texts, rows, strict=True):
        pools.setdefault(text, []).append(row)
    batch = size if call.distinct else 1
    for text, pool in pools.items():
        if (more := math.ceil((draws - len(pool)) / batch)) > 0:
            others = call.rehearse(more, batch, first, parsed([text]))
            pool += others.ravel().tolist()
            first += others.size
    counts = {text: Counter(pool) for text, pool in pools.items()}
    return [counts[text][row] / len(pools[text]) for text, row in zip(texts, rows, strict=True)]
