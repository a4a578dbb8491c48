"""Where events wait, the more urgent go first, and the rest are neither starved nor lost."""

import pytest
from websockets.exceptions import InvalidStatus

from support.clients import TRANSPORTS, bodies
from support.server import MIB, cloud_event, problem
from support.subscriptions import Subscription
from support.waiting import from_now

PRIORITIES = ["low", "normal", "high", "urgent"]
# More than a connection's queue and the sockets' buffers hold together.
BACKLOG_MIB = 48


def test_a_durable_subscription_gets_higher_priorities_first_and_a_replay_does_not(server, ending):
    work = Subscription(server)
    sent = [[priority, n] for n in range(3) for priority in PRIORITIES]
    for body in sent:
        server.publish("t", body, priority=body[0])
    server.restart(ending)
    assert bodies(work.drain()) == [[p, n] for p in reversed(PRIORITIES) for n in range(3)]
    assert [(event["priority"], event["data"]) for event in server.stored()] == [
        (body[0], body) for body in sent
    ]


def test_priority_is_the_events_own_or_its_channels_or_its_publishers(server):
    server.put("/v1/channels/high", priority="high")
    server.put("/v1/classes/pagers", priority="urgent")
    pager = {"Tidings-Class": "pagers"}
    work = Subscription(server)
    server.publish_lines("high", ["low: its own"], pager | {"ce-priority": "low"})
    server.publish_lines("t", ["normal: none"])
    server.publish_lines("t", ["normal: not one of the four"], {"ce-priority": "5"})
    server.publish_lines("t", ["normal: a browser's header"], {"Priority": "u=0, i"})
    server.publish_lines("high", ["high: the channel's"], pager)
    connection = server.websocket(additional_headers=pager)
    connection.ask("publish", topic="t", data="high: a field", priority="high")
    server.publish_lines("t", ["urgent: the class's"], pager)
    connection.ask("publish", topic="t", data="urgent: the connection's class's")
    sent = bodies(server.stored())
    assert bodies(work.drain()) == sorted(sent, key=lambda s: -PRIORITIES.index(s.split(":")[0]))


def test_an_unknown_priority_or_class_is_refused(server):
    refusal = problem(server.post("t", {}, priority="top"), 400, "invalid_request")
    assert "urgent" in refusal["detail"]
    unknown = {"Tidings-Class": "absent"}
    assert (
        "absent" in problem(server.post("t", {}, headers=unknown), 400, "invalid_request")["detail"]
    )
    with pytest.raises(InvalidStatus, match="400"):
        server.websocket(additional_headers=unknown)
    assert server.stored() == []


@pytest.mark.parametrize("at_once", [1, 1000])
def test_a_waiting_priority_gets_a_turn_for_every_16_above_it(server, at_once):
    work = Subscription(server)
    server.publish_lines("t", ["low"] * 3, priority="low")
    server.publish_lines("t", ["urgent"] * 60, priority="urgent")
    received = []
    while events := work.pull(max=at_once):
        received += bodies(events)
    assert received == (["urgent"] * 16 + ["low"]) * 3 + ["urgent"] * 12


def test_within_a_priority_the_earliest_deadline_can_go_first(server):
    by_deadline, by_arrival = Subscription(server, order="deadline"), Subscription(server, "other")
    server.publish_lines("t", ["never"])
    server.publish_lines("t", ["3h"], ttl="3h")
    batch = [cloud_event(str(n), data=f"{n}h", expirytime=from_now(hours=n)) for n in (4, 1, 2)]
    server.publish_lines("t", batch)
    server.publish_lines("t", ["high"], ttl="9h", priority="high")
    assert bodies(by_deadline.take(2)) == ["high", "1h"]
    server.publish_lines("t", ["10m"], ttl="10m")
    assert bodies(by_deadline.drain()) == ["10m", "2h", "3h", "4h", "never"]
    assert bodies(by_arrival.drain()) == ["high", "never", "3h", "4h", "1h", "2h", "10m"]


def publish_backlog(server):
    """Large events, a mark after every eighth, and then more urgent marks. Gives the marks."""
    marks = []
    for n in range(4 * BACKLOG_MIB):
        server.publish("bulk", "x" * (MIB // 4), "text/plain")
        if n % 8 == 7:
            marks.append(["normal" if n % 16 == 7 else "low", n])
            server.publish("mark", marks[-1], priority=marks[-1][0])
    for n, priority in enumerate(["high", "urgent"] * 2):
        marks.append([priority, n])
        server.publish("mark", marks[-1], priority=priority)
    return marks


def test_urgent_events_overtake_a_live_backlog_and_any_position_resumes_exactly(server):
    subscribers = [server.subscribe(transport) for transport in TRANSPORTS]
    marks = publish_backlog(server)
    resumptions = {}
    for subscriber in subscribers:
        seen, bulk_at_urgent, bulk = [], [], 0
        for _ in range(4 * BACKLOG_MIB + len(marks)):
            event = subscriber.next()
            if event["topic"] == "bulk":
                bulk += 1
            else:
                seen.append(event["data"])
                bulk_at_urgent += [bulk] * (event["priority"] in ("high", "urgent"))
            if event["topic"] == "mark" or bulk % 16 == 0:
                resumptions[event["position"]] = [mark for mark in marks if mark not in seen]
        assert max(bulk_at_urgent) < bulk == 4 * BACKLOG_MIB
        for priority in PRIORITIES:
            assert [m for m in seen if m[0] == priority] == [m for m in marks if m[0] == priority]
        subscriber.close()
    server.restart()
    for position, unseen in resumptions.items():
        assert bodies(server.stored(topic="mark", start=position)) == unseen, position
