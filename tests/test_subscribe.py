"""Choosing events by topic, and where a subscription starts and ends."""

import pytest

from support.clients import TRANSPORTS, gap

TOPICS = ["a", "a/b", "a/b/c", "a/~/c", "a/~*", "b/c"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**", TOPICS),
        ("a", ["a"]),
        ("a/*", ["a/b", "a/~*"]),
        ("a/**", TOPICS[:5]),
        ("**/c", ["a/b/c", "a/~/c", "b/c"]),
        ("*/*/c", ["a/b/c", "a/~/c"]),
        ("a/~*", ["a/~*"]),
        ("$tidings/dead-letters/**", []),
    ],
)
def test_wildcards_select_the_same_topics_live_and_in_replay(server, pattern, expected):
    stream = server.stream(topic=pattern, dialect="tidings")
    for topic in TOPICS:
        server.publish(topic, {})
    assert [event["topic"] for event in server.stored(topic=pattern)] == expected
    server.stop()
    assert [event["topic"] for event in stream.rest()] == expected


def test_every_transport_delivers_the_same_events(server):
    subscribers = [server.subscribe(transport) for transport in TRANSPORTS]
    server.publish("a", {"n": 1})
    server.publish("b", "two\nlines", "text/plain", {"ce-subject": "%C3%A9"})
    server.publish("c", b"\xff", "image/png")
    server.publish_lines("d", [None, 5, {"n": 2}])
    expected = server.stored()
    assert [subscriber.take(6) for subscriber in subscribers] == [expected] * len(TRANSPORTS)


def test_streams_say_what_they_are(server):
    lines, sse = (server.stream(sse=sse).response.headers["content-type"] for sse in (False, True))
    assert (lines, sse) == ("application/x-ndjson", "text/event-stream")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_from_chooses_the_first_event(server, transport):
    for n in range(4):
        server.publish("t", {"n": n})
    events = server.stored()
    starts = {
        "now": [4],
        "earliest": [0, 1, 3, 4],
        "10m": [0, 1, 3, 4],
        "2000-01-01T00:00:00+01:00": [0, 1, 3, 4],
        events[1]["time"]: [1, 3, 4],
        events[1]["position"]: [3, 4],
        events[3]["position"]: [4],
    }
    subscribers = {s: server.subscribe(transport, start=s, where="n != 2") for s in starts}
    server.publish("t", {"n": 4})
    for start, expected in starts.items():
        assert [body["n"] for body in subscribers[start].bodies(len(expected))] == expected, start


def test_the_position_header_resumes_a_stream_that_had_no_event(server):
    for n in range(2):
        position = server.stream().response.headers["tidings-position"]
        server.publish("t", {"n": n})
        assert [event["data"] for event in server.stored(start=position)] == [{"n": n}]


def test_last_event_id_takes_the_place_of_from(server):
    server.publish_lines("t", [1, 2, 3])
    first = server.stream(sse=True, start="earliest").next()
    resumed = server.stream(
        sse=True, start="earliest", headers={"Last-Event-ID": first["position"]}
    )
    server.publish_lines("t", [4])
    assert resumed.bodies(3) == [2, 3, 4]


@pytest.mark.parametrize("sse", [False, True])
def test_limit_and_follow_end_a_stream(server, sse):
    def bodies(stream):
        return [event["data"] for event in stream.rest()]

    server.publish_lines("t", [1, 2, 3])
    assert bodies(server.stream(sse=sse, follow="false")) == []
    assert bodies(server.stream(sse=sse, start="earliest", limit=2)) == [1, 2]
    present = server.stream(sse=sse, start="earliest", follow="false")
    across = server.stream(sse=sse, start="earliest", where="@body > 2", limit=2)
    server.publish_lines("t", [4, 5])
    assert (bodies(present), bodies(across)) == ([1, 2, 3], [3, 4])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_another_folders_position_gives_a_gap_and_then_all_there_is(
    server, other_server, transport
):
    position = other_server.publish("t", {"n": 1})["position"]
    server.publish("t", {"n": 2})
    first, second = server.subscribe(transport, start=position, where="n > 0").take(2)
    assert (gap(first), second["data"]) == (("restart", None), {"n": 2})
    assert len(server.stream(start=position, limit=1).rest()) == 2
