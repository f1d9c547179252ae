"""Other libraries as policies on action features: `choose()` a row, then `observe` its reward."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs


class BayesianBandits:
    """An estimator of `bayesianbandits` without its agent, which only adds work per arm."""

    def __init__(self, rows, estimator):
        self.rows, self.estimator = np.asarray(rows, np.float64), estimator

    def choose(self):
        return self.estimator.sample(self.rows).argmax()

    def observe(self, action, reward):
        self.estimator.partial_fit(self.rows[action : action + 1], np.array([reward]))


class Approximator:
    """The policy of `bayesianbandits`' BayesianGLM, less its input checks, for long comparisons."""

    def __init__(self, rows, approximator, prior_sd, seed=0):
        self.rows, self.approximator, self.rng = rows, approximator, np.random.default_rng(seed)
        self.mean, self.precision = np.zeros(rows.shape[1]), np.eye(rows.shape[1]) / prior_sd**2

    def choose(self):
        upper, _ = dpotrf(self.precision)  # the peer keeps only the upper triangle
        spread, _ = dtrtrs(upper, self.rng.standard_normal(len(upper)))
        return (self.rows @ (self.mean + spread)).argmax()

    def observe(self, action, reward):
        self.mean, self.precision, *_ = self.approximator.update_posterior(
            self.rows[action : action + 1],
            np.array([reward]),
            self.mean,
            self.precision,
            link="logit",
            sample_weight=None,
            prior_decay=1.0,
            sparse=False,
        )


class MabWiser:
    """Its linear policies keep a model per arm, so one arm is scored with each row as context."""

    def __init__(self, rows, alpha=1.0, seed=0):
        from mabwiser.mab import MAB, LearningPolicy

        self.rows = np.asarray(rows, np.float64)
        self.bandit = MAB([0], LearningPolicy.LinUCB(alpha=alpha), seed=seed)
        self.bandit.fit([0], [0.0], np.zeros((1, self.rows.shape[1])))
        # The public call builds a dict per row; its regression scores them all at once.
        self.regression = lambda: self.bandit._imp.arm_to_model[0]

    def choose(self):
        return self.regression().predict(self.rows).argmax()

    def observe(self, action, reward):
        self.bandit.partial_fit(np.zeros(1, int), np.array([reward]), self.rows[action][None])


def wabbit_features(space, row):
    return f"|{space} " + " ".join(f"{column}:{value:.6g}" for column, value in enumerate(row))


class VowpalWabbit:
    """`--cb_explore_adf` on rows that are parsed once."""

    def __init__(self, rows, options, seed=0):
        import vowpalwabbit

        self.workspace = vowpalwabbit.Workspace(
            f"--cb_explore_adf --quiet --random_seed {seed} {options}"
        )
        self.lines = [wabbit_features("a", row) for row in rows]
        self.examples = self.workspace.parse(self.lines)
        self.rng, self.chance = np.random.default_rng(seed), 1.0

    def choose(self, context=None):
        shared = [] if context is None else self._shared(context)
        chances = self.workspace.predict([*shared, *self.examples])
        totals = np.cumsum(chances)
        action = int(totals.searchsorted(self.rng.random() * totals[-1]))
        self.chance = chances[action]
        return action

    def _shared(self, context):
        return self.workspace.parse([f"shared {wabbit_features('c', context)}", "|"])[:1]

    def observe(self, action, reward, context=None):
        shared = [] if context is None else [f"shared {wabbit_features('c', context)}"]
        self.workspace.learn([*shared, f"0:{-reward}:{self.chance} {self.lines[action]}"])
