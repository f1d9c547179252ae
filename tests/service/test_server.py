import signal
from contextlib import suppress

import manyarms as ma
from benchmarks import durability, traffic


def test_a_killed_server_has_kept_all_that_it_answered_and_stops_on_ctrl_c(tmp_path):
    path, answered = tmp_path / "shop", []
    durability.create(path)
    with traffic.serving(path) as (server, port), suppress(ConnectionError):
        for reply in traffic.replies(port, 16):
            answered.append(reply)
            if len(answered) == 300:
                server.kill()
    actions = {it["id"]: it["action"] for reply in answered for it in reply.get("decisions", ())}
    observed = [reply["decision"] for reply in answered if "effect" in reply]
    acknowledged = [[id, action, None] for id, action in actions.items()]
    acknowledged += [[id, actions[id], id % 2] for id in observed]
    assert len(acknowledged) >= 300 and durability.faults(path, acknowledged) == 0

    before = ma.Campaign.open(path).status()["decisions"]
    with traffic.serving(path) as (server, port):
        assert next(traffic.replies(port, 1))["decisions"][0]["id"] == before + 1
        server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
    assert [file.name for file in tmp_path.iterdir()] == ["shop"]
