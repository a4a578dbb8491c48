"""The log outlives the server: the same events, at the same positions."""

import pytest

from support.clients import TRANSPORTS, bodies
from support.server import Server, cloud_event


def test_events_of_every_kind_are_the_same_after_a_restart(server, ending):
    server.publish("a", {"n": 1}, priority="high", ttl="1h")
    server.publish("b/é", "two\nlines", "text/plain", {"ce-subject": "s"})
    server.publish("c", bytes(range(256)) * 4000, "image/png")
    server.publish("d", "")
    server.publish_lines("e", [None, 5, cloud_event("1", n=5, ok=True)])
    before = server.stored()
    server.restart(ending)
    assert server.stored() == before
    assert len(before) == 7


def test_an_event_keeps_the_source_that_it_got_under_another_name(tmp_path):
    with Server(tmp_path, "--name", "old") as server:
        server.publish("t", {})
    with Server(tmp_path, "--name", "new") as server:
        server.publish("t", {})
        assert [event["source"] for event in server.stored()] == ["/tidings/old", "/tidings/new"]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_subscriber_resumes_across_restarts_with_no_gap_and_no_repeat(server, transport):
    position, received = "earliest", []
    for turn, ending in enumerate(["kill", "stop", "kill"]):
        server.publish_lines("t", range(10 * turn, 10 * turn + 10))
        subscriber = server.subscribe(transport, start=position, where="@body % 2 = 0")
        received += subscriber.take(3)
        subscriber.close()
        position = received[-1]["position"]
        server.restart(ending)
    subscriber = server.subscribe(transport, start=position, where="@body % 2 = 0")
    server.publish_lines("t", [30])
    received += subscriber.take(7)
    assert bodies(received) == list(range(0, 32, 2))
    assert len({event["id"] for event in received}) == len(received)


def test_a_replay_starts_at_any_time_or_position_of_any_run(server, ending):
    for turn in range(3):
        for n in range(3):
            server.publish("t", {"n": 3 * turn + n})
        server.restart(ending)
    events = server.stored()
    assert len(events) == 9
    for at, event in enumerate(events):
        assert server.stored(start=event["time"]) == events[at:]
        assert server.stored(start=event["position"]) == events[at + 1 :]


def test_the_log_can_be_read_in_pages(server):
    server.publish_lines("t", range(100))
    server.restart()
    pages, position = [], "earliest"
    while page := server.stored(start=position, limit=7, where="@body % 3 = 0"):
        pages.append(bodies(page))
        position = page[-1]["position"]
    assert pages == [list(range(first, min(first + 21, 100), 3)) for first in range(0, 100, 21)]


def test_a_time_still_to_come_is_now(server):
    server.publish_lines("t", [1])
    stream = server.stream(start="2999-01-01T00:00:00Z")
    server.publish_lines("t", [2])
    assert stream.bodies(1) == [2]
