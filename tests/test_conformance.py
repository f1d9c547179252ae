"""What every model must do on every space, with and without contexts, and every rule on those.

Models, spaces and rules are found among the public names, so a new one needs an entry here.
"""

import inspect
import itertools
import pickle
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import manyarms as ma
from manyarms.errors import ExhaustedError, ManyarmsError, UnsupportedError
from manyarms.protocols import Model, Space

THETA = np.array([1.0, -0.8, 0.6])
LEVELS = [-1.0, 0.0, 1.0]
CORNERS = list(itertools.product(LEVELS, repeat=3))
SPACES = {
    "array": lambda: ma.Catalogue(np.array(CORNERS)),
    "table": lambda: ma.Catalogue(
        pl.DataFrame({"name": list("uvwxyz"), "kind": list("ababab"), "dose": sorted(LEVELS * 2)}),
        id="name",
    ),
    "names": lambda: ma.Catalogue(["ash", "beech", "cedar", "damson"]),
    "number grid": lambda: ma.Grid(dict.fromkeys("xyz", LEVELS)),
    "mixed grid": lambda: ma.Grid({"dose": LEVELS, "kind": ["a", "b"], "dry": [True, False]}),
    "variants": lambda: ma.Variants("MKVLA", [3]),
    "ball": lambda: ma.Ball(3, 1.5),
    "box": lambda: ma.Box([-1, -1, -1], 1),
    "polytope": lambda: ma.Polytope(list(itertools.product([-1, 1], repeat=3)), np.full(8, 2.0)),
}
POINTS = {"ball", "box", "polytope"}
CATEGORIES = {"table", "names", "mixed grid", "variants"}


def finite_table(space, contextual):
    means = space_means(space) if space.schema.size else np.zeros(5)
    shifts = np.array([np.roll(means, shift) for shift in range(len(means))])
    return ma.Finite(shifts, noise_sd=0.3)


def finite_parameters(space, contextual):
    thetas = np.array(CORNERS) * np.abs(THETA)
    if contextual:
        thetas = np.stack([thetas * 0, thetas], axis=2)
    return ma.Finite.from_parameters(thetas, noise_sd=0.3)


MODELS = {
    "linear": lambda *_: ma.Linear(1.0, 0.3),
    "logistic": lambda *_: ma.Logistic(1.0, 2.0),
    "generalized": lambda *_: ma.Generalized(np.arcsinh, 1.0, 0.3),
    "finite table": finite_table,
    "finite parameters": finite_parameters,
    "adaptive": lambda *_: ma.Adaptive(),
    "adaptive binary": lambda *_: ma.Adaptive(binary=True),
}

RULES = [ma.rules.Thompson(0.5), ma.rules.UpperBound(), ma.rules.Greedy(), ma.rules.Auto()]
RULES += [ma.rules.InformationDirected(), ma.rules.Satisficing(0.01), ma.rules.TopTwo()]


def refusal(model, space, contextual):
    """Words of the reason for which a pairing is refused, if it is."""
    if model == "finite table" and space in POINTS:
        return "has no rows"
    if model == "finite table" and contextual:
        return "context"
    if model == "finite parameters" and space in CATEGORIES:
        return "numeric"
    return None


def scores_of(rows):
    if not rows.numbers.size and not rows.codes.size:
        return rows.index - 1.5
    effects = (rows.codes % 2 - 0.5).sum(axis=1)
    return rows.numbers @ THETA[: rows.numbers.shape[1]] + effects


def space_means(space):
    return scores_of(space.schema.sample())


@cache
def shared_space(name):
    return SPACES[name]()


