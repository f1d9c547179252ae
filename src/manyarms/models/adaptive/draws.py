"""Draws of every term together, and the variance that the context adds to them."""

import numpy as np

from manyarms.features.actions import action_features, item_keys, shared_keys
from manyarms.kernels.random import normals, substream
from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.protocols import Contexts, Floats, Ints, Rows, Scores, Spread, Stream
from manyarms.protocols.effects import OWN_STREAM
from manyarms.scores.actions import ActionScores, Shared

_CONTEXT_STREAM = 2


def own_settings(shared: SharedEffects, spread: Spread) -> Floats:
    """As `add_own_effects` takes them."""
    residual = shared.prior.residual + spread.doubt * (shared.columns.size > 0)
    fine = spread.fine**2 * shared.prior.fine_variance
    scales = spread.tried, spread.untried, spread.lift, spread.context, spread.venture
    return np.array([residual, fine, *scales])


def draw(
    known: Knowledge, spread: Spread, stream: Stream, contexts: Contexts | None, context_of: Ints
) -> Scores:
    """A draw for each of `context_of`, which says which of the distinct `contexts` it is in."""
    shared, columns, n = known.shared, known.shared.columns, len(context_of)
    effects = shared.solution.draw(stream, n, spread.effects, spread.between, spread.dome)
    own = shared.pool, own_settings(shared, spread), substream(stream, OWN_STREAM), context_of
    if contexts is None or known.contextual is None:
        return ActionScores(Shared(effects), *own)
    moments = known.contextual.moments_in(contexts, shared.likelihood.unit, spread.patience)
    mean, variance = moments(shared_keys(columns), 0.0)
    deviates = normals(substream(stream, _CONTEXT_STREAM), n, mean.shape[1])
    shift = mean[context_of] + spread.context * np.sqrt(variance)[context_of] * deviates
    items = (lambda rows: moments(item_keys(rows), spread.context_lift)) if columns.size else None
    return ActionScores(Shared(effects, shift), *own, items)


def context_variance(known: Knowledge, rows: Rows, context: Contexts | None) -> Floats | float:
    """Of the effect of one `context` on each row's score."""
    if context is None or known.contextual is None:
        return 0.0
    keys, values = action_features(known.shared.columns, rows)
    distinct, places = np.unique(keys, return_inverse=True)
    moments = known.contextual.moments_in(context, known.shared.likelihood.unit, 0.0)
    variances = moments(distinct, 0.0)[1, 0][places.reshape(keys.shape)]
    return np.asarray(np.vecdot(values**2 * (keys >= 0), variances))
