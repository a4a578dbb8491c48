"""Bad requests get a problem document that names the cause, and the server goes on."""

import gzip
import json
import socket

import pytest

from support.server import cloud_event, problem

JSON = "application/json"
LINES = "application/x-ndjson"
STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"
GOOD = cloud_event("1")


@pytest.mark.parametrize("topic", ["a//b", "a/", "a/*", "**", "$sys/a", "a%0Ab", "%FF", ""])
def test_a_bad_topic_is_refused(server, topic):
    problem(server.post(topic, {}), 400, "invalid_topic")


@pytest.mark.parametrize(
    ("content_type", "body", "code", "detail"),
    [
        (JSON, '{\n"a": nope}', "invalid_json", "line 2, column 6"),
        (JSON, b'"caf\xe9"', "invalid_json", "UTF-8"),
        (LINES, '{}\n\n{"a":\n{}', "invalid_json", "line 3"),
        (LINES, '{}\n{"specversion":"1.0"}', "invalid_event", "line 2"),
        (STRUCTURED, "{", "invalid_json", "line 1"),
        (STRUCTURED, [GOOD], "invalid_event", "object"),
        (STRUCTURED, GOOD | {"source": None}, "invalid_event", "`source`"),
        (STRUCTURED, GOOD | {"specversion": "0.3"}, "invalid_event", "1.0"),
        (STRUCTURED, GOOD | {"time": "yesterday"}, "invalid_event", "RFC 3339"),
        (STRUCTURED, GOOD | {"My-Name": 1}, "invalid_event", "My-Name"),
        (BATCH, GOOD, "invalid_event", "array"),
        (BATCH, [GOOD, GOOD | {"id": ""}], "invalid_event", "event 2"),
        (BATCH, json.dumps([GOOD, GOOD])[:-3], "invalid_json", "line 1"),
    ],
)
def test_a_bad_body_is_refused_whole_with_its_place(server, content_type, body, code, detail):
    assert detail in problem(server.post("t", body, content_type), 400, code)["detail"]
    assert server.stored() == []
    assert "duplicate" not in server.publish("t", GOOD, STRUCTURED)


def test_binary_mode_needs_the_required_attributes(server):
    response = server.post("t", {}, headers={"ce-specversion": "1.0", "ce-id": "1"})
    assert "`source`" in problem(response, 400, "invalid_event")["detail"]


def test_compression_and_other_event_formats_are_unsupported(server):
    compressed = server.post("t", gzip.compress(b"{}"), JSON, {"Content-Encoding": "gzip"})
    problem(compressed, 415, "unsupported_media_type")
    problem(server.post("t", b"x", "application/cloudevents+avro"), 415, "unsupported_media_type")


def test_a_bad_filter_is_refused_with_its_place_and_a_hint(server):
    response = server.http.get("/v1/events", params={"where": "a = 1 AND\né LIEK 'x'"})
    document = problem(response, 400, "invalid_filter")
    assert (document["line"], document["column"]) == (2, 3)
    assert "did you mean LIKE?" in document["detail"]


@pytest.mark.parametrize(
    ("query", "code", "detail"),
    [
        ("topic=a//b", "invalid_topic", "empty level"),
        ("from=soon", "invalid_request", "from"),
        ("follow=maybe", "invalid_request", "follow"),
        ("limit=-1", "invalid_request", "limit"),
        ("dialect=klingon", "invalid_request", "klingon"),
        ("filter=a", "invalid_request", "filter"),
    ],
)
def test_a_bad_parameter_is_named(server, query, code, detail):
    with server.http.stream("GET", f"/v1/events?{query}") as response:
        assert response.status_code == 400
        response.read()
    assert detail in problem(response, 400, code)["detail"]


def test_unknown_routes_and_methods_are_problems_too(server):
    problem(server.http.get("/v2/events"), 404, "not_found")
    problem(server.http.get("/v1/ws"), 400, "invalid_request")
    response = server.http.delete("/v1/events/t")
    problem(response, 405, "method_not_allowed")
    assert "POST" in response.headers["allow"]


def test_a_publisher_that_hangs_up_midway_publishes_nothing(server):
    connection = server.socket()
    head = f"POST /v1/events/t HTTP/1.1\r\nHost: {server.address}\r\nContent-Type: {LINES}\r\n"
    connection.sendall(f"{head}Content-Length: 100\r\n\r\n1\n2\n".encode())
    connection.shutdown(socket.SHUT_WR)
    assert b" 200 " not in connection.makefile("rb").read()
    assert server.stored() == []
