"""Whatever one connection sends, it gets its protocol's error, and the others go on."""

import random
import socket
from contextlib import suppress

import pytest

from support.clients import bodies
from support.mqtt import connect, packet, text
from support.waiting import wait_for

START = {
    "mqtt": connect(version=5),
    "nats": b'CONNECT {"verbose":false,"headers":true}\r\n',
    "stomp": b"CONNECT\naccept-version:1.2\n\n\0",
}
# Each publishes 1 and 2, and then asks for an answer.
TALK = {
    "mqtt": packet(0x82, b"\0\1\2\x0b\7", text("u/+"), b"\1")
    + packet(0x30, text("t"), b"\x07\x26", text("a"), text("b"), b"1")
    + packet(0x34, text("t"), b"\0\2\3\x23\0\1", b"2")
    + packet(0x62, b"\0\2"),
    "nats": b"SUB u.* g 1\r\nPUB t r 1\r\n1\r\n"
    b"HPUB t 18 19\r\nNATS/1.0\r\na: b\r\n\r\n2\r\nUNSUB 1 5\r\nPING\r\n",
    "stomp": b"SUBSCRIBE\nid:1\ndestination:/topic/u\nack:client\n\n\0\n"
    b"SEND\r\ndestination:/topic/t\r\n\r\n1\0"
    b"BEGIN\ntransaction:x\n\n\0SEND\ndestination:/topic/t\ntransaction:x\na\\c:b\ncontent-length:1\n\n2\0"
    b"ACK\nid:0/a\n\n\0COMMIT\ntransaction:x\nreceipt:r\n\n\0",
}
LAST_ANSWER = {"mqtt": b"\x70\2\0\2", "nats": b"PONG\r\n", "stomp": b"receipt-id:r\n\n\0"}


def exchange(server, protocol, *pieces):
    """All that the server says before it closes."""
    with socket.create_connection(("127.0.0.1", server.port_of(protocol)), 60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            connection.sendall(piece)
            # So that the server has read that piece alone.
            server.http.get("/healthz")
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))


@pytest.mark.parametrize("protocol", START)
def test_input_cut_at_every_byte_reads_the_same(server, protocol):
    whole = START[protocol] + TALK[protocol]
    said = exchange(server, protocol, *(whole[at : at + 1] for at in range(len(whole))))
    assert said.endswith(LAST_ANSWER[protocol])
    assert bodies(server.stored()) == ["1", "2"]


@pytest.mark.parametrize(
    ("protocol", "fault", "error"),
    [
        ("mqtt", b"\x30\xff\xff\xff\xff", b"\x81"),
        ("mqtt", packet(0x36, text("t"), b"\0\1\0"), b"\x81"),
        ("mqtt", packet(0x30, b"\0\x09t"), b"\x81"),
        ("mqtt", packet(0x30, b"\0\1\xff\0"), b"\x81"),
        ("mqtt", packet(0x30, text("a/+"), b"\0"), b"\x90"),
        ("mqtt", packet(0x30, text(""), b"\3\x23\0\2"), b"\x82"),
        ("mqtt", packet(0x82, b"\0\1\0"), b"\x82"),
        ("mqtt", START["mqtt"], b"\x82"),
        ("nats", b"PUB t x\r\n", b"-ERR 'Parser Error: write this as `PUB"),
        ("nats", b"PUB t 1\r\nabc\r\n", b"goes on after its 1 bytes"),
        ("nats", b"HELLO\r\n", b"-ERR 'Unknown Protocol Operation"),
        ("stomp", b"HELLO\n\n\0", b"there is no command"),
        ("stomp", b"SEND\n\n\0", b"SEND needs the header `destination`"),
        ("stomp", b"SEND\na:\\x\n\n\0", b"is no escape"),
    ],
)
def test_a_fault_ends_its_connection_after_what_came_before(server, protocol, fault, error):
    said = exchange(server, protocol, START[protocol] + TALK[protocol] + fault + TALK[protocol])
    last = said[said.index(b"\x70\2\0\2") + 4 :] if protocol == "mqtt" else said
    assert last[0:3:2] == b"\xe0" + error if protocol == "mqtt" else error in last
    assert bodies(server.stored()) == ["1", "2"]


@pytest.mark.parametrize("protocol", START)
def test_damaged_input_never_brings_the_server_down(server, protocol):
    chance, whole = random.Random(7), START[protocol] + TALK[protocol]
    for _ in range(500):
        damaged = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(damaged))
            damaged[at : at + chance.randint(0, 2)] = chance.choices(
                b"\0\1\n\r :9\x80\xff/.", k=chance.randint(0, 2)
            )
        exchange(server, protocol, damaged)
    assert exchange(server, protocol, whole).endswith(LAST_ANSWER[protocol])
    wait_for(lambda: "tidings_streams 0\n" in server.http.get("/metrics").text)
