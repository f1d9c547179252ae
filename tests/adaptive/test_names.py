"""The quick way through a round on a list of names, against the long way."""

import pickle

import numpy as np
import pytest

import manyarms as ma
from manyarms.bandit.events import events

NAMES = [*"abcde"]
KINDS = {
    "a number": lambda turn, x: {"x": x},
    "a category": lambda turn, x: {"sign": str(x > 0)},
    "an array": lambda turn, x: np.array([x, turn % 3]),
    "a list": lambda turn, x: {"xs": [x, 1], "day": str(turn % 7)},
    "users": lambda turn, x: {"x": x, "user": str(turn if turn % 9 else 0), "tab": str(turn)},
    "gaps": lambda turn, x: {"x": x if turn % 5 else None, "day": "mon" if turn % 7 else None},
    "a late key": lambda turn, x: {"x": x} | ({"a": turn % 2, "b": "c"} if turn > 300 else {}),
    "numbers for text": lambda turn, x: {"x": np.float32(x), "size": ["s", 1, True][turn % 3]},
}


def play(bandit, kind, turns):
    chosen = []
    for turn in turns:
        x = float(np.sin(turn * 1.7))
        context = KINDS[kind](turn, x)
        chosen.append(bandit.choose(context=context))
        bandit.observe(chosen[-1], int(chosen[-1] == NAMES[int(2.4 * (x + 1))]), context=context)
    return chosen


def pair(monkeypatch, **options):
    """A bandit, and a twin that never takes the quick way."""
    quick, slow = (ma.Bandit(ma.Catalogue(NAMES), seed=0, **options) for _ in range(2))
    posterior = slow.engine.learner.posterior
    monkeypatch.setattr(posterior, "_open_names", lambda: None)
    return quick, slow


@pytest.mark.parametrize("kind", KINDS)
def test_both_ways_choose_learn_and_log_alike(kind, monkeypatch):
    quick, slow = pair(monkeypatch)
    turns = range(1200 if kind == "users" else 560)
    assert play(quick, kind, turns) == play(slow, kind, turns)
    asked = {"actions": NAMES, "context": KINDS[kind](601, 0.3)}
    assert quick.predict(**asked).equals(slow.predict(**asked))
    assert repr([*events(quick)]) == repr([*events(slow)])


@pytest.mark.parametrize("options", [{"minimize": True}, {"half_life": 300}, {"refresh": 3}])
def test_both_ways_agree_under_options_and_changes(options, monkeypatch):
    played = []
    for bandit in pair(monkeypatch, horizon=500, **options):
        chosen = play(bandit, "a number", range(100))
        bandit.add(["f"])
        chosen += play(bandit, "a number", range(100, 150))
        bandit.remove(["a", "c"])
        played.append(chosen + play(bandit, "a number", range(150, 200)))
    assert played[0] == played[1]
    assert not {"a", "c"} & {*played[0][150:]}


def test_nearly_every_round_is_quick(monkeypatch):
    bandit, long = ma.Bandit(ma.Catalogue(NAMES), seed=0), []
    posterior = bandit.engine.learner.posterior
    for name in ("update", "draw_with"):
        method = getattr(posterior, name)
        monkeypatch.setattr(posterior, name, lambda *it, f=method: long.append(f) or f(*it))
    play(bandit, "a list", range(600))
    assert len(long) < 50


def test_a_copy_or_a_checkpoint_carries_on_with_the_same_choices():
    bandit, restored = (ma.Bandit(ma.Catalogue(NAMES), seed=0) for _ in range(2))
    play(bandit, "a list", range(100))
    copied = pickle.loads(pickle.dumps(bandit))
    restored.restore(bandit.state())
    later = [play(each, "a list", range(100, 300)) for each in (bandit, copied, restored)]
    assert later[0] == later[1] == later[2]


@pytest.mark.parametrize(
    ("action", "context"),
    [("a", {"x": "text"}), ("a", {"x": np.inf}), ("a", {"x": 10**400}), ("z", {"x": 0.0})],
)
def test_bad_input_is_still_refused(action, context):
    bandit = ma.Bandit(ma.Catalogue(NAMES), seed=0)
    play(bandit, "a number", range(40))
    with pytest.raises((ValueError, LookupError)):
        bandit.observe(action, 1.0, context=context)
    assert bandit.log.results == 40
