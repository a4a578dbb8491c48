"""Starting, watching and stopping a server."""

import http.client
import json
import re
import signal

import pytest

from support.clients import TRANSPORTS
from support.metrics import metrics, wait_for_metrics
from support.server import ROOT, Server, refusal_to_serve
from support.waiting import PATIENCE_S


def test_it_says_when_its_port_is_taken(server, tmp_path):
    assert f"{server.address} is already in use" in refusal_to_serve(
        tmp_path / "other", server.address
    )


def test_it_is_healthy_and_suggests_a_command_for_its_own_port(server):
    assert json.loads(server.curl("/healthz")) == {"status": "ok"}
    server.stop()
    assert any("curl" in line and f":{server.port}" in line for line in server.log)


def test_logs_can_be_json(tmp_path):
    with Server(tmp_path, "--log-format", "json", "--log-level", "debug") as server:
        server.post("a//b", {})
    records = [json.loads(line) for line in server.log]
    assert all(record.keys() >= {"timestamp", "level", "message"} for record in records)
    assert records[0]["address"] == f"http://{server.address}"
    assert "invalid_topic" in [record.get("code") for record in records]


def test_the_manual_lists_exactly_the_metrics_that_there_are(server):
    server.post("a//b", {})
    manual = (ROOT / "docs" / "operations.md").read_text("utf-8")
    assert set(re.findall(r"`(tidings_\w+)", manual)) == metrics(server).keys()


def test_metrics_count_events(server):
    stream = server.stream(where="@body > 1")
    for _ in range(2):
        server.publish_lines("t", [1, 2, 3], {"Idempotency-Key": "k"})
    assert stream.bodies(2) == [2, 3]
    wait_for_metrics(
        server,
        events_published_total=3,
        events_duplicate_total=3,
        events_delivered_total=2,
        log_events=3,
    )


def test_subscriptions_end_with_their_connections(server):
    streams, connection = [server.stream(), server.stream(sse=True)], server.websocket()
    for id in range(3):
        connection.ask("subscribe", id=id)
    wait_for_metrics(server, streams=3, subscriptions=5)
    for stream in streams:
        stream.response.close()
    connection.socket.close()
    wait_for_metrics(server, streams=0, subscriptions=0)
    assert connection.socket.close_code == 1000


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_every_stream_cleanly_after_what_was_published(server, number):
    subscribers = [server.subscribe(transport) for transport in TRANSPORTS]
    server.publish_lines("t", range(2000))
    server.process.send_signal(number)
    for subscriber in subscribers:
        assert [event["data"] for event in subscriber.rest()] == list(range(2000))
    assert [connection.socket.protocol.close_rcvd.code for connection in subscribers[2:]] == [
        1001
    ] * 2
    server.wait_for_clean_exit()


def test_subscribers_that_never_read_do_not_keep_it_from_stopping(server):
    for transport in TRANSPORTS:
        server.subscribe(transport)
    for _ in range(200):
        server.publish("t", "x" * 100_000, "text/plain")
    server.process.terminate()
    assert server.process.wait(PATIENCE_S) == 0


def test_a_publish_that_is_too_late_is_told_so(server):
    stream, connection = server.stream(), server.socket()
    head = f"POST /v1/events/t HTTP/1.1\r\nHost: {server.address}\r\nContent-Length: 2\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
    assert connection.recv(1024).startswith(b"HTTP/1.1 100")
    server.process.terminate()
    assert stream.rest() == []
    connection.sendall(b"{}")
    response = http.client.HTTPResponse(connection)
    response.begin()
    assert (response.status, json.load(response)["code"]) == (503, "unavailable")
    server.wait_for_clean_exit()
