"""When a round may take the quick path, whose compiled calls check neither types nor lengths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from manyarms.bandit.contexts import ContextCoder
from manyarms.bandit.log import Log
from manyarms.protocols import EffectsPosterior, Floats, Plan, Posterior, Space, Spread
from manyarms.protocols.overrides import is_trusted, outdated_claim
from manyarms.protocols.space import replaced_search
from manyarms.rules.rule import QuickDraw, Rule
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue import Catalogue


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


@dataclass(slots=True)
class NamedRounds:
    """Rounds on a list of names, in a context. Each call does all that the long way would, or else
    nothing."""

    posterior: EffectsPosterior
    space: Catalogue
    coder: ContextCoder
    spread: Callable[[int], Spread] | None
    minimize: bool
    learns: bool

    @classmethod
    def of(
        cls,
        rule: Rule,
        posterior: Posterior,
        space: Space,
        coder: ContextCoder,
        plan: Plan,
        learns: bool,
    ) -> "NamedRounds | None":
        """`learns` says that the posterior sees each result at once, and forgets none."""
        if type(space) is not Catalogue or not isinstance(posterior, EffectsPosterior):
            return None
        schema = space.schema
        if plan.once or coder.empty or schema.dim or schema.levels or schema.sparse:
            return None
        outdated = outdated_claim(rule, Rule, "quick_spread")
        spread = None if outdated else rule.quick_spread(posterior, plan)
        return cls(posterior, space, coder, spread, plan.minimize, learns)

    def choose(self, log: Log, key: int, number: int, context: Any) -> list[Any]:
        """The action in a list, or an empty one."""
        if self.spread is None or (read := self.coder.one(context, False)) is None:
            return []
        (numbers, codes, texts), offered = read, len(self.space)
        scores = self.posterior.draw_names(self.spread(offered), key, number, numbers, codes)
        if scores is None or len(scores) > offered:
            return []
        found = (scores.argmin if self.minimize else scores.argmax)(0, keepdims=True)
        log.one(found.item(), numbers, None, texts)
        return self.space.decode(found)

    def observe(self, log: Log, action: Any, reward: float, context: Any) -> bool:
        row = self.space.locate(action)[0] if self.learns else -1
        if row < 0 or (read := self.coder.one(context, True)) is None:
            return False
        numbers, codes, texts = read
        if not self.posterior.learn_name(row, reward, numbers, codes):
            return False
        log.one(row, numbers, reward, texts)
        return True
