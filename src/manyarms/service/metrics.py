"""What a server has done since it started, for Prometheus."""

from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Summary

from manyarms.campaign.serving.served import Served

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_NEW = ("recorded", "late", "added")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def metric(kind: Any, name: str, meaning: str, *labels: str, **more: Any) -> Any:
            labels = ("campaign", *labels)
            return kind(f"manyarms_{name}", meaning, labels, registry=self.registry, **more)

        self.seconds = metric(
            Histogram, "request_seconds", "From a POST's headers to its reply.", "route", "status",
            buckets=_SECONDS,
        )  # fmt: skip
        self.decisions = metric(Counter, "decisions", "Decisions given out, retries included.")
        self._results = metric(Counter, "results", "Results reported.", "effect")
        self._rewards = metric(Summary, "reward", "New rewards, as reported.", "outcome")
        self._lag = metric(
            Gauge, "learner_lag_seconds", "Every result that was due so long ago is being served."
        )
        self._elected = metric(Gauge, "learner_elected", "1 if this server runs the learner.")

    def watch(self, name: str, served: Served) -> None:
        self._lag.labels(name).set_function(lambda: served.lag)
        self._elected.labels(name).set_function(lambda: served.elected)
        self.decisions.labels(name)

    def count_results(
        self, name: str, outcomes: Sequence[str], rewards: Sequence[Any], effects: Sequence[str]
    ) -> None:
        for reward, effect in zip(rewards, effects, strict=True):
            self._results.labels(name, effect).inc()
            values = reward if isinstance(reward, Mapping) else {outcomes[0]: reward}
            for outcome in outcomes if effect in _NEW else ():
                if isinstance(value := values.get(outcome), float | int):
                    self._rewards.labels(name, outcome).observe(value)
