"""The compact framing, written from docs/websocket.md and sharing no code with the server."""

import base64
import io
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

SUBPROTOCOL = "tidings.compact.v1"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def varint(number: int) -> bytes:
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(high) if high else bytes([low])


def sized(piece: str | bytes) -> bytes:
    piece = piece.encode() if isinstance(piece, str) else piece
    return varint(len(piece)) + piece


def record(topic: str, body: str | bytes, *, is_json: bool = False, **attributes: Any) -> bytes:
    packed = b"".join(
        b"\0" + sized(name) + sized(value)
        if isinstance(value, str)
        else b"\1" + sized(name) + sized(json.dumps(value))
        for name, value in attributes.items()
    )
    return bytes([is_json]) + sized(topic) + sized(packed) + sized(body)


def publish(records: Iterable[bytes], *, ref: int = 0, key: str = "") -> bytes:
    return b"\1" + varint(ref) + sized(key) + b"".join(records)


class Reader(io.BytesIO):
    def has_more(self) -> bool:
        return self.tell() < len(self.getvalue())

    def byte(self) -> int:
        return self.read(1)[0]

    def varint(self) -> int:
        byte = self.byte()
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7

    def bytes(self) -> bytes:
        length = self.varint()
        piece = self.read(length)
        assert len(piece) == length
        return piece

    def text(self) -> str:
        return self.bytes().decode()


def read_delivery(message: bytes) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """Gives each event's subscriptions, and the event as a structured CloudEvent."""
    reader = Reader(message)
    assert reader.byte() == 2
    stamp = None
    while reader.has_more():
        count = reader.varint()
        if count == 0:
            stamp = [reader.text() for _ in range(5)] + [reader.varint() for _ in range(3)]
            continue
        subscriptions = [reader.varint() for _ in range(count)]
        source, id_prefix, position_prefix, publisher, tenant, number, sequence, time_us = stamp
        index = reader.varint()
        defaults = {
            "specversion": "1.0",
            "id": f"{id_prefix}{number + index}",
            "source": source,
            "type": "tidings.message",
            "time": f"{EPOCH + timedelta(microseconds=time_us):%Y-%m-%dT%H:%M:%S.%fZ}",
            "position": f"{position_prefix}{sequence + index}",
        }
        verified = {"publisher": publisher, "publishertenant": tenant}
        defaults |= {name: value for name, value in verified.items() if value}
        yield subscriptions, defaults | read_record(reader)


def read_record(reader: Reader) -> dict[str, Any]:
    is_json = reader.byte() & 1
    event = {"topic": reader.text()}
    attributes = Reader(reader.bytes())
    while attributes.has_more():
        is_literal, name, value = attributes.byte(), attributes.text(), attributes.text()
        event[name] = json.loads(value) if is_literal else value
    body = reader.bytes()
    content_type = event.get("datacontenttype")
    # The tests' bodies of no stated type are JSON objects.
    if is_json or content_type in (None, "application/json"):
        return event | {"datacontenttype": "application/json", "data": json.loads(body)}
    if content_type.startswith("text/"):
        return event | {"data": body.decode()}
    return event | {"data_base64": base64.b64encode(body).decode()}
