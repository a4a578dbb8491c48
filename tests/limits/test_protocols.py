"""The limits of MQTT, NATS and STOMP."""

import struct

import pytest

from support import mqtt, nats
from support.limits import CappedServer, covers
from support.mqtt import Mqtt, text
from support.server import MIB, PROTOCOLS
from support.stomp import Refused, Stomp
from support.waiting import wait_for

MQTT, NATS, STOMP = mqtt.connect(version=5), b'CONNECT {"verbose":false}\r\n', b"CONNECT\n\n\0"
SEND = b"SEND\ndestination:/topic/t\n"


@pytest.fixture
def server(tmp_path):
    with CappedServer(tmp_path, *PROTOCOLS) as started:
        yield started


def case(row, protocol, sent, said):
    return pytest.param(protocol, sent, said, marks=covers(row), id=f"{protocol}: {said}")


def held_back(count):
    ids = (struct.pack("!H", id) for id in range(1, count + 1))
    return b"".join(mqtt.packet(0x34, text("t"), id, b"\0") for id in ids)


@pytest.mark.parametrize(
    ("protocol", "sent", "said"),
    [
        case(
            "An MQTT packet; CONNECT",
            "mqtt",
            MQTT + b"\x30" + mqtt.length(17 * MIB),
            "over the limit",
        ),
        case("A client identifier", "mqtt", mqtt.connect("x" * 257, 5), "at most 256 bytes"),
        case(
            "QoS 2 messages that wait for PUBREL", "mqtt", MQTT + held_back(1025), "more than 1024"
        ),
        case(
            "Topic aliases", "mqtt", MQTT + mqtt.packet(0x30, text("t"), b"\3\x23\0\x41"), "1 to 64"
        ),
        case("A NATS line; a message", "nats", NATS + b"x" * 65536, "Maximum Control Line"),
        case("A NATS line; a message", "nats", NATS + b"PUB t 16777217\r\n", "Maximum Payload"),
        case(
            "A sid, or a queue group's name",
            "nats",
            NATS + b"SUB t " + b"1" * 257 + b"\r\nBYE\r\n",
            "256 bytes",
        ),
        case(
            "A STOMP frame's head; a subscription's id",
            "stomp",
            STOMP + SEND + b"a:b\n" * 128 + b"\n",
            "128 headers",
        ),
        case(
            "A STOMP frame's head; a subscription's id",
            "stomp",
            STOMP + b"SUBSCRIBE\ndestination:/topic/t\nid:" + b"1" * 1025 + b"\n\n\0",
            "subscription's id",
        ),
        case(
            "Open transactions of one connection",
            "stomp",
            STOMP + b"".join(b"BEGIN\ntransaction:%d\n\n\0" % n for n in range(65)),
            "64 open",
        ),
    ],
)
def test_input_past_a_limit_is_told_so(server, protocol, sent, said):
    connection = server.socket(protocol)
    connection.sendall(sent)
    with connection.makefile("rb") as answers:
        assert said.encode() in answers.read()


@covers("An MQTT packet; CONNECT", "A NATS line; a message")
def test_a_declared_length_reserves_nothing(server):
    starts = {
        "mqtt": lambda n: mqtt.connect(str(n)) + b"\x30" + mqtt.length(16 * MIB) + text("t"),
        "nats": lambda _: NATS + b"PUB t 16777216\r\nx",
        "stomp": lambda _: STOMP + SEND + b"content-length:16777216\n\nx",
    }
    for protocol, start in starts.items():
        for n in range(100):
            connection = server.socket(protocol)
            connection.sendall(start(n))
            assert connection.recv(1)
    client = Mqtt(server).subscribe("t")
    client.publish("t", b"x" * 16 * MIB)
    assert len(client.take()[0].payload) == 16 * MIB


@covers("Open transactions of one connection")
def test_transactions_hold_64_mib(server):
    client = Stomp(server).do("begin", "a").do("begin", "b")
    for name in "aba" * 21:
        client.send("/topic/t", b"x" * MIB, transaction=name)
    with pytest.raises(Refused, match="transactions hold"):
        client.send("/topic/t", b"x" * MIB, transaction="b")


@covers("Messages that an MQTT client has not acknowledged")
def test_messages_in_flight_wait_for_acknowledgements(server):
    client = mqtt.Bare(server)
    client.ask(0x82, b"\0\1", text("t"), b"\1")
    server.publish_lines("t", range(1025))
    sent = [client.next() for _ in range(1024)]
    assert client.ask(0xC0) == (0xD0, b"")
    assert client.ask(0x40, sent[0][1][3:5])[1][5:] == b"1024"


@covers("Durable subscriptions of one MQTT session")
def test_a_session_has_a_thousand_durable_subscriptions(server):
    filters = (text(f"t{n}") + b"\1" for n in range(1001))
    assert (
        mqtt.Bare(server, fresh=False).ask(0x82, b"\0\1", *filters)[1][2:] == b"\1" * 1000 + b"\x80"
    )
    assert len(server.get("/v1/subscriptions", limit=2000)["subscriptions"]) == 1000


@covers("What a client of these has not read")
def test_a_subscriber_that_falls_too_far_behind_is_told_so(server):
    server.put("/v1/channels/t", template="volatile")
    client = nats.Bare(server)
    client.ask("SUB t 1\r\n")
    for _ in range(120):
        server.publish("t", b"x" * MIB)
    wait_for(lambda: "-ERR 'Slow Consumer: this client fell behind" in client.ask("")[-200:])
