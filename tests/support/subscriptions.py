"""A durable subscription, as its consumers use it."""

from collections.abc import Iterable
from typing import Any

import httpx

from support.clients import Json, Subscriber
from support.server import Server, ok
from support.waiting import PATIENCE_S, wait_for

WAIT = f"{PATIENCE_S // 2}s"


def receipts(events: Iterable[Json]) -> list[str]:
    return [event["receipt"] for event in events]


class Subscription:
    """Puts a subscription. Unless a test asks for it, no event in flight times out."""

    def __init__(
        self, server: Server, name: str = "work", *, start: str | None = None, **fields: Any
    ) -> None:
        self.server = server
        self.name = name
        self.path = f"/v1/subscriptions/{name}"
        self.put(**fields, **({"from": start} if start else {}))

    def put(self, **fields: Any) -> Json:
        sends = not fields.get("to", "topic:").startswith("topic:")
        return self.server.put(self.path, **{"ack_timeout": "5m" if sends else "1h", **fields})

    def post(self, action: str, **fields: Any) -> httpx.Response:
        return self.server.http.post(f"{self.path}/{action}", json=fields)

    def do(self, action: str, **fields: Any) -> Json:
        return ok(self.post(action, **fields))

    def status(self, *names: str) -> tuple[Any, ...]:
        status = self.server.get(self.path)
        return tuple(status[name] for name in names)

    def wait_for(self, **expected: Any) -> None:
        wait_for(lambda: self.server.get(self.path), lambda seen: seen.items() >= expected.items())

    def pull(self, **fields: Any) -> list[Json]:
        return self.do("pull", **fields)["events"]

    def take(self, count: int) -> list[Json]:
        """Pulls until it has so many events, and leaves them in flight."""
        events: list[Json] = []
        while len(events) < count:
            pulled = self.pull(max=min(count - len(events), 1000), wait=WAIT)
            assert pulled, f"only {len(events)} of {count} events came"
            events += pulled
        return events

    def drain(self) -> list[Json]:
        """Pulls and acknowledges all that can be had now."""
        events = []
        while pulled := self.pull(max=1000):
            assert self.ack(pulled) == {"acknowledged": len(pulled)}
            events += pulled
        return events

    def ack(self, events: Iterable[Json], **fields: Any) -> Json:
        return self.do("ack", receipts=receipts(events), **fields)

    def nack(self, events: Iterable[Json], **fields: Any) -> Json:
        return self.do("nack", receipts=receipts(events), **fields)

    def attempts(self) -> list[Json]:
        """Oldest first."""
        return self.server.get(f"{self.path}/attempts")["attempts"][::-1]

    def why(self, id: str) -> Json:
        return self.server.get(f"{self.path}/why", id=id)

    def stream(self, transport: str = "lines", **params: Any) -> Subscriber:
        """A consumer, on any of `TRANSPORTS`."""
        if transport == "lines":
            return self.server.stream(f"{self.path}/events", **params)
        if transport == "sse":
            return self.server.event_source(f"{self.path}/events", **params)
        return self.server.subscribe(transport, name=self.name, **params)
