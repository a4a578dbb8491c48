"""Subscribers. Whatever the transport, they give structured CloudEvents."""

import itertools
import json
import time
from collections import deque

from websockets.exceptions import ConnectionClosedOK

from support import compact

# How long a test waits for anything before it counts as hung.
PATIENCE_S = 60
TRANSPORTS = ["lines", "sse", "websocket", "compact"]


class Subscriber:
    def next(self):
        """The next event, or None once the server has ended the stream cleanly."""
        raise NotImplementedError

    def take(self, count):
        events = list(itertools.islice(iter(self.next, None), count))
        assert len(events) == count, "the stream ended early"
        return events

    def bodies(self, count):
        return [event["data"] for event in self.take(count)]

    def rest(self):
        return list(iter(self.next, None))


class Stream(Subscriber):
    """JSON Lines or server-sent events. Nothing is read until it is asked for."""

    def __init__(self, response, sse):
        assert response.status_code == 200, response.read()
        self.response = response
        self.sse = sse
        self.lines = self._split()

    def _split(self):
        # `iter_lines` would also split at U+2028 and the like.
        pending = b""
        for chunk in self.response.iter_bytes():
            *lines, pending = (pending + chunk).split(b"\n")
            yield from (line.decode() for line in lines)
        assert pending == b""

    def next(self):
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


class Connection(Subscriber):
    """A WebSocket. Events that come before an answer are kept in `deliveries`."""

    def __init__(self, socket):
        self.socket = socket
        self.deliveries = deque()

    def _receive(self):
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

    def answer(self):
        while (answer := self._receive()) is None:
            pass
        return answer

    def exchange(self, message):
        self.socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
        return self.answer()

    def ask(self, op, **fields):
        """Makes a request that must succeed."""
        answer = self.exchange({"op": op, **fields})
        assert answer["op"] == op.removesuffix("e") + "ed", answer
        return answer

    def delivery(self):
        """The next event, after the sorted ids of the subscriptions that it is for."""
        while not self.deliveries:
            assert self._receive() is None
        subscriptions, event = self.deliveries.popleft()
        return sorted(subscriptions), event

    def next(self):
        try:
            return self.delivery()[1]
        except ConnectionClosedOK:
            return None
