"""An event past its time is delivered to nobody, and counted."""

from datetime import datetime, timedelta

import pytest

from support.clients import TRANSPORTS, bodies, gap
from support.server import MIB, cloud_event, problem
from support.subscriptions import Subscription
from support.waiting import ever_longer, from_now, now, wait_past

PAST = "2020-01-01T00:00:00Z"


def split(events):
    """How many the gaps say have expired, and the other events."""
    gaps = [gap(event) for event in events if event["type"] == "tidings.gap"]
    assert {reason for reason, _ in gaps} <= {"expired"}
    return sum(count for _, count in gaps), [e for e in events if e["type"] != "tidings.gap"]


def until_the_end(subscriber):
    events = subscriber.take(1)
    while events[-1]["topic"] != "end":
        events += subscriber.take(1)
    return events


def test_a_time_to_live_sets_the_attribute(server):
    before = now()
    server.publish("t", {}, ttl="1h")
    server.publish_lines("t", [1, 2], ttl="1h")
    server.websocket().ask("publish", topic="t", data=3, ttl="1h")
    starts = [datetime.fromisoformat(e["expirytime"]) - timedelta(hours=1) for e in server.stored()]
    assert [before <= start <= now() for start in starts] == [True] * 4


def test_a_bad_time_to_live_is_refused(server):
    for ttl in ("soon", "0s", "-1s", "5"):
        assert "ttl" in problem(server.post("t", {}, ttl=ttl), 400, "invalid_request")["detail"]
    assert server.stored() == []


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_subscriber_is_told_of_just_the_expired_events_that_it_would_have_had(server, transport):
    live = server.subscribe(transport, where="@body > 0")
    stale = [cloud_event(str(n), data=n, expirytime=PAST) for n in range(3)]
    server.publish_lines("t", [*stale, cloud_event("3", data=3, expirytime=from_now(hours=1))])
    server.publish_lines("end", [4])
    for subscriber in (live, server.subscribe(transport, where="@body > 0", start="earliest")):
        expired, events = split(until_the_end(subscriber))
        assert (expired, bodies(events)) == (2, [3, 4])


def test_a_channels_time_to_live_is_for_events_that_have_none(server, ending):
    server.put("/v1/channels/brief", ttl="50ms")
    work = Subscription(server)
    server.publish_lines("brief", [1, 2])
    server.publish_lines("brief", [3], ttl="1h")
    wait_past(from_now(milliseconds=50))
    server.restart(ending)
    for events in (server.stored(), work.drain()):
        expired, rest = split(events)
        assert (expired, bodies(rest)) == (2, [3])
    assert work.status("expired", "pending") == (2, 0)
    server.restart(ending)
    assert work.pull() == []


def test_an_event_that_expires_in_flight_is_not_handed_out_again(server):
    for ttl in ever_longer():
        work = Subscription(server, ttl)
        server.publish("t", {}, ttl=ttl)
        [event] = work.take(1)
        if event["topic"] == "t":
            break
    wait_past(event["expirytime"])
    work.nack([event])
    assert split(work.drain()) == (1, [])


def test_events_expire_while_they_wait_for_a_slow_subscriber(server):
    stream = server.stream()
    for _ in range(48):
        server.publish("bulk", "x" * MIB, "text/plain")
    server.publish_lines("t", range(5), ttl="50ms")
    server.publish("end", {})
    wait_past(from_now(milliseconds=50))
    expired, events = split(until_the_end(stream))
    assert (expired, [event["topic"] for event in events]) == (5, ["bulk"] * 48 + ["end"])
