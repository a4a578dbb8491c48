"""The time limits on each stage of a connection, and bounds on those that have not signed in."""

import http.client
import json
import resource
import select
from contextlib import suppress
from socket import SO_RCVBUF, SOL_SOCKET

import pytest

from support.identity import Authority
from support.limits import CappedServer, covers
from support.metrics import wait_for_metrics
from support.server import MIB, OPERATOR, config
from support.waiting import wait_for

SIGNED_IN = f"Host: localhost\r\nAuthorization: Bearer {OPERATOR}\r\n"


def with_timeout(folder, name, *flags, **options):
    """All its other times are long."""
    times = {"sign_in": "1h", "idle": "1h", "write": "1h"} | ({name: "2s"} if name else {})
    text = "".join(f'timeouts.{key} = "{value}"\n' for key, value in times.items())
    return CappedServer(folder, *config(folder, text), *flags, token=OPERATOR, **options)


def sent(server, text):
    connection = server.socket()
    connection.sendall(text.encode())
    return connection


def until_closed(connection):
    """All that it receives."""
    pieces = []
    with suppress(ConnectionResetError):
        pieces.extend(iter(lambda: connection.recv(MIB), b""))
    return b"".join(pieces)


@covers("Time to sign in")
def test_a_stranger_is_closed_at_whatever_stage_it_stops(tmp_path):
    with with_timeout(tmp_path, "sign_in") as operator:
        operator.put("/v1/hooks/in", topic="a", verify="github")
        stream = operator.stream()
        strangers = [
            sent(operator, text)
            for text in [
                "",
                "GET /v1/me HTTP/1.1\r\nHost: loc",
                "GET /healthz HTTP/1.1\r\n\r\n",
                "GET /v1/me HTTP/1.1\r\nAuthorization: Bearer wrong\r\n\r\n",
                "POST /v1/hooks/in HTTP/1.1\r\nX-Hub-Signature-256: 0\r\nContent-Length: 9\r\n\r\n",
            ]
        ]
        assert [until_closed(it)[9:12] for it in strangers] == [b"", b"", b"200", b"401", b""]
        operator.publish("a", {"n": 1})
        assert stream.bodies(1) == [{"n": 1}]


def test_so_is_one_that_stops_in_the_tls_handshake(tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("server")
    flags = ["--tls-cert", certificate, "--tls-key", key]
    with with_timeout(tmp_path, "sign_in", *flags, tls=authority.context()) as operator:
        assert until_closed(sent(operator, "\x16\x03\x01")) == b""


@covers("Time for a request's headers, idle time between requests, a pause in a body")
def test_a_client_that_stops_sending(tmp_path):
    with with_timeout(tmp_path, "idle") as operator:
        post = f"POST /v1/events/a HTTP/1.1\r\n{SIGNED_IN}"
        texts = [post, f"{post}\r\n", f"{post}Content-Length: 9\r\n\r\n{{"]
        in_headers, idle, in_body = (sent(operator, text) for text in texts)
        assert until_closed(in_headers) == b""
        assert until_closed(idle).startswith(b"HTTP/1.1 200")
        response = http.client.HTTPResponse(in_body)
        response.begin()
        assert (response.status, "limit of 2s" in json.load(response)["detail"]) == (408, True)


@covers("The slowest body")
def test_a_body_that_drips(tmp_path):
    with with_timeout(tmp_path, "idle") as operator:
        head = f"POST /v1/events/a HTTP/1.1\r\n{SIGNED_IN}Content-Length: 100000\r\n\r\n"
        connection = sent(operator, head)
        while not select.select([connection], [], [], 0.05)[0]:
            connection.sendall(b"x")
        assert b"16 KiB a second" in connection.recv(MIB)


@covers("Time for a client to take any of what is sent")
@pytest.mark.parametrize("path", ["/v1/events", "/v1/backup"])
def test_a_client_that_stops_reading(tmp_path, path):
    with with_timeout(tmp_path, "write") as operator:
        operator.publish("a", bytes(8 * MIB))
        connection = operator.socket()
        connection.setsockopt(SOL_SOCKET, SO_RCVBUF, 4096)
        query = "?from=earliest" * (path == "/v1/events")
        connection.sendall(f"GET {path}{query} HTTP/1.1\r\n{SIGNED_IN}\r\n".encode())
        watcher = select.poll()
        watcher.register(connection, select.POLLHUP)
        wait_for(lambda: watcher.poll(0))
        wait_for_metrics(operator, streams=0)


@covers("The size of a request's headers")
def test_headers(operator):
    head = f"GET /v1/me HTTP/1.1\r\n{SIGNED_IN}Connection: close\r\nPadding: {{}}\r\n\r\n"
    for size, status in [(95 << 10, b"200"), (97 << 10, b"431")]:
        assert sent(operator, head.format("x" * size)).recv(12)[9:] == status


@covers("What a client sends during an HTTP stream")
def test_a_flood_during_a_stream_is_left_unread(operator):
    connection = sent(operator, f"GET /v1/events HTTP/1.1\r\n{SIGNED_IN}\r\n")
    assert connection.recv(MIB).startswith(b"HTTP/1.1 200")
    taken = 0
    while taken < 64 * MIB and select.select([], [connection], [], 1)[1]:
        taken += connection.send(bytes(16 << 10))
    assert taken < 64 * MIB, "only the kernel's buffers should have taken it"
    operator.publish("a", {"still": "served"})
    wait_for(lambda: connection.recv(MIB), lambda received: b"served" in received)


@covers("Connections that have not signed in")
def test_strangers_make_way_for_newcomers(tmp_path):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with with_timeout(tmp_path, None) as operator:
        stream = operator.stream()
        strangers = [
            sent(operator, "GET /v1/me HTTP/1.1\r\nPadding: " + "x" * 90_000) for _ in range(1076)
        ]
        assert {until_closed(it) for it in strangers[:52]} == {b""}
        operator.signed_in(OPERATOR).publish("a", {"n": 1})
        assert stream.bodies(1) == [{"n": 1}]
        strangers[-1].sendall(b"\r\n\r\n")
        assert strangers[-1].recv(12) == b"HTTP/1.1 401"
