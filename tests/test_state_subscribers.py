"""The current state and then the changes, and filters that read the state."""

import itertools

import pytest

from support.clients import TRANSPORTS, bodies
from support.load import meanwhile
from support.subscriptions import Subscription

ARMED = "STATE('alarm').mode = 'armed'"


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_matching_values_come_in_the_order_of_their_topics_and_then_live_events(server, transport):
    for topic, n in [("r/c", 1), ("r/a", 2), ("r/c", 3), ("r/b", 0), ("r/d", 4), ("other", 5)]:
        server.set_state(topic, {"n": n})
    server.delete("/v1/state/r/d")
    server.publish("r/e", {"n": 6})
    subscriber = server.subscribe(transport, topic="r/*", where="n > 0", start="state")
    current = subscriber.take(2)
    server.set_state("r/a", {"n": 7})
    server.publish("r/e", {"n": 8})
    assert [body["n"] for body in bodies(current) + subscriber.bodies(2)] == [2, 3, 7, 8]
    originals = server.stored(where="n IN (2, 3)")
    assert [e | {"position": ""} for e in current] == [e | {"position": ""} for e in originals]


def test_resuming_from_a_current_value_gives_the_state_again_and_from_a_change_does_not(server):
    for topic in "ab":
        server.set_state(topic, [topic])
    stream = server.stream(start="state")
    first, _ = stream.take(2)
    server.set_state("c", ["c"])
    change = stream.next()
    server.set_state("d", ["d"])
    assert bodies(server.stored(start=first["position"])) == [["a"], ["b"], ["c"], ["d"]]
    assert bodies(server.stored(start=change["position"])) == [["d"]]


def test_under_writes_each_topic_goes_on_from_its_value_with_no_skip_and_no_repeat(server):
    topics = [f"r/{n:02}" for n in range(30)]
    padding = "x" * 50_000
    for topic in topics:
        server.set_state(topic, {"n": 0, "padding": padding})

    def write(step):
        server.set_state(topics[step * 7 % len(topics)], {"n": step // len(topics) + 1})

    watcher, subscribers = server.stream(), []
    with meanwhile(write):
        for transport in TRANSPORTS * 2:
            subscribers.append(server.subscribe(transport, start="state"))
            watcher.take(10)
    last = {event["topic"]: event["data"]["n"] for event in server.stored(start="state")}
    server.publish("end", {})
    for subscriber in subscribers:
        events = list(
            itertools.takewhile(lambda e: e["topic"] != "end", iter(subscriber.next, None))
        )
        for topic in topics:
            seen = [event["data"]["n"] for event in events if event["topic"] == topic]
            assert seen == list(range(seen[0], last[topic] + 1)), topic


def test_a_filter_reads_the_state_as_it_is_at_the_publish_or_at_the_replay(server):
    live = server.stream(topic="door", where=ARMED)
    work = Subscription(server, topic="door", where=ARMED)
    disarmed = Subscription(server, "disarmed", topic="door", where=f"NOT {ARMED}")
    server.publish_lines("door", ["no value"])
    for mode in ("armed", "off"):
        server.set_state("alarm", {"mode": mode})
        server.publish_lines("door", [mode])
    assert server.stored(topic="door", where=ARMED) == []
    server.delete("/v1/state/alarm")
    server.publish_lines("door", ["deleted"])
    server.set_state("alarm", {"mode": "armed"})
    server.publish_lines("door", ["armed again"])
    assert live.bodies(2) == bodies(work.drain()) == ["armed", "armed again"]
    assert bodies(disarmed.drain()) == ["off"]
    assert len(server.stored(topic="door", where=ARMED)) == 5


def test_a_durable_filter_reads_the_state_after_a_restart(server, ending):
    server.set_state("limits", {"total": 100})
    work = Subscription(server, topic="orders", where="total > STATE('limits').total")
    server.restart(ending)
    server.publish_lines("orders", [{"total": 100}, {"total": 101}])
    assert bodies(work.drain()) == [{"total": 101}]


def test_under_writes_a_filter_sees_every_change_that_was_answered_before_its_event(server):
    work = Subscription(server, topic="door", where="STATE('counter').n >= n")
    server.set_state("counter", {"n": 0})
    answered = [0]

    def write(n):
        server.set_state("counter", {"n": n})
        answered.append(n)

    with meanwhile(write):
        for _ in range(100):
            server.publish("door", {"n": answered[-1]})
    assert work.status("pending") == (100,)
