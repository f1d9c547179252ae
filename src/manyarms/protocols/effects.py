"""What a rule can ask of a posterior whose scores are shared effects plus each action's own."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from manyarms.protocols.data import Codes, Contexts, Floats, Ints, Rows, Stream
from manyarms.protocols.model import Posterior
from manyarms.protocols.score import Scores

OWN_STREAM = 1
"""The substream from which draws take each action's own effect."""
_MOST_LISTED, _MOST_CELLS = 1 << 16, 1 << 22


class Listing(NamedTuple):
    """Eligible actions that are few enough to score in full for each request."""

    rows: Rows
    places: Ints
    """Which of `rows` are eligible."""
    whole: bool = False
    """Whether `rows` are all of a catalogue's, and the same object until one of them changes."""
    own: bool = False
    """Whether they came with the request. A search then finds positions, and not row numbers."""

    @staticmethod
    def can_hold(count: int, dim: int) -> bool:
        return count <= _MOST_LISTED and count * dim <= _MOST_CELLS


class Spread(NamedTuple):
    """How far each part of a draw strays from its mean, in that part's standard deviations."""

    effects: float
    """Those that actions share."""
    between: float
    """A curve, away from all results."""
    tried: float
    """An action's own effect, once its results outweigh the prior."""
    untried: float
    """The same, before."""
    context: float
    fine: float = 0.0
    """Interactions too many to draw, which then stray as part of each action's own effect."""
    lift: float = 0.0
    """Standard deviations added to the own effect of an action that is barely tried."""
    venture: float = 0.0
    """The chance that a draw puts untried actions before all others: below them, if negative."""
    dome: float = 0.0
    """Standard deviations by which the prior favours the middle of each range over its ends."""
    doubt: float = 0.0
    """A variance added to the prior of own effects."""
    patience: float = 0.0
    """A rare level of a context, such as a user, strays fully only after more visits than this."""
    context_lift: float = 0.0
    """Standard deviations added to what the context changes of an action's own effect."""


@dataclass(frozen=True, eq=False)
class Experience:
    """What a posterior had learnt when it was last solved. It is a new object each time."""

    results: float
    """How many, less what has been forgotten."""
    residual: float
    """The prior variance of an action's own effect, on the scale of scores."""
    noise: float
    """The variance of one trial, on that scale."""
    rewards: Floats
    """The expected reward of each tried action, in the order of their first results."""
    reward_noise: float
    """The variance of one trial, in the reward's units. 0 until repeats have shown it."""
    upsets: tuple[float, float]
    """The chance that a promising untried action has the lowest reward yet, and the highest."""
    context_features: int = 0
    """How many weights each action has for the context."""
    forgets: bool = False
    """Whether old results fade."""
    lean: bool = False
    """Whether the context acts mostly through columns, as the actions are too many for weights."""


class Joint(NamedTuple):
    """The doubt about the effects that some rows share."""

    variance: Floats
    covariance: Callable[[Ints], Floats]
    """Of the rows at these places."""


class EffectsPosterior(Posterior):
    """Scores are jointly Gaussian, and rules may draw each part with a spread of their choosing."""

    @property
    @abstractmethod
    def honest(self) -> Spread:
        """The spread of `draw`."""

    @abstractmethod
    def experience(self) -> Experience: ...

    @abstractmethod
    def draw_with(
        self, spread: Spread, stream: Stream, n: int, contexts: Contexts | None
    ) -> Scores: ...

    @abstractmethod
    def variance(self, rows: Rows, contexts: Contexts | None, spread: Spread) -> Floats:
        """Of each row's score in `draw_with`, own effect included, under one context if any."""

    @abstractmethod
    def joint(self, rows: Rows, contexts: Contexts | None) -> Joint:
        """Under one context, if any."""

    @abstractmethod
    def draw_line(self, scale: float, key: int, number: int) -> Floats | None:
        """A quick draw with `scale` for every spread, or None unless it is just linear weights."""

    def distinct_contexts(self, contexts: Contexts) -> tuple[Contexts, Ints] | None:
        """Those that `marginals` tells apart, and which each of these is. None if it has none."""
        return None

    def marginals(self, spread: Spread, listing: Listing, contexts: Contexts) -> Floats:
        """contexts × moods × 2 × eligible actions: the mean and variance of each one's score in
        `draw_with`, less what all share. If `spread` ventures, a second mood is of such draws."""
        raise NotImplementedError

    def draw_names(
        self, spread: Spread, key: int, number: int, numbers: Floats, codes: Codes
    ) -> Floats | None:
        """A quick draw from `marginals` in one context: every action's score, up to a constant.

        None unless the actions are a short list of names. The context's arrays are not checked.
        """
        return None

    def learn_name(self, row: int, reward: float, numbers: Floats, codes: Codes) -> bool:
        """A quick `update` with one trial, likewise. False if it did nothing."""
        return False
