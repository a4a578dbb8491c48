"""The official CloudEvents SDK for Python publishes to the server, and parses what it delivers."""

from datetime import UTC, datetime

import pytest
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent


def parse(line):
    headers = {"content-type": "application/cloudevents+json"}
    return http.from_http_event(http.HTTPMessage(headers, line.encode()))


@pytest.mark.parametrize("mode", [http.to_binary_event, http.to_structured_event])
@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        ("application/json", {"total": 250, "city": "Zürich"}),
        ("text/plain", "two\nlines"),
        ("application/octet-stream", b"\x00\xff"),
    ],
)
def test_an_event_comes_back_as_it_was_sent(server, mode, content_type, data):
    attributes = {
        "id": "a 1",
        "source": "/shop?q=100%25",
        "type": "order.created",
        "subject": 'Größe "50%" €',
        "time": datetime(2026, 1, 1, 9, 30, 0, 123456, UTC),
        "datacontenttype": content_type,
        "tenant": "x",
    }
    stream = server.stream(where="@subject = 'Größe \"50%\" €' AND @tenant = 'x'")
    message = mode(CloudEvent(dict(attributes), data))
    answer = server.publish("orders/new", message.body, headers=message.headers)

    event = parse(next(stream.lines))
    assert event.get_data() == data
    added = {"specversion": "1.0", "topic": "orders/new", "position": answer["position"]}
    assert event.get_attributes() == attributes | added


def test_events_that_the_server_completed_are_valid(server):
    stream = server.stream()
    for body, data in [('{"a":1}', {"a": 1}), ("ON", "ON"), (b"\xff", b"\xff"), ("", None)]:
        answer = server.publish("t", body, headers={"X-Forwarded-By-A-Long-Named-Proxy": "x"})
        event = parse(next(stream.lines))
        assert (event.get_id(), event.get_data()) == (answer["id"], data)
        assert event.get_time().tzinfo