@dataclass(frozen=True)
class Case:
    model_name: str
    space_name: str
    contextual: bool

    def __str__(self):
        return f"{self.model_name}-{self.space_name}{'-contexts' * self.contextual}"

    @property
    def space(self):
        return shared_space(self.space_name)

    def bandit(self, seed=1, **options):
        model = MODELS[self.model_name](self.space, self.contextual)
        return ma.Bandit(self.space, model, seed=seed, **options)

    def context(self, sign=1.0):
        """The context is a sign, which the true scores are multiplied by."""
        return np.array([sign]) if self.contextual else None

    def scores(self, actions, sign=1.0):
        return scores_of(self.space.encode(actions)) * (sign if self.contextual else 1)

    def rewards(self, bandit, actions, sign, rng):
        scores = self.scores(actions, sign)
        if bandit.model.binary:
            return 1.0 * (rng.random(len(scores)) < expit(2 * scores))
        return scores + 0.3 * rng.standard_normal(len(scores))

    def warm_start(self, bandit, count):
        """Teach it a log of actions taken at random."""
        rng, sample = np.random.default_rng(2), self.space.schema.sample()
        rows, signs = sample[rng.integers(len(sample), size=count)], np.resize([1.0, -1.0], count)
        actions = self.space.decode(rows.index if self.space.schema.size else rows.numbers)
        contexts = signs[:, None] if self.contextual else None
        bandit.observe_many(actions, self.rewards(bandit, actions, signs, rng), contexts=contexts)

    def play(self, bandit, rounds, batch=1, seed=0):
        rng, played = np.random.default_rng(seed), []
        for sign in np.resize([1.0, -1.0], rounds):
            context = self.context(sign)
            actions = (
                bandit.choose_many(batch, context=context)
                if batch > 1
                else [bandit.choose(context=context)]
            )
            rewards = self.rewards(bandit, actions, sign, rng)
            if batch > 1:
                bandit.observe_many(actions, rewards, contexts=context)
            else:
                bandit.observe(actions[0], rewards[0], context=context)
            played += actions
        rows = self.space.encode(played)
        return rows.index.tolist(), rows.numbers.tolist()


EVERY_CASE = [Case(*parts) for parts in itertools.product(MODELS, SPACES, (False, True))]
REFUSED = [case for case in EVERY_CASE if refusal(*vars(case).values())]
every_case = pytest.mark.parametrize("case", [c for c in EVERY_CASE if c not in REFUSED], ids=str)


def test_every_public_model_and_space_is_covered():
    public = {getattr(ma, name) for name in ma.__all__ if name[0].isupper()}
    kinds = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, Model | Space)}
    covered = {type(make(shared_space("array"), False)) for make in MODELS.values()}
    assert kinds == covered | {type(shared_space(name)) for name in SPACES}


def test_every_public_rule_is_covered():
    public = {getattr(ma.rules, name) for name in ma.rules.__all__}
    kinds = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, ma.rules.Rule)}
    assert kinds == {ma.rules.Rule, *map(type, RULES)}


@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_a_pairing_that_makes_no_sense_is_refused_with_the_reason(case):
    with pytest.raises(UnsupportedError, match=refusal(*vars(case).values())):
        case.bandit().choose(context=case.context())


@every_case
def test_copies_and_bystanders_make_the_same_choices(case):
    bandit, twin, restored = case.bandit(), case.bandit(), case.bandit()
    assert case.play(bandit, 5) == case.play(twin, 5)
    unpickled = pickle.loads(pickle.dumps(bandit))
    restored.restore(bandit.state())

    context = case.context()
    good = twin.best(context=context)["action"].to_list()[0]
    bad_context = np.full(4, np.inf if twin.model.flexible_contexts else 1.0)
    for bad_call in (
        lambda: twin.observe(good, np.nan, context=context),
        lambda: twin.observe("no such action", 1.0, context=context),
        lambda: twin.observe(good, 1.0, context=bad_context),
        lambda: twin.observe_many([good, good], [1.0, np.inf], contexts=context),
        lambda: twin.observe_many([good, good], [1.0], contexts=context),
        lambda: twin.choose(context=bad_context),
        lambda: twin.choose(context=context, among=[]),
        lambda: twin.choose_many(-1, context=context),
    ):
        with pytest.raises(ManyarmsError):
            bad_call()

    wanted = case.play(bandit, 4, seed=1)
    for other in (unpickled, restored, twin):
        assert case.play(other, 4, seed=1) == wanted


