"""MQTT clients: paho's, and a bare one for exchanges that have to stop halfway."""

import itertools
import struct
from queue import Queue
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from support.server import Server
from support.waiting import PATIENCE_S

NAMES = (f"client{number}" for number in itertools.count())


def properties(packet: int, values: dict[str, Any]) -> Properties:
    made = Properties(packet)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Mqtt:
    """Arguments that start with a capital are properties of MQTT 5. A `will` has a `topic`."""

    def __init__(
        self,
        server: Server,
        name: str | None = None,
        *,
        version: int = 5,
        fresh: bool = True,
        transport: str = "tcp",
        will: dict[str, Any] | None = None,
        manual: bool = False,
        keep_alive: int = 600,
        user: str = "anyone",
        **connect: Any,
    ) -> None:
        self.is_v5 = version == 5
        self.client = client = Client(
            CallbackAPIVersion.VERSION2,
            next(NAMES) if name is None else name,
            clean_session=None if self.is_v5 else fresh,
            protocol=MQTTv5 if self.is_v5 else MQTTv311,
            transport=transport,
            reconnect_on_failure=False,
            manual_ack=manual,
        )
        self.messages: Queue[MQTTMessage] = Queue()
        self._answers: Queue[tuple[Any, ...]] = Queue()
        self._endings: Queue[tuple[Any, ...]] = Queue()
        client.on_message = lambda _, __, message: self.messages.put(message)
        client.on_disconnect = lambda _, __, *ending: self._endings.put(ending)
        client.on_connect = client.on_publish = client.on_subscribe = client.on_unsubscribe = (
            lambda _, __, *answer: self._answers.put(answer)
        )
        if server.token:
            client.username_pw_set(user, server.token)
        if server.tls:
            client.tls_set_context(server.tls)
        if will:
            more = {name: value for name, value in will.items() if name[0].isupper()}
            plain = {name: value for name, value in will.items() if name not in more}
            client.will_set(**plain, **self._properties(PacketTypes.WILLMESSAGE, more))
        port = server.port_of("mqtt") if transport == "tcp" else server.port
        start = {"clean_start": fresh} if self.is_v5 else {}
        more = self._properties(PacketTypes.CONNECT, connect)
        client.connect("127.0.0.1", port, keep_alive, **start, **more)
        client.loop_start()
        server.closing(self)
        flags, self.code, self.terms = self._answers.get(timeout=PATIENCE_S)
        self.is_resumed = flags.session_present

    def _properties(self, packet: int, values: dict[str, Any]) -> dict[str, Properties]:
        return {"properties": properties(packet, values)} if self.is_v5 else {}

    def _answer(self) -> Any:
        _, code, self.said = self._answers.get(timeout=PATIENCE_S)
        return code

    def publish(
        self, topic: str, body: str | bytes = "", qos: int = 1, retain: bool = False, **more: Any
    ) -> ReasonCode:
        more = self._properties(PacketTypes.PUBLISH, more)
        self.client.publish(topic, body, qos, retain, **more)
        return self._answer()

    def try_subscribe(self, topic: str, qos: int = 0, **given: Any) -> ReasonCode:
        more = {name: value for name, value in given.items() if name[0].isupper()}
        options = {name: value for name, value in given.items() if name not in more}
        how = {"options": SubscribeOptions(qos, **options)} if self.is_v5 else {"qos": qos}
        self.client.subscribe(topic, **how, **self._properties(PacketTypes.SUBSCRIBE, more))
        return self._answer()[0]

    def subscribe(self, topic: str, qos: int = 0, **given: Any) -> Self:
        assert not self.try_subscribe(topic, qos, **given).is_failure, self.said
        return self

    def unsubscribe(self, topic: str) -> list[ReasonCode]:
        self.client.unsubscribe(topic)
        return self._answer()

    def take(self, count: int = 1) -> list[MQTTMessage]:
        return [self.messages.get(timeout=PATIENCE_S) for _ in range(count)]

    def texts(self, count: int = 1) -> list[str]:
        return [message.payload.decode() for message in self.take(count)]

    def ending(self) -> ReasonCode:
        return self._endings.get(timeout=PATIENCE_S)[1]

    def vanish(self) -> None:
        """Goes without a word."""
        self.client.socket().shutdown(2)
        self.ending()

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


def text(value: str) -> bytes:
    return struct.pack("!H", len(value.encode())) + value.encode()


def length(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + length(number >> 7)


def packet(first: int, *parts: bytes) -> bytes:
    return bytes([first]) + length(sum(map(len, parts))) + b"".join(parts)


def connect(name: str = "bare", version: int = 4, fresh: bool = True, keep_alive: int = 0) -> bytes:
    head = text("MQTT") + struct.pack("!BBH", version, fresh << 1, keep_alive)
    return packet(0x10, head, b"\0" * (version == 5), text(name))


class Bare:
    def __init__(self, server: Server, *start: Any, **options: Any) -> None:
        self.socket = server.socket("mqtt")
        self._file = server.closing(self.socket.makefile("rb"))
        self.socket.sendall(connect(*start, **options))
        first, self.connack = self.next()
        assert (first, self.connack[1]) == (0x20, 0)

    def send(self, first: int, *parts: bytes) -> None:
        self.socket.sendall(packet(first, *parts))

    def next(self) -> tuple[int, bytes] | None:
        """A packet's first byte and the rest, or None at the end."""
        if not (first := self._file.read(1)):
            return None
        size = shift = 0
        while (byte := self._file.read(1)[0]) > 127:
            size, shift = size | (byte & 127) << shift, shift + 7
        return first[0], self._file.read(size | byte << shift)

    def ask(self, first: int, *parts: bytes) -> tuple[int, bytes] | None:
        self.send(first, *parts)
        return self.next()
