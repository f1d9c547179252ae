"""When a round may take the quick path, whose compiled calls check neither types nor lengths."""

from functools import partial

import numpy as np

from manyarms.protocols import Floats, Posterior, Space
from manyarms.protocols.overrides import is_trusted, outdated_claim
from manyarms.protocols.space import replaced_search
from manyarms.rules.rule import QuickDraw, Rule
from manyarms.scores.weights import Weights


def _checked(
    draw: QuickDraw, dim: int, key: int, number: int, context: Floats | None
) -> Floats | None:
    if (weights := draw(key, number, context)) is None:
        return None
    checked: Floats = Weights(np.asarray(weights)[None]).over(dim)[0]
    return checked


def has_quick_way(space: Space) -> bool:
    return is_trusted(space.pick) and is_trusted(space.locate) and not replaced_search(space)


def quick_draw(rule: Rule, posterior: Posterior, space: Space) -> QuickDraw | None:
    """The rule's function for one draw of weights, or None if a subclass changed how it chooses.

    Its weights are checked before a kernel sees them, unless it is trusted.
    """
    if outdated_claim(rule, Rule, "quick_draw"):
        return None
    draw = rule.quick_draw(posterior, space.schema.size or np.inf)
    return draw if draw is None or is_trusted(draw) else partial(_checked, draw, space.schema.dim)
