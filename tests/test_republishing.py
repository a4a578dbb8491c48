"""Subscriptions that publish what they get on a topic."""

import pytest

from support.clients import bodies
from support.server import problem
from support.subscriptions import Subscription


def test_an_event_keeps_its_identity_and_gains_its_path(server):
    Subscription(server, "first", topic="in", where="n > 0", to="topic:middle")
    Subscription(server, "second", topic="middle", to="topic:out")
    out = server.stream(topic="out")
    server.publish_lines("in", [{"n": 0}, {"n": 1}])
    copy, original = out.next(), server.stored(topic="in")[1]
    assert copy == original | {
        "topic": "out",
        "position": copy["position"],
        "republishedfrom": "middle",
        "republishedby": "first/second",
    }


def test_each_event_is_republished_once_through_restarts(server, ending):
    relay = Subscription(server, topic="in", to="topic:out")
    for start in range(0, 3000, 1000):
        server.publish_lines("in", [{"n": n} for n in range(start, start + 1000)])
        server.restart(ending)
    relay.wait_for(pending=0, acknowledged=3000)
    assert bodies(server.stored(topic="out")) == [{"n": n} for n in range(3000)]


def test_a_pause_holds_events_and_no_consumer_can_have_them(server):
    relay = Subscription(server, topic="in", to="topic:out")
    relay.do("pause")
    server.publish("in", {})
    assert "subscribe to `out`" in problem(relay.post("pull"), 409, "conflict")["detail"]
    assert (relay.status("pending"), server.stored(topic="out")) == ((1,), [])
    relay.do("resume")
    assert server.stream(topic="out", start="earliest").bodies(1) == [{}]


def test_a_cycle_is_cut_and_reported_even_through_a_pattern(server):
    told = server.stream(topic="$tidings/dead-letters/*")
    ping = Subscription(
        server, "ping", topic="a", where="(@topic = 'a') TIMES 1 WITHIN 1s", to="topic:b"
    )
    Subscription(server, "pong", topic="b", to="topic:a")
    server.publish("a", {})
    report = told.next()["data"]
    assert (report["reason"], report["path"]) == ("cycle", ["ping", "pong", "ping"])
    assert (ping.status("given_up"), len(server.stored())) == ((1,), 3)


def test_a_subscription_does_not_feed_itself(server):
    relay = Subscription(server, to="topic:all")
    id = server.publish("a", {})["id"]
    relay.wait_for(acknowledged=1, pending=0)
    assert [(event["topic"], event["id"]) for event in server.stored()] == [("a", id), ("all", id)]


def test_paths_that_meet_again_deliver_once(server):
    relays = [
        Subscription(server, f"{source}-{to}", topic=source, to=f"topic:{to}")
        for source, to in [("in", "left"), ("in", "right"), ("left", "out"), ("right", "out")]
    ]
    server.publish("in", {})
    for relay in relays:
        relay.wait_for(acknowledged=1)
    assert len(server.stored(topic="out")) == 1


@pytest.mark.parametrize(
    ("to", "code"),
    [("alerts", "invalid_request"), ("topic:", "invalid_topic"), ("topic:$x", "invalid_topic")],
)
def test_a_destination_that_is_no_topic_is_refused(server, to, code):
    problem(server.http.put("/v1/subscriptions/s", json={"to": to}), 400, code)