@every_case
def test_batches_of_any_size_have_a_draw_for_each_choice(case):
    bandit, context = case.bandit(), case.context()
    for count in (0, 1, 2):
        actions = bandit.choose_many(count, context=context)
        assert len(case.space.encode(actions)) == count
    bandit.observe_many([], [], contexts=context)
    first, other_seed = (
        case.scores(case.bandit(s).choose_many(12, context=context)) for s in (1, 2)
    )
    assert len(set(first)) > 1
    assert first.tolist() != other_seed.tolist()
    among = bandit.choose_many(2, context=context)
    assert set(case.scores(bandit.choose_many(4, context=context, among=among))) <= set(
        case.scores(among)
    )


@every_case
def test_once_visits_every_action_and_then_says_so(case):
    if case.space_name in POINTS:
        with pytest.raises(UnsupportedError, match="counted"):
            case.bandit(once=True)
        return
    bandit, size = case.bandit(once=True), case.space.schema.size
    rows = case.play(bandit, 2)[0] + case.play(bandit, 1, batch=size - 2)[0]
    assert sorted(rows) == list(range(size))
    with pytest.raises(ExhaustedError):
        bandit.choose(context=case.context())


@every_case
def test_it_learns_and_reports(case):
    # Half of the cases seek low rewards: each model and each space does both.
    minimize = (list(MODELS).index(case.model_name) + list(SPACES).index(case.space_name)) % 2
    bandit, better = case.bandit(minimize=minimize), -1 if minimize else 1
    case.warm_start(bandit, 120)
    case.play(bandit, 6, batch=10)
    # True scores are symmetric about 0, which is what choosing at random would get.
    peak = np.abs(space_means(case.space)).max()
    for sign in (1.0, -1.0)[: 1 + case.contextual]:
        choices = bandit.choose_many(20, context=case.context(sign))
        assert better * case.scores(choices, sign).mean() > 0.4 * peak

    best = bandit.best(context=case.context())
    leader = best["action"].to_list()
    assert better * case.scores(leader)[0] > 0.3 * peak
    forecast = bandit.predict(leader, context=case.context())
    assert forecast["mean"][0] == pytest.approx(best["mean"][0])
    assert forecast["low"][0] <= forecast["high"][0]
    assert better * (forecast["mean"][0] - 0.5 * bandit.model.binary) > 0

    progress = bandit.progress(context=case.context())
    assert progress.trials == 180
    if bandit.model.exact:
        assert progress.gap.kind == "certificate"
        assert 0 <= progress.gap.value < np.inf
        assert 0 <= progress.regret.value < np.inf
    else:
        assert progress.gap.kind != "certificate"
        assert not progress.regret.known


@every_case
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_every_rule_seeks_what_is_asked_of_it(case, rule):
    turn = list(MODELS).index(case.model_name) + list(SPACES).index(case.space_name)
    minimize, size = (turn + RULES.index(rule)) % 2, case.space.schema.size
    bandit, better = case.bandit(rule=rule, minimize=minimize), -1 if minimize else 1
    case.play(bandit, 2)
    case.warm_start(bandit, 120)
    signs = np.resize([1.0, -1.0], 6)
    choices = bandit.choose_many(6, context=signs[:, None] if case.contextual else None)
    peak = np.abs(space_means(case.space)).max()
    assert better * case.scores(choices, signs).mean() > 0.3 * peak

    context, sample = case.context(), case.space.schema.sample()[:3]
    among = case.space.decode(sample.index if size else sample.numbers)
    assert {*case.scores(bandit.choose_many(2, context=context, among=among))} <= {
        *case.scores(among)
    }
    if case.space_name == "array" and case.model_name != "finite table":
        offered = np.outer([-0.9, 0.1, 0.9], THETA)
        assert bandit.choose(context=context, candidates=offered) == (0 if minimize else 2)
        ranked = bandit.choose_many(3, distinct=True, context=context, candidates=offered)
        assert sorted(ranked) == [0, 1, 2]
    if size:
        bandit = case.bandit(rule=rule, minimize=minimize, once=True, horizon=size)
        rows = case.play(bandit, 1)[0] + case.play(bandit, 1, batch=size - 1)[0]
        assert sorted(rows) == list(range(size))
        with pytest.raises(ExhaustedError):
            bandit.choose(context=context)
