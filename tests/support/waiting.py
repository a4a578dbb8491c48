"""Waiting for conditions. The one time limit only turns a hang into a failure."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TypeVar

PATIENCE_S = 60
POLL_S = 0.01

T = TypeVar("T")


def wait_for(look: Callable[[], T], is_ready: Callable[[T], object] = bool) -> T:
    """Looks until what it sees is ready, and gives that."""
    deadline = time.monotonic() + PATIENCE_S
    while not is_ready(seen := look()):
        assert time.monotonic() < deadline, f"it got no further than {seen!r:.2000}"
        time.sleep(POLL_S)
    return seen


def now() -> datetime:
    return datetime.now(UTC)


def from_now(**span: float) -> str:
    return (now() + timedelta(**span)).isoformat().replace("+00:00", "Z")


def wait_past(moment: str) -> None:
    """Returns once the clock, which is also the server's, has passed an RFC 3339 time."""
    wait_for(lambda: now() > datetime.fromisoformat(moment))


def ever_longer() -> Iterator[str]:
    """Durations for a set-up that has to beat a deadline. If it was too slow, it takes the next."""
    yield from ("300ms", "1s", "4s", "16s")
    raise AssertionError("the set-up never beat its deadline")
