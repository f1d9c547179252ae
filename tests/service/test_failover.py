"""A small version of the benchmark, and a check that its verdict can fail."""

from benchmarks import failover
from tests.stores import PASSWORD


def test_kills_a_cut_and_a_restart_lose_and_double_nothing(server, tmp_path):
    counts, _ = failover.trial(server, tmp_path, rounds=1, kills=4, size=20_000)
    for own in counts.values():
        assert own["decisions"] > 10
        assert [own[fault] for fault in ("log", "posterior", "changed", "twice")] == [0] * 4
    logs = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert "cannot hear from the learner of postgresql://lab" in logs
    assert PASSWORD[-4:] not in logs and "Traceback" not in logs


def test_a_lost_or_doubled_result_would_be_seen():
    made, means = [(1, 0, 2.0), (2, 4, 4.0), (3, 1, None)], [2, 0, 0, 0]
    assert failover.faults(made, made, [means]) == {"log": 0, "posterior": 0}
    assert failover.faults(made, made[1:], [means, [2.5, 0, 0, 0]]) == {"log": 1, "posterior": 1}
    assert failover.faults(made, [*made, (4, 0, None)], [means])["log"] == 1
