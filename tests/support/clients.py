"""Subscribers. Whatever the transport, they give structured CloudEvents."""

import itertools
import json
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import httpx
from httpx_sse import EventSource
from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import ClientConnection

from support import compact
from support.waiting import PATIENCE_S

TRANSPORTS = ["lines", "sse", "websocket", "compact"]
ANSWERS = {"ack": "acknowledged", "nack": "returned", "feedback": "published"}

Json = dict[str, Any]


def bodies(events: Iterable[Json]) -> list[Any]:
    return [event["data"] for event in events]


def gap(event: Json) -> tuple[str, int | None]:
    """Checks that the event is a gap, and gives its reason and count."""
    assert (event["type"], event["topic"]) == ("tidings.gap", "$tidings/gap"), event
    return event["data"]["reason"], event["data"]["count"]


class Subscriber:
    def next(self) -> Json | None:
        """The next event, or None once the server has ended the stream cleanly."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def take(self, count: int) -> list[Json]:
        events = list(itertools.islice(iter(self.next, None), count))
        assert len(events) == count, "the stream ended early"
        return events

    def bodies(self, count: int) -> list[Any]:
        return bodies(self.take(count))

    def rest(self) -> list[Json]:
        return list(iter(self.next, None))


class Stream(Subscriber):
    """JSON Lines or server-sent events. Nothing is read until it is asked for."""

    def __init__(self, response: httpx.Response, sse: bool) -> None:
        assert response.status_code == 200, response.read()
        self.response = response
        self.sse = sse
        self.lines = self._split()

    def close(self) -> None:
        self.response.close()

    def _split(self) -> Iterator[str]:
        # `iter_lines` would also split at U+2028 and the like.
        pending = b""
        for chunk in self.response.iter_bytes():
            *lines, pending = (pending + chunk).split(b"\n")
            yield from (line.decode() for line in lines)
        assert pending == b""

    def next(self) -> Json | None:
        deadline = time.monotonic() + PATIENCE_S
        fields = {}
        for line in self.lines:
            assert time.monotonic() < deadline, "only keep-alives came"
            if line and not self.sse:
                return json.loads(line)
            if line:
                name, _, value = line.partition(":")
                fields[name] = value.removeprefix(" ")
            elif "data" in fields:
                event = json.loads(fields["data"])
                assert fields["id"] == event["position"]
                assert "event" not in fields, "EventSource.onmessage would not see it"
                return event
        return None


class ServerSentEvents(Subscriber):
    """The same, as the `httpx-sse` library reads them."""

    def __init__(self, source: EventSource) -> None:
        assert source.response.status_code == 200, source.response.read()
        self.response = source.response
        self.messages = source.iter_sse()

    def close(self) -> None:
        self.response.close()

    def next(self) -> Json | None:
        deadline = time.monotonic() + PATIENCE_S
        for message in self.messages:
            assert time.monotonic() < deadline, "only keep-alives came"
            if message.data:
                assert message.event == "message"
                return message.json()
        return None


class Connection(Subscriber):
    """A WebSocket. Events that come before an answer are kept in `deliveries`."""

    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.deliveries: deque[tuple[list[int], Json]] = deque()

    def close(self) -> None:
        self.socket.close()

    def _receive(self) -> Json | None:
        """Reads one message, and gives it if it is an answer."""
        message = self.socket.recv(PATIENCE_S)
        is_compact = self.socket.subprotocol == compact.SUBPROTOCOL
        if isinstance(message, bytes):
            assert is_compact
            self.deliveries.extend(compact.read_delivery(message))
            return None
        message = json.loads(message)
        if message["op"] != "event":
            return message
        assert not is_compact
        self.deliveries.append((message["subscriptions"], message["event"]))
        return None

    def answer(self) -> Json:
        while (answer := self._receive()) is None:
            pass
        return answer

    def exchange(self, message: Json | str | bytes) -> Json:
        self.socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
        return self.answer()

    def ask(self, op: str, **fields: Any) -> Json:
        """Makes a request that must succeed."""
        answer = self.exchange({"op": op, **fields})
        assert answer["op"] == ANSWERS.get(op, op.removesuffix("e") + "ed"), answer
        return answer

    def delivery(self) -> tuple[list[int], Json]:
        """The next event, after the sorted ids of the subscriptions that it is for."""
        while not self.deliveries:
            assert self._receive() is None
        subscriptions, event = self.deliveries.popleft()
        return sorted(subscriptions), event

    def next(self) -> Json | None:
        try:
            return self.delivery()[1]
        except ConnectionClosedOK:
            return None
