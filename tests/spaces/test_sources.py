"""Feature sources: nothing that chooses or learns needs all their rows at once."""

import numpy as np
import pytest

import manyarms as ma
from manyarms.errors import InputError
from manyarms.protocols import FeatureSource, Rows, Schema, Space
from manyarms.scores.lookups import Lookups
from manyarms.scores.values import Values
from manyarms.scores.weights import Weights
from manyarms.spaces import searches

ROWS, MOST_AT_ONCE, SHARD = 60_000, 20_000, 7001


class Shards(FeatureSource):
    """Refuses to give more than a third of its rows at once."""

    def __init__(self, rows):
        self._rows = rows

    def __len__(self):
        return len(self._rows)

    def take(self, positions):
        assert len(positions) <= MOST_AT_ONCE, "too many rows at once"
        return self._rows[positions]

    def blocks(self):
        for start in range(0, len(self), SHARD):
            yield self._rows[start : start + SHARD]

    def whole(self):
        raise AssertionError("too many rows at once")


class Library(Space):
    """The rows of a catalogue, read only through `Shards`."""

    def __init__(self, like):
        self.source = Shards(like.sample())
        columns = like.number_names, like.category_names, like.levels
        self._schema = Schema(like.size, *columns, self.source.whole, True, storage=self.source)

    @property
    def schema(self):
        return self._schema

    def encode(self, actions):
        return self.source.take(np.array(actions, np.int64))

    def decode(self, found):
        return found.tolist()

    def top(self, scores, k=1, among=None, barred=None):
        mask = barred.others(len(self.source)) if barred else None
        return searches.top(scores, searches.NumberedRows(self.source, mask), k)

    def argmax(self, weights):
        return int(self.top(Weights(np.array([weights]))).index[0, 0])


def problem(categories):
    rng = np.random.default_rng(0)
    numbers, codes = rng.uniform(-1, 1, (ROWS, 3)), rng.integers(5, size=(ROWS, categories))
    columns = {f"x{at}": column for at, column in enumerate(numbers.T)}
    columns |= {f"c{at}": np.array([*"abcde"])[column] for at, column in enumerate(codes.T)}
    means = numbers @ [2, -1, 0] - np.square(numbers[:, 2]) + (codes == 2).sum(axis=1)
    return ma.Catalogue(columns), means + rng.normal(0, 0.05, ROWS)


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("categories", [0, 2])
@pytest.mark.parametrize("model", [ma.Linear(), ma.Adaptive()], ids=["Linear", "Adaptive"])
def test_a_source_in_shards_gets_the_same_choices_as_a_catalogue(
    model, categories, once, monkeypatch
):
    # The model surveys a sample of bounded size, which is scaled down here as the source is.
    monkeypatch.setattr("manyarms.models.adaptive.shared._SURVEYED_WEIGHTS", 1 << 20)
    catalogue, rewards = problem(categories)

    def play(space):
        bandit, chosen = ma.Bandit(space, model, seed=1, once=once), []
        for size in (20, 20, 20, 1, 1, 20):
            chosen += (batch := bandit.choose_many(size))
            bandit.observe_many(batch, rewards[batch])
        assert bandit.progress(0.1).recommendation in range(ROWS)
        return chosen, bandit.best(3).select("action", "search").rows()

    chosen, best = play(Library(catalogue.schema))
    assert (chosen, best) == play(catalogue)
    assert rewards[chosen[-20:]].mean() > np.quantile(rewards, 0.7)


@pytest.mark.parametrize("share", [1.0, 0.3, 1e-4, 0.0])
@pytest.mark.parametrize("kind", ["values", "lookups"])
def test_the_best_of_each_block_are_merged_with_ties_to_the_lowest_row(kind, share):
    rng, rows, k = np.random.default_rng(0), problem(2)[0].schema.sample(), 12
    scores = Values(rng.integers(20_000, size=(3, ROWS)).astype(float))
    if kind == "lookups":
        scores = Lookups.main_effects(rng.normal(size=(3, 13)), 3, (5, 5))
    mask = rng.random(ROWS) < share
    found = searches.top(scores, searches.MaskedRows(Shards(rows), mask), k)
    allowed = np.flatnonzero(mask)
    ranking = allowed[np.argsort(-scores.values(rows)[:, allowed], kind="stable")[:, :k]]
    padded = np.pad(ranking, ((0, 0), (0, k - ranking.shape[1])), constant_values=-1)
    assert found.exact and np.array_equal(found.index, padded)


@pytest.mark.parametrize(
    "source",
    [
        lambda: problem(1)[0].schema.source,
        lambda: Shards(problem(1)[0].schema.sample()),
        lambda: ma.Grid({"a": range(90), "b": [*"xyz"], "c": [-2.5, 7]}).schema.source,
    ],
    ids=["catalogue", "shards", "grid"],
)
def test_every_way_of_reading_a_source_agrees(source):
    source = source()
    rows, sample = Rows.joined([*source.blocks()]), source.sample(100)
    assert np.array_equal(rows.index, np.arange(len(source)))
    assert np.array_equal(source.ranges(), [rows.numbers.min(axis=0), rows.numbers.max(axis=0)])
    assert np.array_equal(source.sliced(slice(2, None, 7)).whole().numbers, rows.numbers[2::7])
    assert len(np.unique(sample.index)) == 100
    assert np.array_equal(sample.index, source.sample(100).index)
    assert np.array_equal(sample.numbers, rows.numbers[sample.index])
    assert np.array_equal(sample.codes, rows.codes[sample.index])


def test_values_of_the_wrong_shape_never_reach_the_kernel():
    class Transposed(Values):
        def values(self, rows):
            return super().values(rows).T

    with pytest.raises(InputError, match=r"Transposed.values must be .* not \(5, 2\)"):
        ma.Catalogue([*"abcde"]).top(Transposed(np.ones((2, 5))))
