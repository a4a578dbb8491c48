"""A volatile channel stores nothing, and a restart that takes its events says so."""

import pytest

from support import compact
from support.clients import bodies, gap
from support.server import MIB
from support.subscriptions import Subscription

KEY = {"Idempotency-Key": "k"}


@pytest.fixture(autouse=True)
def _volatile_channel(server):
    assert server.put("/v1/channels/fleeting", template="volatile")["persistent"] is False


def test_its_events_are_delivered_and_replayed_in_order_among_the_others(server):
    stream = server.stream()
    for n in range(20):
        server.publish("fleeting" if n % 3 else "kept", {"n": n})
    live = stream.take(20)
    assert bodies(live) == [{"n": n} for n in range(20)]
    assert server.stored() == live
    assert server.stored(start=live[4]["position"]) == live[5:]


def test_a_restart_takes_just_the_volatile_events_of_a_batch(server, ending):
    records = [compact.record(topic, f'["on {topic}"]') for topic in ("kept", "fleeting", "kept")]
    assert server.websocket().exchange(compact.publish(records))["count"] == 3
    first, _, last = server.stored()
    server.restart(ending)
    assert server.stored() == [first, last]
    on_disk = b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())
    assert (b"on kept" in on_disk, b"on fleeting" in on_disk) == (True, False)


def test_resuming_across_a_restart_is_a_gap_only_where_volatile_events_may_have_gone(
    server, ending
):
    position = server.publish("fleeting", {"n": 1})["position"]
    server.publish("fleeting", {"n": 2})
    server.restart(ending)
    server.publish("fleeting", {"n": 3})
    server.publish("kept", {"n": 4})
    first, *rest = server.stored(start=position)
    assert (gap(first), bodies(rest)) == (("restart", None), [{"n": 3}, {"n": 4}])
    assert bodies(server.stored(start=position, topic="kept")) == [{"n": 4}]
    assert server.stored(start=rest[0]["position"]) == rest[1:]


def test_its_positions_and_ids_are_not_used_again_after_a_restart(server):
    answers = []
    for _ in range(3):
        answers += [server.publish("fleeting", {}) for _ in range(5)]
        server.restart("kill")
    assert len({a["id"] for a in answers}) == len({a["position"] for a in answers}) == 15


def test_its_idempotency_keys_last_until_a_restart(server, ending):
    server.publish("fleeting", {}, headers=KEY)
    assert server.publish("fleeting", {}, headers=KEY)["duplicate"]
    server.restart(ending)
    assert "duplicate" not in server.publish("fleeting", {}, headers=KEY)


def test_a_durable_subscription_gets_its_events_or_a_gap_that_counts_them(server):
    work = Subscription(server)
    server.publish_lines("fleeting", range(5))
    assert work.ack(work.take(2)) == {"acknowledged": 2}
    server.publish_lines("kept", [5])
    server.restart()
    first, second = work.drain()
    assert (gap(first), second["data"]) == (("missed", 3), 5)


def test_only_the_latest_64_mib_can_be_read_again(server):
    position = server.publish("fleeting/mark", {"n": -1})["position"]
    for n in range(20):
        server.publish("fleeting/big", bytes(4 * MIB), "image/png")
        server.publish("fleeting/mark", {"n": n})
    first, *rest = server.stored(topic="fleeting/mark", start=position)
    assert gap(first) == ("retention", None)
    assert len(rest) in (15, 16, 17)
    assert bodies(rest) == [{"n": n} for n in range(20 - len(rest), 20)]
