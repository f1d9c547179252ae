"""Vectors in an action's columns and in a context's."""

import numpy as np
import polars as pl

import manyarms as ma
from manyarms.features.embeddings import Embeddings


def test_columns_are_paired_by_their_place_in_vectors_of_one_length():
    items = {"price": [1.0, 2.0, 4.0]} | {
        f"e{at}": [0.0, at + 1.0, -1.0 / (at + 1)] for at in range(11)
    }
    bandit = ma.Bandit(ma.Catalogue(pl.DataFrame(items), features=[*items]))
    context = {f"t{at}": 0.5 for at in range(1, 12)} | {"age": 3, "recent": [1, 2, 3, 4]}
    bandit.observe(0, 1.0, context=context)
    schema = bandit.engine.coder.schema(bandit.space.schema)
    action, other = Embeddings.of(schema).pairs
    named = [
        (schema.number_names[a], schema.context_number_names[b])
        for a, b in zip(action, other, strict=True)
    ]
    assert named == [(f"e{at}", f"t{at + 1}") for at in range(11)]


def fit_to_a_dot_product(name):
    """The correlation of predictions with the truth, after fewer results than there are weights."""
    rng = np.random.default_rng(0)
    items, users = rng.normal(size=(300, 40)), rng.normal(size=(1200, 40))
    shown = rng.integers(300, size=1200)
    rewards = rng.normal(np.vecdot(items[shown], users) / 40**0.5, 2)
    bandit = ma.Bandit(ma.Catalogue(items), seed=0)
    contexts = [{name.format(at): value for at, value in enumerate(user)} for user in users]
    bandit.observe_many(shown, rewards, contexts=contexts)
    means = [bandit.predict(range(300), context=context)["mean"] for context in contexts[:5]]
    return np.mean(
        [np.corrcoef(mean, items @ user)[0, 1] for mean, user in zip(means, users, strict=False)]
    )


def test_a_dot_product_is_learnt_sooner_than_unrelated_columns_would_be():
    assert fit_to_a_dot_product("t{}") > 0.75 > 0.55 > fit_to_a_dot_product("t{}x")
