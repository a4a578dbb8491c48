"""Each limit: the last request that fits is taken, and the next is refused."""

import http.client
import json

import pytest
from websockets.exceptions import ConnectionClosedError

from support import compact
from support.server import MIB, cloud_event, problem

LINES = "application/x-ndjson"
STRUCTURED = "application/cloudevents+json"


def nested(depth):
    return "[" * depth + "]" * depth


def in_envelope(data):
    return json.dumps(cloud_event("1", data=None)).replace("null", data)


def with_attributes(count):
    """`id`, `source` and `type` count too."""
    return cloud_event("1", **{f"a{n}": n for n in range(count - 3)})


# The limit, what passes it, and the topic, body, type and headers of a request of that size.
PUBLISHES = {
    "topic": (1024, "invalid_topic", lambda n: ("t" * n, {})),
    "levels": (64, "invalid_topic", lambda n: ("/".join("t" * n), {})),
    "body": (16 * MIB, "too_large", lambda n: ("t", bytes(n), "image/png")),
    "attributes": (128, "too_large", lambda n: ("t", with_attributes(n), STRUCTURED)),
    "events": (1_000_000, "too_large", lambda n: ("t", "1\n" * n, LINES)),
    "key": (1024, "too_large", lambda n: ("t", {}, None, {"Idempotency-Key": "k" * n})),
    "depth": (128, "too_deep", lambda n: ("t", nested(n), "application/json")),
    "depth with no type": (128, "too_deep", lambda n: ("t", nested(n))),
    "depth in a line": (128, "too_deep", lambda n: ("t", nested(n), LINES)),
    "depth in an envelope": (128, "too_deep", lambda n: ("t", in_envelope(nested(n)), STRUCTURED)),
}


@pytest.mark.parametrize("name", PUBLISHES)
def test_a_publish_is_bounded(server, name):
    limit, code, request = PUBLISHES[name]
    document = problem(server.post(*request(limit + 1)), 413 if code == "too_large" else 400, code)
    assert "limit" in document["detail"]
    assert server.stored() == []
    assert "duplicate" not in server.publish(*request(limit))


def test_an_envelope_is_bounded(server):
    server.publish("t", cloud_event("1", note="x" * 65_000), STRUCTURED)
    problem(server.post("t", cloud_event("2", note="x" * 65_536), STRUCTURED), 413, "too_large")


def test_a_request_is_bounded_even_if_it_states_no_length(server):
    line = b'"' + b"x" * (MIB - 3) + b'"\n'
    headers = {"Content-Type": LINES}
    fitting = server.http.post("/v1/events/t", content=iter([line] * 64), headers=headers)
    assert fitting.json() == {"count": 64}
    over = server.http.post("/v1/events/t", content=iter([line] * 64 + [b"1"]), headers=headers)
    problem(over, 413, "too_large")


def test_a_stated_length_past_the_limit_is_refused_before_the_body_comes(server):
    connection = server.socket()
    head = f"POST /v1/events/t HTTP/1.1\r\nHost: {server.address}\r\nContent-Length: {1 << 40}"
    connection.sendall(f"{head}\r\n\r\n".encode())
    response = http.client.HTTPResponse(connection)
    response.begin()
    assert (response.status, json.load(response)["code"]) == (413, "too_large")


@pytest.mark.parametrize(
    ("query", "headers", "status"),
    [("x" * 65_534, 0, 414), ("x", 100, 431)],
    ids=["url", "headers"],
)
def test_the_head_of_a_request_is_bounded(server, query, headers, status):
    connection = server.socket()
    lines = [f"GET /healthz?{query} HTTP/1.1", f"Host: {server.address}", *["A: b"] * headers]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    assert connection.recv(1024).startswith(b"HTTP/1.1 %d" % status)


def test_a_websocket_message_is_bounded(server):
    connection = server.websocket()
    record = compact.record("t", bytes(8 * MIB - 100), datacontenttype="image/png")
    assert connection.exchange(compact.publish([record] * 8))["count"] == 8
    with pytest.raises(ConnectionClosedError) as closed:
        connection.exchange(compact.publish([record] * 9))
    assert closed.value.rcvd.code == 1009
    assert server.http.get("/healthz").status_code == 200


def test_the_deepest_filter_runs_on_the_deepest_body(server):
    def where(depth):
        return "x = 1 OR NOT EXISTS x AND ANY a (" * depth + "b = 1" + ")" * depth

    problem(server.http.get("/v1/events", params={"where": where(129)}), 400, "invalid_filter")
    deepest = server.stream(where=where(128))
    nots = server.stream(where="EXISTS x OR x IS NULL AND NOT (" * 128 + "EXISTS a" + ")" * 128)
    matching = server.stream(where=where(127))
    body = '{"a":' * 127 + '{"b":1}' + "}" * 127
    server.publish("t", body)
    server.stop()
    assert [len(stream.rest()) for stream in (deepest, nots, matching)] == [0, 1, 1]


def test_a_filter_is_bounded(server):
    connection = server.websocket()
    where = f"n IN ({', '.join(map(str, range(100_000)))})".ljust(MIB)
    refusal = connection.exchange({"op": "subscribe", "id": 1, "where": where + " "})
    assert refusal["code"] == "invalid_filter"
    connection.ask("subscribe", id=1, where=where)
    server.publish_lines("t", [{"n": 100_000}, {"n": 99_999}])
    assert connection.bodies(1) == [{"n": 99_999}]


def test_the_subscriptions_of_a_connection_are_bounded(server):
    limit = 250_000
    connection = server.websocket(max_queue=None)
    for first in range(0, limit, 10_000):
        ids = range(first, first + 10_000)
        for id in ids:
            connection.socket.send(f'{{"op":"subscribe","id":{id},"topic":"t/{id}"}}')
        assert {connection.answer()["op"] for _ in ids} == {"subscribed"}
    assert connection.exchange({"op": "subscribe", "id": limit})["code"] == "too_many_subscriptions"
    connection.ask("unsubscribe", id=0)
    connection.ask("subscribe", id=limit)


def test_a_batch_with_millions_of_matches_is_delivered_in_full(server):
    count = 2100
    connection = server.websocket()
    for id in range(count):
        connection.ask("subscribe", id=id)
    server.publish_lines("t", range(count))
    everyone = list(range(count))
    for n in range(count):
        subscriptions, event = connection.delivery()
        assert (subscriptions, event["data"]) == (everyone, n)
