"""What the server publishes about itself. The tests of disks and dead letters have the rest."""

from support.clients import gap
from support.subscriptions import Subscription


def test_subscribers_are_seen_to_come_and_go(server):
    work = Subscription(server)
    watcher = server.stream(
        topic="$tidings/subscribers", where="topic = 'a/*' OR EXISTS subscription"
    )
    connections = set()
    for subscribe, expected in [
        (lambda: server.stream(topic="a/*", where="n > 1"), {"topic": "a/*", "where": "n > 1"}),
        (lambda: server.subscribe("websocket", topic="a/*"), {"topic": "a/*"}),
        (work.stream, {"subscription": "work"}),
    ]:
        subscriber = subscribe()
        joined = watcher.next()
        subscriber.close()
        left = watcher.next()
        assert (joined["type"], left["type"]) == (
            "tidings.subscriber.joined",
            "tidings.subscriber.left",
        )
        assert joined["data"] == left["data"]
        assert joined["data"].items() >= expected.items()
        connections.add(joined["data"]["connection"])
    assert len(connections) == 3


def test_each_step_in_a_subscriptions_life_is_an_event(server):
    live = server.stream(topic="$tidings/subscriptions/work")
    watcher = Subscription(server, "watcher", topic="$tidings/subscriptions/work")
    work = Subscription(server)
    work.put(topic="a")
    work.do("pause")
    work.do("resume")
    work.do("rewind", **{"from": "1h"})
    server.delete(work.path)
    work.put(lease="50ms")
    steps = ["created", "changed", "paused", "resumed", "rewound", "removed", "created", "lapsed"]
    expected = [(f"tidings.subscription.{step}", {"subscription": "work"}) for step in steps]
    for subscriber in (live, watcher):
        assert [(e["type"], e["data"]) for e in subscriber.take(len(steps))] == expected


def test_comings_and_goings_that_nobody_wants_are_not_published(server):
    work = Subscription(server)
    work.stream().close()
    server.delete(work.path)
    assert server.stored(topic="$tidings/subscriptions/*") == []
    assert server.stored(topic="$tidings/subscribers", where="EXISTS subscription") == []


def test_a_gap_is_also_told_to_whoever_watches(server):
    watcher = server.stream(topic="$tidings/gap")
    work, live = Subscription(server, topic="t"), server.stream(topic="t")
    server.publish_lines("t", [1, 2], {"ce-expirytime": "2020-01-01T00:00:00Z"})
    assert gap(live.next()) == gap(work.drain()[0]) == ("expired", 2)
    told = sorted(watcher.take(2), key=lambda event: "connection" in event["data"])
    assert [gap(event) for event in told] == [("expired", 2)] * 2
    assert (told[0]["data"]["subscription"], "connection" in told[1]["data"]) == ("work", True)


def test_they_are_kept_and_no_leading_wildcard_selects_them(server, ending):
    work, everything = Subscription(server), Subscription(server, "everything")
    server.publish("t", {})
    work.nack(work.take(1), give_up=True)
    server.restart(ending)
    kept = server.stored(topic="$tidings/**", where="@type = 'tidings.dead_letter'")
    assert [event["topic"] for event in kept] == ["$tidings/dead-letters/work"]
    assert [event["topic"] for event in server.stored() + everything.drain()] == ["t", "t"]
    assert server.stored(topic="*/dead-letters/*") == []
